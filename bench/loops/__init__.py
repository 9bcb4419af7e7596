"""Whole programs with loops and branches, beside NumPy, Numba and JAX."""
