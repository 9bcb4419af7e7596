"""Ill-conditioned programs, on which the default must be as accurate as NumPy."""
