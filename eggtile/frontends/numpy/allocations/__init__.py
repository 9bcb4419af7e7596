"""Traced allocations: the arrays that a traced function makes, as with `np.zeros`.

Such an array stays a plain one, which any library can compute with, until traced data is written to
it. `array.py` has the proxy that the function holds, and `memory.py` the switch from plain to
traced, for all views of one memory at once. `routing.py` takes the calls with a traced argument.
"""
