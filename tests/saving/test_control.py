"""Programs with loops and branches, in files, pickles and the cache."""

import json
import pickle
import zipfile

import numpy as np
import pytest

import eggtile as et
from eggtile import compilation
from tests.saved import FOLDER, SAMPLES, X, loops, loops_of
from tests.saved.test_format import same
from tests.saving.test_saving import FOREIGN, no_compiler, rewrite  # noqa: F401

INPUTS = SAMPLES["2-loops"].inputs


@pytest.fixture(scope="module")
def program():
    return et.optimize(loops_of(4))


def works(program):
    same(program(INPUTS), loops(**INPUTS))
    with pytest.raises(IndexError, match=r"__init__.py:\d+: index 4 is out of bounds"):
        program(INPUTS | {"picks": np.array([0, 4, 5])})


def version(path):
    with zipfile.ZipFile(path) as file:
        return json.loads(file.read("program.json"))["version"]


def test_its_code_is_kept(program, tmp_path, monkeypatch, no_compiler):  # noqa: F811
    monkeypatch.setattr(compilation, "compiler_for", lambda *_: pytest.fail("it is not cached"))
    program.save(path := tmp_path / "loops")
    for each in (et.load(path), pickle.loads(pickle.dumps(program)), et.optimize(loops_of(4))):
        works(each)
        assert each.explain() == program.explain()


def test_only_what_needs_format_2_has_it(program, tmp_path):
    x = et.tensor("x", X.shape)
    divided = et.jit(lambda x: x * (1.0 / float(x[0, 1]))).program(X)
    for each, expected in [(et.optimize(x[x.argmax() % 4]), 1), (program, 2), (divided, 2)]:
        each.save(path := tmp_path / "program")
        assert version(path) == expected
    with pytest.raises(ValueError, match=r"division by zero, in an operation on Python floats$"):
        et.load(path)(x=X * 0)


def damaged(tensors, kind):
    """Ways to spoil the first operation of a kind: each of its operands and fields in turn."""
    at = next(n for n, (op, *_) in enumerate(tensors) if kind in op)
    op, args, *rest = tensors[at]
    yield at, [op, args[1:] or [0], *rest]
    yield at, [op, [0, *args[1:]] if args else [0], *rest]
    for field, value in op[kind].items():
        if type(value) is int or field == "loop":
            yield at, [{kind: op[kind] | {field: 77 if field != "loop" else "gone"}}, args, *rest]


@pytest.mark.parametrize(
    "kind", ["Scope", "Loop", "Carried", "If", "Require", "Bind", "Result", "Verdict"]
)
def test_malformed_control_is_refused(kind, tmp_path):
    whole, path = (FOLDER / "2-loops.eggtile").read_bytes(), tmp_path / "damaged"
    with zipfile.ZipFile(FOLDER / "2-loops.eggtile") as file:
        description = json.loads(file.read("program.json"))
    tensors = description["graph"]["tensors"]
    for at, tensor in damaged(tensors, kind):
        graph = description["graph"] | {"tensors": [*tensors[:at], tensor, *tensors[at + 1 :]]}
        path.write_bytes(whole)
        rewrite(path, "program.json", lambda _, g=graph: json.dumps(description | {"graph": g}))
        with pytest.raises(et.Error, match=r"is damaged.*(wrong operands|outside it|scope)"):
            et.load(path)
