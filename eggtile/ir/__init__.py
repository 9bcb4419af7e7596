"""Tensors, dtypes, index maps, the op table, and a NumPy interpreter."""
