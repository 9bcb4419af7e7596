"""The machines that code is made for. Each is a data file in `machines/`.

`Target` (`target.py`) takes its facts from such a file, by a name that `names.py` reads, or from
this machine's CPU (`host.py`) or GPU (`device.py`). `facts.py` checks them, and `dots.py` the dot
instructions among them. `instructions.py` and `threads.py` answer what follows from them.
"""

from eggtile.targets.facts import Gpu, Rates
from eggtile.targets.target import Target
from eggtile.targets.threads import default_threads

__all__ = ["Gpu", "Rates", "Target", "default_threads"]
