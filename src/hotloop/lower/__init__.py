"""Program and schedule to loop nests with explicit tasks, lanes and inlined elementary functions."""
