"""Library steps: a call that the algebra cannot express is left to the library itself.

`calls.py` states one. It takes the arguments apart (`arguments.py`, which finds functions' names by
`naming.py`), and runs the function on `samples.py` to learn the types of its results
(`probing.py`, `extents.py`). Each call of the program checks those, and `lessons.py` keeps what a
failure shows. `objects.py` has the results that are no arrays, and `declared.py` the user's steps.
`draws.py` decides whether random draws are steps.
"""

from eggtile.frontends.numpy.library.calls import call
from eggtile.frontends.numpy.library.declared import Step, step

__all__ = ["Step", "call", "step"]
