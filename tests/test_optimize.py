"""`optimize` as its users meet it: options, explanations, the cache and errors."""

import json
import multiprocessing
import re
import tracemalloc

import ml_dtypes
import numpy as np
import pytest

import eggtile as et

rng = np.random.default_rng(0)


def normal(*shape, dtype="float32"):
    return rng.standard_normal(shape).astype(dtype)


def test_results_come_back_as_they_were_given():
    x, data = et.tensor("x", (5,)), normal(5)
    np.testing.assert_array_equal(et.optimize(x + 1)(x=data), data + 1)
    np.testing.assert_array_equal(et.optimize((x, -x))(x=data), (data, -data))
    results = et.optimize({"twice": 2 * x, "top": x.max()})({"x": data})
    assert list(results) == ["twice", "top"] and results["top"] == data.max()


def test_an_input_stays_though_no_value_of_it_is_needed():
    x, empty = et.tensor("x", (4, 6)), et.tensor("empty", (0, 6))
    got = et.optimize(np.exp(empty).sum(0) + x)(x=np.ones((4, 6), "f"), empty=np.ones((0, 6), "f"))
    assert (got == 1).all()
    written = x.copy()
    written[:0] = empty
    assert list(et.optimize(written).inputs) == ["x", "empty"]
    for expr in (x[:0] + 1, np.zeros_like(x), np.split(x * 2, [0])[0], x):
        assert list(et.optimize(expr).inputs) == ["x"]


def test_huge_shapes_compile_or_are_refused():
    assert et.optimize(et.tensor("x", (2**28, 2**28), "float64").sum()).kernels
    with pytest.raises(et.Error, match="too big"):
        et.tensor("x", (2**40, 1)) + et.tensor("y", (2**40,))
    with pytest.raises(et.Error, match="allocate"):
        np.arange(2**55, like=et.tensor("x", ()))
    with pytest.raises(et.Error, match="cannot tune"):
        et.optimize(et.tensor("x", (2**50,)) + 1, tune=0.1)


def test_the_explanation_names_lines_rules_and_times():
    x = et.tensor("x", (512, 512))
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    text = et.optimize(e / e.sum(axis=-1, keepdims=True)).explain()
    assert re.search(
        r"kernel 1 of 1   float32\[512, 512\]   predicted [\d.]+ [um]s, bound by", text
    )
    assert re.search(r"max, subtract, exp, sum, divide   \(test_optimize.py:\d+-\d+\)", text)
    assert all(word in text for word in ("schedule", "lanes", "stage", "inline", "runner-up"))


def test_a_cached_program_explains_with_todays_lines():
    first = et.optimize(np.sqrt(et.tensor("x", (77,))))
    second = et.optimize(np.sqrt(et.tensor("x", (77,))))
    lines = [int(re.search(r"py:(\d+)", p.explain())[1]) for p in (first, second)]
    assert lines[1] == lines[0] + 1
    assert first.stats == second.stats  # even its timings, so it was not compiled again


def test_constants_are_kept_apart_from_cached_code():
    x, data = et.tensor("x", (9, 40)), normal(9, 40)
    for w in (normal(40, 50), normal(40, 50)):
        want, program = (data @ w) * 3, et.optimize((x @ w) * 3)
        w[:] = 0
        np.testing.assert_allclose(program(x=data), want, atol=1e-4)
        assert program.kernels[0].operations == ("matmul",)


def test_stats_are_json():
    stats = json.loads(json.dumps(et.optimize(et.tensor("x", (9,)) * 1 + 2).stats))
    assert [p["name"] for p in stats["phases"]] == ["analyse", "algebra", "fuse", "tile"]
    assert {p["stop"] for p in stats["phases"]} == {"saturated"}
    assert stats["phases"][1]["matches"]["times-one"] >= 1


@pytest.mark.parametrize(
    ("budget", "reason"), [({"node_limit": 1}, "node limit"), ({"time_limit": 0}, "time limit")]
)
def test_a_spent_budget_says_so_and_is_still_right(budget, reason):
    def f(a, b):
        return np.exp(a @ b / 8).sum(1)[:, None] * a[::-1]

    a, b = normal(33, 20), normal(20, 41)
    program = et.jit(f, **budget).program(a, b)
    assert f"the fuse phase stopped at its {reason}" in program.explain()
    np.testing.assert_allclose(program(a=a, b=b), f(a, b), rtol=1e-4)


def test_only_fast_math_contracts():
    a, b = et.tensor("a", (67,)), et.tensor("b", (67,))
    for math in ("exact", "reorder", "fast"):
        (kernel,) = et.optimize(a * b + a, math=math).kernels
        assert kernel.operations == (("fma",) if math == "fast" else ("multiply", "add"))


@pytest.mark.parametrize("dtype", ["float16", ml_dtypes.bfloat16])
def test_only_fast_keeps_halves_wide_between_steps(dtype):
    def f(x, y):
        return (x * y + x) * y

    x, y = normal(999, dtype=dtype), normal(999, dtype=dtype)
    for math in ("exact", "reorder"):
        np.testing.assert_array_equal(et.jit(f, math=math)(x, y), f(x, y), strict=True)
    once = f(x.astype("float32"), y.astype("float32")).astype(dtype)
    np.testing.assert_array_equal(et.jit(f, math="fast")(x, y), once, strict=True)


def test_a_stored_half_is_rounded_for_all_its_readers():
    x = normal(999, dtype="float16")
    square, less = et.jit(lambda x: ((s := x * x), s - x))(x)
    np.testing.assert_array_equal(less, square - x)


@pytest.mark.parametrize(
    ("shape", "axis"), [((3_000_000, 2), 0), ((2, 3_000_000), 1), ((1500, 2, 1500), (0, 2))]
)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("disable", [(), ("tiling",)])
def test_long_sums_do_not_drift(shape, axis, dtype, disable):
    x = np.full(shape, 0.1, dtype)
    got = et.jit(lambda x: x.sum(axis), disable=disable)(x)
    want = np.longdouble(x.flat[0]) * (x.size // 2)
    assert abs(got - want).max() < 16 * np.finfo(dtype).eps * want


def test_every_run_gives_the_same_bits():
    x = normal(1_000_003)
    total = et.jit(lambda x: (x * x).sum(), threads=2)
    assert len({total(x).tobytes() for _ in range(50)}) == 1


def test_a_call_allocates_nothing_but_its_result():
    x = normal(300, 300)
    program = et.jit(lambda x: (x @ x @ x).sum(0)).program(x)
    program(x=x)
    tracemalloc.start()
    program(x=x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000


def test_tuning_measures_checks_and_remembers():
    a, b = normal(96, 80), normal(80, 112)
    expr = np.tanh(et.tensor("a", a.shape) @ b)
    program = et.optimize(expr, tune=1.5)
    tuning = program.stats["tuning"]
    assert tuning["measured"] > 1 and tuning["rejected"] == 0
    assert "schedules measured" in program.explain()
    np.testing.assert_allclose(program(a=a), np.tanh(a @ b), atol=1e-4)
    assert et.optimize(expr, tune=1).stats == program.stats
    assert et.optimize(expr).stats["tuning"]["measured"] == 0


@pytest.mark.parametrize(
    ("options", "kind", "cause"),
    [
        ({"target": "z80"}, ValueError, "unknown target 'z80'"),
        ({"math": "quick"}, ValueError, "exact, reorder, fast"),
        ({"disable": ["fussion"]}, ValueError, 'try "fusion"'),
        ({"disable": ["load"]}, ValueError, "cannot be disabled"),
        ({"disable": [3]}, TypeError, "takes names"),
        ({"rules": ["nowhere.egg"]}, ValueError, "cannot read the rule file nowhere.egg"),
        ({"rules": ["a\0"]}, ValueError, "cannot read the rule file"),
        ({"threads": 10**400}, ValueError, "threads must be from 1"),
        ({"threads": 0}, ValueError, "threads must be from 1"),
        ({"threads": 1.5}, TypeError, "an integer"),
        ({"tune": float("nan")}, ValueError, "tune must be"),
    ],
)
def test_a_bad_option(options, kind, cause):
    with pytest.raises(kind, match=rf"test_optimize.py:\d+: .*{cause}") as caught:
        et.optimize(et.tensor("x", (3,)) + 1, **options)
    assert isinstance(caught.value, et.Error)


def test_an_index_out_of_range_names_its_line():
    program = et.optimize(et.tensor("x", (5, 3))[et.tensor("i", (4,), "int32")])
    x = normal(5, 3)
    with pytest.raises(IndexError, match=r"test_optimize.py:\d+: index 5 is out of"):
        program(x=x, i=np.int32([0, 5, 1, 1]))
    np.testing.assert_array_equal(program(x=x, i=np.int32([0, -5, 4, 1])), x[[0, -5, 4, 1]])


def compile_and_run(n):
    x = et.tensor("x", (n,))
    for _ in range(500):
        x = x + np.arange(n, dtype="float32")
    with pytest.raises(et.Error, match="no rule or group"):
        et.optimize(x, disable="nothing")
    return et.optimize(x)(x=np.zeros(n, "float32"))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_can_compile():
    et.optimize(et.tensor("x", (123,)) - 0.125, node_limit=12345)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        result = pool.apply_async(compile_and_run, (7,)).get(timeout=120)
    np.testing.assert_array_equal(result, 500 * np.arange(7))


@pytest.mark.parametrize("target", ["host", "cuda-sm90"])
@pytest.mark.parametrize("rows", [64, "n"])
def test_the_tile_program_is_a_source(target, rows, tmp_path):
    program = et.optimize(np.exp(et.tensor("x", (rows, 96))).sum(1), target)
    text = program.source("tiles")
    assert "def kernel1" in text
    assert "folded += " in text
    assert "exp(" in text
    program.save(tmp_path / "p.eggtile")
    assert et.load(tmp_path / "p.eggtile", target).source("tiles") == text
