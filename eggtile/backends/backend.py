"""What a back end is: all that the pipeline needs to know of one kind of machine."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from eggtile.backends.executable import DeviceExecutable, Executable
from eggtile.extract.model import Estimates, MakeModel
from eggtile.ir.custom import Language
from eggtile.targets import Target
from eggtile.tiles.manager import Pass
from eggtile.tiles.program import Module


@dataclass(frozen=True)
class Backend:
    # Choosing
    estimates: Callable[[Target], Estimates]  # for the algebra's forms
    cost_model: MakeModel  # for kernels
    keeps_weights_narrow: bool  # whether 16-bit weights are widened only where they are read
    work_scale: int  # times a CPU's, of the work at which a named size needs another schedule

    # Generating
    passes: Callable[[Target], Sequence[Pass]]  # over the tile program
    generate: Callable[[Module], Executable | DeviceExecutable]
    on_device: bool  # whether the code works on a device's memory, and takes arrays that lie there

    # Showing
    language: Language  # of the source that `generate` writes
    assembly_language: str
    assembly: Callable[[str, Target], str]  # of that source
