"""The traced array, and how NumPy's memory, shapes and operands are modelled on tensors.

An `Array` (`array.py`) is a place in a buffer, whose value is a tensor (`memory.py`). A function of
NumPy reads its operands as tensors and wraps its result by `operands.py`, and computes shapes by
`extents.py`. `dimension.py`, `selection.py` and `flat.py` have the values that are not quite
arrays, and `proxies.py` the bases of stand-ins. `state.py` holds the trace that is under way, and
`refusals.py` words its errors.
"""
