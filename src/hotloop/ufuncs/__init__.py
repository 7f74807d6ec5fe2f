"""`vectorize`: a function of numbers or of rows as a ufunc. `transforms/universal.py` emits its loops."""
