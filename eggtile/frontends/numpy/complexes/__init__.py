"""The functions of complex numbers, in terms of their real and imaginary parts.

`arithmetic.py` has NumPy's own algorithms, `elementary.py` the functions that it takes from C, and
`table.py` finds one by its ufunc's name. `products.py` multiplies matrices.

A complex array is an `Array` like any other, whose tensor is complex (`frontends/pairs.py`). So
nothing that only moves elements has a second definition.
"""
