"""The machines that code is made for. Each is a data file in `machines/`."""

from eggtile.targets.facts import Gpu, Rates
from eggtile.targets.target import Target
from eggtile.targets.threads import default_threads

__all__ = ["Gpu", "Rates", "Target", "default_threads"]
