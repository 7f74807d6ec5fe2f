"""The fitted tables of the special functions, for float64. A polynomial has its constant term first."""
