"""NumPy's functions, by topic. Importing a module enters them in `array.IMPLEMENTATIONS`."""

from eggtile.frontends.numpy.functions import (  # noqa: F401
    assembling,
    calculus,
    choosing,
    creation,
    elementwise,
    indexing,
    joining,
    linalg,
    masks,
    means,
    moments,
    padding,
    products,
    reductions,
    scattering,
    solvers,
    taking,
    ufuncs,
    views,
)
