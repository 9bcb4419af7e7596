"""A strict stand-in for NVIDIA's driver, which the real cuda-bindings and PyCUDA can load.

`library.py` is the shared library, `api.py` its functions, and `machine.py` the GPUs behind them.
"""
