"""Running on NVIDIA GPUs. No driver is touched, or even imported, until a program is called.

From the caller down:

    runner.py     a call of a program; `tensors.py` is its short way for PyTorch
    transfers.py  its arguments and results as dense buffers, by `copies.py` where they are not
    libraries.py  any library's array as a `DeviceView` (`views.py`); `array.py` has our own array
    devices.py    a GPU in use, with its memory from `pool.py`
    driver.py     what is asked of a driver; `bindings.py` and `pycuda.py` each provide it
"""
