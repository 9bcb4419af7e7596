"""The elementwise functions, written once for every back end.

An algorithm is a Python function of `Num`s, and running it writes its code: `x * x` has the back
end write one multiplication.

    arithmetic.py     `Num`, and the primitives that a back end supplies for it
    functions.py      the algorithm for each row of the op table; `casts.py` has the conversions
    exact.py, integers.py, exponential.py, logarithmic.py, trigonometric.py, angles.py, special.py
                      the algorithms
    floats.py         the exact steps that they are built from
    coefficients.py   their polynomials
"""
