"""Loop nests to code."""
