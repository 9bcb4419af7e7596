"""Following a jitted function's code, to catch what NumPy's protocols do not report."""
