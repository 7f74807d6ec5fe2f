"""Python objects at run time: containers, instances, text, and calls of the libraries."""
