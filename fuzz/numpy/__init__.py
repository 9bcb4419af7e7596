"""Random NumPy functions, for `jit` and for expressions."""
