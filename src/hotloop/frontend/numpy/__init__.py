"""NumPy's semantics on staged values, a file per family."""
