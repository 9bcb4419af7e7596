"""The options of `torch.compile`, checked, and what they come to on each device."""

import copy
import inspect
from collections.abc import Mapping
from typing import Any

import torch

from eggtile.errors import InvalidType, InvalidValue, written_at
from eggtile.options import Options
from eggtile.targets import Target
from eggtile.targets.threads import MAX_THREADS, thread_limit

_KNOWN = ("freeze", *list(inspect.signature(Options).parameters)[:-1])
_WHERE = 'torch.compile(backend="eggtile")'


class TorchSettings:
    def __init__(self, options: Mapping[str, Any], mode: str | None) -> None:
        if mode is not None:
            raise InvalidValue(f"{_WHERE}: there is no mode {mode!r}. Pass options={{...}}.")
        if unknown := [name for name in options if name not in _KNOWN]:
            known = ", ".join(_KNOWN)
            raise InvalidType(f"{_WHERE}: unknown option {unknown[0]!r}. The options are {known}.")
        self._given = dict(options)
        self.freeze = self._given.pop("freeze", False)
        if not isinstance(self.freeze, bool):
            raise InvalidType(f"{_WHERE}: freeze must be True or False, not {self.freeze!r}")
        if self._given.get("threads") is None:
            self._given["threads"] = thread_limit() or min(torch.get_num_threads(), MAX_THREADS)
        with written_at(_WHERE):
            self._options = Options(**self._given)

    def on(self, device: Any) -> Options:
        if device.type == "cpu" or self._options.target.gpu:
            return self._options
        if "target" in self._given:
            name = self._options.target.name
            raise InvalidValue(
                f"{_WHERE}: the tensors are on {device}, and the target is {name}. Leave it out."
            )
        options = copy.copy(self._options)
        with torch.cuda.device(device):
            options.target = Target("cuda")
        return options
