"""NumPy tracing. Importing a module of functions enters them in `array.IMPLEMENTATIONS`."""

from eggtile.frontends.numpy import (  # noqa: F401
    assembling,
    calculus,
    choosing,
    creation,
    elementwise,
    indexing,
    joining,
    linalg,
    masks,
    moments,
    products,
    reductions,
    scattering,
    ufuncs,
    views,
)
