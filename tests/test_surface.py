"""What users may rely on, as `surface.txt` lists it. A released line is never changed or removed.

To promise more, run `python -m tests.test_surface > tests/surface.txt`.
"""

import argparse
import importlib
import inspect
import re
import tomllib
from pathlib import Path

import numpy as np

import eggtile as et
from eggtile import errors, onnx_backend, torch_backend
from eggtile.operation import Call
from eggtile.options import MATH, Options
from eggtile.saturate import expansion, reader, rulebook
from eggtile.saturate.commands import RULESETS
from eggtile.saturate.sorts import PRIMITIVES
from eggtile.saving.export import header
from eggtile.targets.facts import SYSTEMS
from eggtile.targets.names import DEFAULTS, machine_names
from eggtile.tools import cli

PACKAGE = Path(et.__file__).parent
LIST = Path(__file__).with_name("surface.txt")
EXTRAS = ("onnx", "torch", "cuda", "pycuda", "prove")  # the others are for working on eggtile


def signature(function):
    """Its parameters, their kinds and their defaults."""
    whole = inspect.signature(function)
    bare = [p.replace(annotation=p.empty) for p in whole.parameters.values()]
    return str(inspect.Signature(bare))


def members(title, value, names=None):
    for name in names or (name for name in dir(value) if not name.startswith("_")):
        member = getattr(value, name)
        plain = not callable(member) or member in (et.Program, et.Error)  # users make neither
        yield f"{title}.{name}{'' if plain else signature(member)}"


def python():
    for module in (et, onnx_backend, torch_backend):
        yield from members(module.__name__, module, module.__all__)
    program = et.optimize(et.tensor("x", (3,)) + 1)
    yield f"Program{signature(program.__call__)}"
    yield from members("Program", program)
    yield from members("Program.inputs[]", program.inputs["x"])
    yield from members("Program.kernels[]", program.kernels[0])
    yield from keys("Program.stats", program.stats)
    yield from members("jit()", et.jit(np.exp))
    yield from members("Operation", et.Operation("Own", np.exp, cost=len, llvm=len))
    site = argparse.Namespace(inputs=(), outputs=(), threads=1, target=None, store=None)
    yield from members("Operation's call", Call(site))
    yield from members("Target", gpu := et.Target("cuda-sm90"))
    yield from members("Target.rates", gpu.rates)
    yield from members("Target.gpu", gpu.gpu)
    yield from (f"math {name}" for name in MATH)
    project = tomllib.loads((PACKAGE.parent / "pyproject.toml").read_text("utf-8"))["project"]
    yield from (f"extra {name}" for name in project["optional-dependencies"] if name in EXTRAS)
    for group, points in project["entry-points"].items():
        yield from (f"entry point {group} {name}" for name in points)


def keys(title, data):
    for key, value in data.items():
        yield f"{title}.{key}"
        if key in ("rules", "phases", "history"):
            yield from keys(f"{title}.{key}[]", value[min(value) if key == "rules" else 0])
        elif isinstance(value, dict) and key != "matches":
            yield from keys(f"{title}.{key}", value)


def command():
    for name in cli.SUBCOMMANDS:
        importlib.import_module(f"eggtile.tools.cli.{name}").arguments(
            parser := argparse.ArgumentParser()
        )
        for action in parser._actions[1:]:
            flag = " ".join([*action.option_strings, *filter(None, [action.metavar])])
            yield f"eggtile {name} {flag}{''.join(f' |{c}' for c in action.choices or ())}"
    source = "".join(path.read_text("utf-8") for path in PACKAGE.rglob("*.py"))
    yield from (f"variable {name}" for name in re.findall(r'environ[^\n"]*"(EGGTILE_\w+)', source))


def targets():
    yield from (f"target {name}" for name in ("host", "cuda", *DEFAULTS, *machine_names()))
    yield from (f"target suffix -{name}" for name in SYSTEMS)


def rules():
    """A rule that only gathers facts may be renamed, and the terms past the algebra may change."""
    yield from (f"group {name}" for name in rulebook.GROUPS)
    yield from (f"ruleset {name}" for name in RULESETS if name != "kernels")
    for rule in filter(rulebook.is_optional, rulebook.catalogue(())):
        if any(action.startswith("(union ") for action in rule.actions):
            yield f"rule {rule.name}"
    for word, name in rulebook.visible().items():
        if name.file == "language.egg":
            inputs = ["_"] * len(name.inputs) if name.kind == "define" else name.inputs
            yield f"term ({' '.join([word, *inputs])})"
    yield from (f"term {word}" for word in (*expansion._SPELLINGS, *PRIMITIVES))
    yield from (f"term (target {fact})" for fact in expansion._STRINGS["target"][1])
    yield from (f"form {word}" for word in reader._USAGE)


def exports():
    shared = re.sub(r"/\*.*?\*/", "", header._SHARED, flags=re.S)
    yield from (
        f"C {line.strip()}" for line in shared.splitlines() if re.match("#def|typedef", line)
    )


def surface():
    return sorted({*python(), *command(), *targets(), *rules(), *exports()})


def test_the_surface_is_as_listed():
    listed, found = set(LIST.read_text("utf-8").splitlines()), set(surface())
    assert listed - found == set(), "these were promised"
    assert found - listed == set(), "make these private, or promise them"


def test_every_function_takes_the_same_options():
    options = signature(Options).removesuffix(", **unknown)")
    assert signature(et.optimize) == f"(expr, {options[1:]})"


def test_an_expression_has_only_an_arrays_attributes():
    own = {name for name in dir(et.tensor("x", (3,))) if not name.startswith("_")}
    assert own - set(dir(np.ndarray)) == set()


def test_every_error_is_also_a_built_in_kind():
    kinds = errors.Error.__subclasses__()
    for kind in kinds:
        kinds += kind.__subclasses__()
        foreign = {base for base in kind.__mro__ if not issubclass(base, et.Error)}
        assert foreign > set(Exception.__mro__) or kind.__module__.startswith(
            "eggtile.tools.cli"
        ), kind


if __name__ == "__main__":
    print(*surface(), sep="\n")
