"""Look-ups in long tables, which take other algorithms than short ones do."""

from dataclasses import replace

import numpy as np
import pytest

import eggtile as et
from eggtile.frontends.numpy.tracing.attempts import CallToTrace
from eggtile.frontends.numpy.tracing.calls import trace_call
from tests.programs import run

ODD = [np.nan, np.inf, -np.inf, 0.0, -0.0, 5e-324, 1e308, -1e308]


def drawn(kind, count, seed):
    """Two draws of one kind share many values."""
    rng = np.random.default_rng(seed)
    at = rng.integers(-400, 400, count)
    match kind:
        case "even":
            return at / 8
        case "odd":
            return np.where(at % 9 == 0, rng.choice(ODD, count), at)
        case "geometric":
            return np.sign(at) * 5.0 ** (abs(at) * 2 - 400)
        case "one value":
            return np.where(at == 0, 2.0, 1.0)
        case "sparse":
            return at * (2**63 // 400) + at % 3
        case "uint64":
            return (at * 3).astype(kind)
        case "bool":
            return at > 0
    return at.astype(kind)


PAIRS = [
    *((kind, kind) for kind in ("even", "odd", "geometric", "one value", "sparse", "uint64")),
    *[("int64", "uint64"), ("int8", "uint8"), ("float32", "int64"), ("float16", "odd")],
    *[("bool", "int64"), ("sparse", "int64"), ("int16", "float16")],
]


@pytest.mark.parametrize(("keys", "entries"), PAIRS)
def test_like_numpy(keys, entries):
    def fn(x, members, table):
        sides = (np.searchsorted(table, x, side) for side in ("left", "right"))
        few = np.searchsorted(table[table == table], x[0], "right")
        return np.isin(x, members), np.isin(members, x[:7], invert=True), few, *sides

    members = drawn(entries, 500, 1)
    args = drawn(keys, 9000, 0).reshape(90, 100), members, np.sort(members)
    for got, want in zip(run(fn, args), fn(*args), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


def test_one_program_serves_tables_of_any_length():
    def fn(x, k, edges, wanted, m):
        found = np.isin(x, edges[m]), np.isin(k, wanted[m])
        return *found, np.searchsorted(edges[m], x)

    jitted, edges = et.jit(fn), np.sort(drawn("odd", 700, 1))
    for seed, count in enumerate([700, 0, 1, 2, 3, 64, 300]):
        kind, m = ["int64", "sparse"][seed % 2], np.random.default_rng(seed).permutation(700)
        args = drawn("odd", 9000, seed), drawn(kind, 9000, seed), edges, drawn(kind, 700, 9)
        for got, want in zip(jitted(*args, m < count), fn(*args, m < count), strict=True):
            np.testing.assert_array_equal(got, want, strict=True)
    assert jitted._traces._added == 1


def test_a_gpu_fills_no_table():
    x, table = drawn("even", 9000, 0), np.sort(drawn("even", 500, 1))
    call = CallToTrace(lambda x, t: (np.isin(x, t), np.digitize(x, t)), (x, table), {})
    assert trace_call(call)[0].traced.graph.has_control
    call = replace(call, on_device=lambda value: None)
    assert not trace_call(call)[0].traced.graph.has_control


def test_a_few_keys_in_a_long_argument_are_left_to_numpy():
    table, keys = np.arange(100_000.0), np.array([2.5, -1, 7e4])
    jitted = et.jit(lambda table, keys: np.searchsorted(table, keys, "right"))
    assert jitted(table, keys).tolist() == [3, 0, 70_001]
    assert "numpy.searchsorted" not in jitted.program(table, keys).explain()
    assert jitted._traces.latest.function.traced.graph.steps
