"""What was stored by an earlier release still works."""

import json
import pickle
import zipfile
from dataclasses import fields
from typing import get_args

import numpy as np
import pytest

import eggtile as et
from eggtile.ir import tensor as ir
from eggtile.ir.dims import Requirement
from eggtile.ir.dtypes import BY_NAME
from eggtile.ir.indexmap import IndexMap
from eggtile.ir.ops import FUNCTIONS, REDUCTIONS, SCATTERS
from eggtile.ir.signature import Check, Traced
from eggtile.options import Options
from eggtile.saving import archive, loading
from eggtile.targets import host
from tests.saved import FOLDER, PICKLE, SAMPLES, X, layer, product
from tests.saving.export.callers import Binary

pytestmark = pytest.mark.filterwarnings("ignore:.*(is for a GPU|without its rules)")


def stored(name, **options):
    return et.load(FOLDER / f"{name}.eggtile", **options)


def description(name):
    with zipfile.ZipFile(FOLDER / f"{name}.eggtile") as file:
        return json.loads(file.read("program.json"))


def listed(results):
    if isinstance(results, dict):
        return list(results.values())
    return list(results) if isinstance(results, tuple) else [results]


def same(got, want):
    for a, b in zip(listed(got), listed(want), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-5, strict=True)


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("how", [{}, {"target": "host", "tune": 0}], ids=["as it is", "again"])
def test_stored_files_open(name, how):
    """If this fails only "as it is", saved code has stopped working: raise `archive.ABI`."""
    function, inputs, *_ = SAMPLES[name]
    loaded = stored(name, **how)
    got, want = loaded(inputs), function(**inputs)
    assert type(got) is type(want)
    assert not isinstance(want, dict) or list(got) == list(want)
    same(got, want)
    assert "computes" in loaded.explain() and loaded.kernels and loaded.stats


@pytest.mark.skipif(host.architecture() != "x86", reason="their code is for x86")
def test_stored_files_report_export_and_save(tmp_path):
    programs = {name: stored(f"1-{name}") for name in ("onnx", "scatters")}
    binary = Binary(tmp_path, "host", programs)
    for name, program in programs.items():
        function, inputs, *_ = SAMPLES[f"1-{name}"]
        reply = binary(name, *inputs.values(), dims=inputs["ids"].shape if "ids" in inputs else ())
        same(tuple(reply.results), function(**inputs))
        program.report(tmp_path / "report.html")
        program.save(tmp_path / "again")
        same(et.load(tmp_path / "again")(inputs), function(**inputs))


def test_stored_files_keep_their_checks_and_rules():
    with pytest.raises(IndexError, match="4"):
        stored("1-arrangements")(x=X, i=np.array([0, 4]))
    varying = stored("1-dimensions")
    assert varying(x=np.tile(X, (50, 1)))[2].shape == (199 * 6,)
    with pytest.raises(ValueError, match="n is 0"):
        varying(x=X[:0])
    again = stored("1-layer", target="host")
    assert not {"exp", "log"} & {name for k in again.kernels for name in k.operations}
    assert "__init__.py:" in again.explain()


@pytest.mark.parametrize("abi", [archive.ABI, archive.ABI + 1])
def test_the_stored_pickle_opens(abi, monkeypatch):
    monkeypatch.setattr(archive, "ABI", abi)
    monkeypatch.setattr("eggtile.saving.pickling.arrivals.get", lambda key, size, make: make())
    held = pickle.loads(PICKLE.read_bytes())
    same(held["program"](x=X), layer(X))
    assert (held["target"].os, held["target"].cores) == ("macos", 3)
    assert et.optimize(et.tensor("x", (9,)) + 1, held["target"]).source()
    own = stored("1-own", target="host", operations=held["operation"])
    assert "RowProduct" in own.explain()
    same(own(x=X), product(X))
    if abi == archive.ABI:
        same(held["function"](X), layer(X))
        assert held["function"].program(X) is held["function"].program(X[:3])


@pytest.mark.parametrize("name", ["1-cpu", "1-gpu"])
def test_stored_machine_files_open(name):
    """They give every fact that there was, so a new one needs a default."""
    assert et.Target(FOLDER / f"{name}.toml").name == name


def test_the_files_hold_all_that_the_format_can():
    """What is renamed needs a reader for the old name. What is new needs a higher
    `archive.VERSION`, and a sample."""
    descriptions = [*map(description, SAMPLES)]
    assert max(d["version"] for d in descriptions) == archive.VERSION
    tensors = [t for d in descriptions for t in d["graph"]["tensors"]]
    ops = [item for op, *_ in tensors for item in op.items()]
    ops += [item for kind, op in ops if kind == "View" for item in op["map"].items()]
    assert {t[3] for t in tensors} == set(BY_NAME)

    def names(record):
        return [field.name for field in fields(record)]

    # Only the compiler makes a Weight or a Call. A constant's value is held apart.
    kinds = {*get_args(ir.Op), IndexMap} - {ir.Weight, ir.CustomCall}
    expected = {kind.__name__: names(kind) for kind in kinds} | {"Constant": []}
    assert {kind: list(op) for kind, op in ops} == expected
    for kind, functions in {
        "Map": FUNCTIONS,
        "Reduce": REDUCTIONS,
        "Scan": REDUCTIONS,
        "Scatter": SCATTERS,
    }.items():
        assert {op["function"] for name, op in ops if name == kind} == set(functions)

    latest = descriptions[-1]
    # Only the programs that `jit` keeps to itself have donated outputs or strided inputs.
    saved = {*names(Traced)} - {"donated", "strides"}
    assert {key for d in descriptions for key in d} == {"format", "version", "options", *saved}
    assert latest["options"].keys() == vars(Options()).keys()
    assert {d["form"] for d in descriptions} == {"single", "tuple", "mapping"}
    for key, record in ("checks", Check), ("requirements", Requirement):
        assert {len(row) for d in descriptions for row in d[key]} == {len(fields(record))}


@pytest.mark.parametrize(
    ("change", "dropped"),
    [
        ({"rules": [["old.egg", '(rewrite (Gone t r) t :name "undo" :ruleset tiling)']]}, "rules"),
        ({"disable": ["gone"], "force": [], "schedule": {}}, "disable"),
        ({"schedule": {"9": "runner-up"}}, "schedule"),
        ({"force": ["gone"], "schedule": {}}, "force"),
    ],
)
def test_options_that_a_later_release_cannot_follow_are_dropped(change, dropped):
    saved = loading.read(str(FOLDER / "1-layer.eggtile"), "it")
    saved.asked.update(change)
    with pytest.warns(RuntimeWarning, match=f"without its {dropped}"):
        same(loading.restore(saved, et.Target("host"))(x=X), layer(X))
