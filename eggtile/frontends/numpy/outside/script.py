"""The Python that runs at each call in place of the function. For this method:

    def step(self, x):
        self.y = x * (self.rate / 2) if self.training else x

it reads by their paths all the values that the trace read, gives up if one that steered the trace
has changed, runs the program, and makes the function's assignments:

    def call(fn, args, kwargs, attempt, run):
        try:
            ...
            v7 = v2.training
            if not (v7 is c4): return MISS
            v8 = v2.rate
            if not (type(v8) is c5): return MISS
            v9 = c6(v8, c7)
            inputs = (v3, array(v9),)
        except Exception:
            return MISS
        ...
        c8(v2, c9, outputs[0])

Every value is a named constant, so no text of the user's becomes code but attributes' names.
"""

import keyword
import pickle
import weakref
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

MISS: Any = object()  # what a script gives if its trace does not hold for the call

_FILE = f"{__file__}:call"
_CALL = """\
def call(fn, args, kwargs, attempt, run):
    try:
{before}
        inputs = ({inputs})
    except Exception:
        return MISS
    outputs = attempt(*inputs)
    if outputs is NotImplemented and (outputs := run(*inputs)) is MISS:
        return MISS
{after}
"""


@dataclass(eq=False)
class Variable:
    """A value that the script reads or computes at each call."""

    name: str  # in the script
    value: Any  # while tracing
    path: Hashable  # how it is found, which is the same in every trace
    label: str = ""  # for the user, as "params.w"
    argument: bool = False  # it is one, or an item of one

    def __format__(self, spec: str) -> str:
        return self.name


def _failure(step: Callable[[], Any]) -> type[Exception] | None:
    try:
        step()
    except Exception as error:
        return type(error)
    return None


def fingerprint(value: object) -> bytes:
    """Equal only for values that are equal in every type and bit, as 0.0 and -0.0 are not."""
    return pickle.dumps(value)


def _contents(array: Any) -> object:
    return type(array), array.dtype, array.shape, array.strides, array.tobytes()


class Script:
    """The lines that run before the program, which read and guard, and those that run after."""

    def __init__(self, fn: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        self.before: list[str] = []
        self.after: list[str] = []
        self._globals: dict[str, Any] = {
            "__name__": __name__,
            "MISS": MISS,
            "array": np.array,
            "contents": _contents,
            "failure": _failure,
            "fingerprint": fingerprint,
        }
        roots = {"fn": fn, "args": args, "kwargs": kwargs}
        self.fn, self.args, self.kwargs = (Variable(n, value, n) for n, value in roots.items())
        self._values = self._globals | roots  # those of the variables too
        self._constants: dict[int, Variable] = {}
        self._steps: dict[str, Variable] = {}
        self._required: set[str] = set()
        self.held_bytes = 0  # of arrays' contents
        self.references: list[weakref.ref[Any]] = []  # once one is dead, no call can match

    def constant(self, value: Any) -> Variable:
        """The script keeps this very object alive."""
        simple = type(value) in (str, int, float, bool)
        if id(value) not in self._constants:
            name = f"c{len(self._constants)}"
            self._globals[name] = self._values[name] = value
            label = str(getattr(value, "__name__", "")) if callable(value) else ""
            self._constants[id(value)] = Variable(
                name, value, value if simple else id(value), label
            )
        return self._constants[id(value)]

    def step(self, template: str, *operands: Any, label: str = "", fresh: bool = False) -> Variable:
        """An expression, to be evaluated now and at each call. It has {} for each operand.

        If it raises, the script requires that it raises alike. Unless it gives a `fresh` object
        each time, it is evaluated once however often it is asked for.
        """
        variables = self._variables(operands)
        text = template.format(*variables)
        if text in self._steps and not fresh:
            return self._steps[text]
        try:
            value = self._evaluate(text)
        except Exception as error:
            self.require(f"failure(lambda: {text}) is {{}}", type(error))
            raise
        name, path = f"v{len(self._values)}", hash((template, *(v.path for v in variables)))
        self._values[name] = value
        self.before.append(f"{name} = {text}")
        self._steps[text] = Variable(name, value, path, label)
        return self._steps[text]

    def attribute(self, owner: Variable, name: str) -> Variable:
        label = f"{owner.label}.{name}".lstrip(".")
        if name.isascii() and name.isidentifier() and not keyword.iskeyword(name):
            return self.step(f"{{}}.{name}", owner, label=label)
        return self.step("getattr({}, {})", owner, name, label=label)

    def item(self, owner: Variable, key: Any) -> Variable:
        shown = key.label if isinstance(key, Variable) else key
        item = self.step("{}[{}]", owner, key, label=f"{owner.label}.{shown}".lstrip("."))
        item.argument = owner.argument
        return item

    def require(self, template: str, *operands: Any) -> None:
        """A guard: the trace holds only while this is true."""
        text = template.format(*self._variables(operands))
        if text not in self._required:
            self._required.add(text)
            self.before.append(f"if not ({text}): return MISS")

    def holds(self, template: str, *operands: Any) -> bool:
        """Whether it is true. The trace holds only while the answer is the same."""
        answer = bool(self._evaluate(template.format(*self._variables(operands))))
        self.require(template if answer else f"not ({template})", *operands)
        return answer

    def require_type(self, variable: Variable) -> None:
        self.require("type({}) is {}", variable, type(variable.value))

    def require_identity(self, variable: Variable) -> Any:
        if variable is not (constant := self.constant(variable.value)):
            self.require("{} is {}", variable, constant)
        return variable.value

    def require_value(self, variable: Variable) -> Any:
        value = variable.value
        if value is None or type(value) is bool:
            return self.require_identity(variable)
        is_names = type(value) is tuple and all(type(item) is str for item in value)
        if type(value) in (int, str, bytes) or is_names:
            self.require("type({0}) is {1} and {0} == {2}", variable, type(value), value)
        elif isinstance(value, np.ndarray):
            self.require("contents({}) == {}", variable, _contents(value))
            self.held_bytes += value.nbytes
        elif type(value) is list:
            self.require("fingerprint({}) == {}", variable, fingerprint(value))
        else:  # it is immutable
            template = "{0} is {1} or fingerprint({0}) == {2}"
            self.require(template, variable, value, fingerprint(value))
        return value

    def compiled(self, inputs: Sequence[str]) -> Callable[..., Any]:
        """`attempt` and `run` take the inputs, and give the program's outputs.

        If they cannot, the first gives NotImplemented, and the second `MISS`.
        """
        source = _CALL.format(
            before="\n".join(" " * 8 + line for line in self.before),
            inputs="".join(f"{text}, " for text in inputs),
            after="\n".join(" " * 4 + line for line in self.after),
        )
        made: dict[str, Callable[..., Any]] = {}
        exec(compile(source, _FILE, "exec"), self._globals, made)
        return made["call"]

    def _evaluate(self, text: str) -> Any:
        return eval(compile(text, _FILE, "eval"), self._values)

    def _variables(self, operands: Sequence[Any]) -> list[Variable]:
        return [x if type(x) is Variable else self.constant(x) for x in operands]
