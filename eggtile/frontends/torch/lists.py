"""The operators on lists of tensors that optimisers use, as their namesakes on each tensor."""

from collections.abc import Callable
from functools import partial
from typing import Any

from eggtile.frontends.torch import activations, creation, elementwise, reductions  # noqa: F401
from eggtile.frontends.torch.table import DEFINITIONS, Definition, defines


def _for_each(single: Definition) -> Callable[..., Any]:
    def for_each(*args: Any, like: list[Any], **kwargs: Any) -> list[Any]:
        return [
            partial(
                single.function,
                *(arg[i] if isinstance(arg, list) else arg for arg in args),
                **kwargs | ({"like": result} if "like" in single.parameters else {}),
            )
            for i, result in enumerate(like)
        ]

    return for_each


_NAMES = """abs add ceil clamp_max clamp_min copy cos div erf exp expm1 floor lerp log log1p maximum
minimum mul neg pow reciprocal round rsqrt sigmoid sign sin sqrt sub tanh trunc zero"""

for _name in _NAMES.split():
    defines(f"_foreach_{_name}")(_for_each(DEFINITIONS[_name]))
for _name in "addcmul", "addcdiv":
    defines(f"_foreach_{_name}.Scalar _foreach_{_name}.ScalarList")(_for_each(DEFINITIONS[_name]))


@defines("_foreach_norm")
def norms(tensors: list[Any], order: Any = 2, dtype: Any = None, *, like: Any) -> list[Any]:
    return [reductions.norm(x, order, like=y) for x, y in zip(tensors, like, strict=True)]
