"""Following a jitted function's code, to catch what NumPy's protocols do not report.

To *follow* a function is to run a copy of its bytecode (`rewriting.py`) whose instructions call
hooks: for calls (`hooks.py`), operators and subscripts (`operators.py`) and attributes
(`attributes.py`). A call's hook follows the callee in turn, or puts one of `substitutes.py` or
`scalars.py` in its place. `watch.py` refuses user code that runs unfollowed.

`scipy.py` follows SciPy's own Python down its usual way, which `guesses.py` picks.
"""
