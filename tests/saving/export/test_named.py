"""Exports with named dimensions."""

import numpy as np
import pytest

import eggtile as et
from eggtile.runtime.weights import Weights
from tests.saving.export.callers import MACHINES, Binary, require

rng = np.random.default_rng(1)
W = rng.standard_normal((32, 40)).astype("float32")


def layer(x):
    return (x @ W + x.shape[0],)


def sizes(a, b):
    return np.concatenate([a, b])[::3], a.max()


def peaks(x):
    return (x[2:, 2],)


@pytest.fixture(scope="module", params=MACHINES)
def binary(request, tmp_path_factory):
    require(*MACHINES[request.param])
    expressions = {
        "layer": layer(et.tensor("x", ("n", 32))),
        "sizes": sizes(et.tensor("a", ("past",), "int8"), et.tensor("b", ("new",), "int8")),
        "peaks": peaks(et.tensor("x", ("rows", "columns"), "int16")),
    }
    programs = {  # plain loops compile sooner
        name: et.optimize(e, request.param, threads=2, disable=["tiling"] * (name != "layer"))
        for name, e in expressions.items()
    }
    return Binary(tmp_path_factory.mktemp("named"), request.param, programs)


def test_every_variant(binary):
    variants = binary.programs["layer"]._compiled.variants
    edges = [min(limit // (n.terms[0][1]) for n, limit in v.limits) for v in variants]
    assert edges
    for n in (0, 1, edges[0], *(edge + 1 for edge in edges)):
        x = rng.standard_normal((n, 32)).astype("float32")
        (y,) = binary("layer", x, dims=[n], parallel="threads").results
        np.testing.assert_allclose(y, layer(x)[0], rtol=1e-6, atol=1e-4, strict=True)


def test_shapes_are_expressions(binary):
    for past, new in [(1, 0), (5, 1), (4, 3)]:
        a, b = np.arange(past, dtype="int8"), -np.arange(new, dtype="int8")
        results = binary("sizes", a, b, dims=[past, new]).results
        for got, want in zip(results, sizes(a, b), strict=True):
            np.testing.assert_array_equal(got, want, strict=True)


def test_an_unmet_requirement_has_a_status(binary):
    reply = binary("sizes", dims=[0, 3])
    assert reply.status > 0
    assert "past" in reply.message
    assert binary("peaks", dims=[4, 2]).status > 0
    x = np.arange(12, dtype="int16").reshape(4, 3)
    np.testing.assert_array_equal(binary("peaks", x, dims=[4, 3]).results[0], x[2:, 2])


def test_a_slice_past_the_end_is_empty(binary):
    x = np.ones((1, 3), "int16")
    assert binary("peaks", x, dims=[1, 3]).results[0].shape == (0,)


def test_an_empty_tensor_may_be_null(tmp_path):
    a, b = (et.tensor(name, (name,), "int8") for name in "ab")
    binary = Binary(tmp_path, "host", {"joined": et.optimize(np.concatenate([a, b])[::3])})
    x = np.arange(7, dtype="int8")
    for dims in ([0, 7], [7, 0]):
        assert binary("joined", x, dims=dims).results[0].tolist() == [0, 3, 6]


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    "dims", [(-1, 3), (3, -(2**63)), (2**32, 2**32), (2**63 - 1, 4), (2**60, 3)]
)
def test_bad_dimensions_have_a_status(binary, dims):
    assert binary("peaks", dims=dims).status == -1


def test_equal_weights_are_stored_once(binary):
    compiled = binary.programs["layer"]._compiled
    codes = [compiled, *(variant.compiled for variant in compiled.variants)]
    buffers = [bytes(w) for code in codes for w in Weights([W]).prepare(code.weights)]
    assert len(set(buffers)) < len(buffers)
    assert (binary.folder / "layer.weights").stat().st_size == 64 + sum(map(len, set(buffers)))
