"""The NumPy front end. Each package uses only those before it.

`arrays` has the traced array, `complexes` the formulas for complex numbers, and `functions` what
NumPy's functions do with an array. `library` leaves the rest to the libraries, and `standard` has
the namespace of the array API standard. `allocations` has the arrays that a function allocates, and
`outside` all else that it reads and writes. `control` has its loops and branches, `following` runs
its code on all those, and `tracing` gives the graph.
"""

from eggtile.frontends.numpy import functions, library, standard  # noqa: F401
