"""The NumPy front end. Each package uses only those before it.

`arrays` has the traced array, and `functions` what NumPy's functions do with one. `following` runs
the user's code so that arrays can be made in it, and `tracing` gives the graph.
"""

from eggtile.frontends.numpy import functions  # noqa: F401
