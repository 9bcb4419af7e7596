"""ONNX models as expressions. Only the modules beside this one import the onnx package.

`files.py` reads a model, `model.py` declares its inputs, and `graphs.py` runs its nodes on traced
arrays, each by its definition in `operators/`, which `table.py` lists. Shapes are tensors in ONNX,
so `known.py` and `symbolic.py` compute those at import. `agreement.py` relates their names,
and `decided.py` has the extents that data decides. `obstacles.py` lists what cannot be imported.
"""

from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

from eggtile.errors import Error
from eggtile.frontends.numpy.arrays.array import Array


class MissingExtra(Error, ImportError):
    pass


def require_onnx() -> None:
    if find_spec("onnx") is None:
        raise MissingExtra('reading ONNX needs the onnx package: pip install "eggtile[onnx]"')


def from_onnx(model: Any, dims: Mapping[str, int | str] | None = None) -> Mapping[str, Array]:
    """The outputs of an ONNX model, by name, as expressions for `optimize`.

    `model` is a path or a `ModelProto`. `dims` pins named dimensions, each to a number or to an
    expression in the others.
    """
    require_onnx()
    from eggtile.frontends.onnx.model import Model

    return Model(model, dims).trace(dims)
