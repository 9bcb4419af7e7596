"""Works out the named constants of the built-in rule files, once, as they are read.

Takes the body of a `define` and gives its value, if it is integer arithmetic on numbers and other
such defines:

    (define (digit-bits) 4)
    (define (full-digit) (- (<< 1 (digit-bits)) 1))      ; stands for 15

A rule that names a constant thus reaches egglog with a literal, which a table can be searched by.
"""

import operator
from collections.abc import Callable, Mapping

from eggtile.saturate.commands import Name
from eggtile.saturate.syntax import SExpr

# These agree with egglog's on the numbers that constants are made of: none overflows, and none
# that is negative is divided.
_ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.floordiv,
    "&": operator.and_,
    "|": operator.or_,
    "<<": operator.lshift,
    ">>": operator.rshift,
}


def constant_value(
    form: SExpr, scope: Mapping[str, Name], parameters: Mapping[str, int]
) -> int | None:
    """The integer that `form` stands for, or None if it is anything else."""
    match form:
        case int():
            return form
        case str():
            return parameters.get(form)
        case [str(head), *operands]:
            values = []
            for operand in operands:
                value = constant_value(operand, scope, parameters)
                if value is None:
                    return None
                values.append(value)
            name = scope.get(head)
            if name and name.kind == "define":
                arguments = dict(zip(name.inputs, values, strict=True))
                return constant_value(name.body, name.scope, arguments)
            if head in _ARITHMETIC:
                return _ARITHMETIC[head](*values)
    return None
