"""NumPy tracing. Importing a module of functions enters them in `array.IMPLEMENTATIONS`."""

from eggtile.frontends.numpy import (  # noqa: F401
    creation,
    elementwise,
    indexing,
    joining,
    products,
    reductions,
    scattering,
    ufuncs,
    views,
)
