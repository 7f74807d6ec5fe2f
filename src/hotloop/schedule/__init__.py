"""Program and machine to schedule."""
