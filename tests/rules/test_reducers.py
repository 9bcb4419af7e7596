"""A reducer's one declaration gives a stream, and a split among threads or a GPU's blocks."""

import re

import numpy as np
import pytest

import eggtile as et
from eggtile.options import Options
from eggtile.saturate.rulebook import _FOLDER
from eggtile.tools.check import check
from tests.backends.cuda.schedules import favouring
from tests.programs import run
from tests.runtime.cuda.conftest import gpu  # noqa: F401
from tests.schedules import compiled, interpreted, plan_for

rng = np.random.default_rng(0)

BASE_TWO = """
(reducer :state ((m (Max set x)) (s (Sum set (Exp2 (Subtract x m)))))
  :stand-in RunningMax :move (Multiply s (Exp2 (Subtract old new)))
  :name "base-two" :ruleset reorder)"""

# Neither the sum nor the maximum is scaled, and the move reads another tensor.
TEMPERED = """
(reducer :state ((m (Max set x)) (s (Sum set (Exp (Multiply (Subtract x m) beta)))))
  :move (Multiply s (Exp (Multiply (Subtract old new) beta)))
  :name "tempered" :ruleset fast)"""

GAPS = """
(reducer :state ((m (Min set x)) (s (Sum set (Add (Subtract x m) 2))))
  :move (Subtract s (Multiply (Subtract new old) seen))
  :name "gaps" :ruleset reorder)"""

NEGATED = """
(rule ((scaled a m) (= t (Negative a))) ((scaled t m)) :name "scaled-negated" :ruleset analyse)
(rule ((= s (ShiftedDef t m r)) (= t (Negative a))) ((union s (Apply1 t r (Shifted a m r))))
      :name "shift-negated" :ruleset fusion)"""


def floats(*shape):
    return rng.standard_normal(shape, "float32")


def below(x, axis=-1):
    return x - x.max(axis, keepdims=True)


def attend(s, v, exp=np.exp):
    e = exp(below(s))
    return e @ v / e.sum(-1, keepdims=True)


@pytest.fixture
def rules(tmp_path):
    def write(text):
        (path := tmp_path / "mine.egg").write_text(text)
        return [path]

    return write


def in_one_pass(fn, arrays, rule, how, target=None, **options):
    """Its results, interpreted and compiled, in blocks of 16 and perhaps in parts."""
    on_gpu, split = how.startswith("gpu"), how.endswith("split")
    splitter = "split-among-blocks" if on_gpu else "split-stream"
    options = Options(
        target or ("cuda-sm80" if on_gpu else et.Target("host").replace(l1=1024)),
        force=[rule, *[splitter] * split],
        disable=[splitter] * (not split),
        schedule={1: {"block": 16}},
        threads=None if on_gpu else 2,
        **options,
    )
    plans = []

    def execute(traced, inputs, back_end):
        plans[:] = plans or [plan_for(traced, options)]
        kernel = plans[0].launches[0].kernel
        assert rule in kernel.rules and (kernel.parts > 1) == split
        assert len({stage.sweep for stage in kernel.body.stages if stage.streaming}) == 1
        return back_end(plans[0], traced, options, inputs)

    return [run(fn, arrays, lambda *a, b=b: execute(*a, b)) for b in (interpreted, compiled)]


HOW = pytest.mark.parametrize("how", ["stream", "split", "gpu-split"])


@HOW
@pytest.mark.usefixtures("gpu")
def test_attention_with_masked_blocks_and_extreme_scores(how):
    s, v = floats(7, 300), floats(300, 8)
    s[0, :250], s[1, 20:], s[2], s[3] = -np.inf, -np.inf, -np.inf, np.finfo("float32").min
    s[4] *= 5e37
    s[5, 77], s[6, 290] = np.nan, 200
    with np.errstate(all="ignore"):
        want = attend(s.astype(float), v)
    for got in in_one_pass(attend, (s, v), "rescale-matmul", how):
        np.testing.assert_allclose(got, want, atol=2e-6)


@pytest.mark.usefixtures("gpu")
def test_attention_on_tensor_cores_is_split_among_blocks():
    def fn(q, k, v):
        e = np.exp(below(q.astype("float32") @ k.astype("float32").T))
        return e.astype("float16").astype("float32") @ v.astype("float32") / e.sum(-1)[:, None]

    arrays = [(floats(n, 16) / 2).astype("float16") for n in (64, 200, 200)]
    for got in in_one_pass(
        fn, arrays, "rescale-matmul", "gpu-split", favouring("mma"), math="fast"
    ):
        np.testing.assert_allclose(got, fn(*arrays), atol=2e-3)


def test_few_queries_are_split_unasked():
    q, k, v = et.tensor("q", (1, 64)), *(et.tensor(name, (200_000, 64)) for name in "kv")
    for target, rule in ("x86-64-v3", "split-stream"), ("cuda-sm90", "split-among-blocks"):
        (kernel,) = et.optimize(attend(q @ k.T, v), target).kernels
        assert {"rescale-matmul", rule} <= {*kernel.rules}


@HOW
@pytest.mark.usefixtures("gpu")
def test_the_first_extreme_or_the_first_nan(how):
    x = rng.integers(-40, 40, (7, 300)).astype("float32")
    x[0, [100, 200]], x[1, [0, 299]], x[2, 299], x[3] = np.nan, np.nan, np.nan, np.inf
    x[4], x[5], x[5, 50] = -np.inf, 0.0, -0.0
    for got in in_one_pass(lambda x: x.argmin(1), (x,), "running-position-or-nan", how):
        np.testing.assert_array_equal(got, x.argmin(1))


@pytest.mark.parametrize(("dtype", "axis"), [("int8", None), ("uint64", 0), ("bool", 0)])
@pytest.mark.parametrize("how", ["stream", "split"])
def test_the_first_extreme_of_integers(dtype, axis, how):
    x = (rng.integers(0, 100, (300, 5)) // (99 if dtype == "bool" else 1)).astype(dtype)
    options = {"math": "exact"}
    for got in in_one_pass(lambda x: x.argmax(axis), (x,), "running-position", how, **options):
        np.testing.assert_array_equal(got, x.argmax(axis))


def test_the_nearest_of_many_points_needs_no_table_of_distances():
    p, q = (et.tensor(name, (20_000, 3)) for name in "pq")
    program = et.optimize(((p[:, None] - q) ** 2).sum(-1).argmin(1), "x86-64-v3")
    assert len(program.kernels) == 1 and "intermediate" not in program.source("tiles")


@pytest.mark.parametrize(
    ("rule", "shape", "axis"),
    [("running-variance", (700, 3), None), ("running-variance-scaled", (512, 5), 0)],
)
@HOW
@pytest.mark.usefixtures("gpu")
def test_a_variance_far_from_zero(rule, shape, axis, how):
    x = floats(*shape) + np.linspace(1000, 1003, shape[0], dtype="float32")[:, None]
    for got in in_one_pass(lambda x: x.var(axis), (x,), rule, how, math="fast"):
        np.testing.assert_allclose(got, x.astype(float).var(axis), rtol=2e-4)


@pytest.mark.parametrize("how", ["stream", "split", "gpu", "gpu-split"])
@pytest.mark.usefixtures("gpu")
def test_a_leader_that_is_wanted_for_itself_is_taken_once(how):
    def fn(x):
        return np.log(np.exp(below(x)).sum(-1)) + x.max(-1)

    x = floats(3, 300) * 9
    for got in in_one_pass(fn, (x,), "rescale-sum", how):
        np.testing.assert_allclose(got, fn(x), rtol=1e-6)
    (kernel,) = et.optimize(fn(et.tensor("x", (3, 30_000_000))), "x86-64-v3").kernels
    assert kernel.schedule.count("max: ") == 1


def test_one_thread_takes_one_pass_in_blocks_that_stay_in_the_cache():
    (kernel,) = et.optimize(et.tensor("x", (30_000_000,)).argmax(), "x86-64-v3", threads=1).kernels
    assert int(re.search(r"1 pass over \d+ in blocks of (\d+)", kernel.schedule)[1]) <= 2**16


def test_a_leader_whose_axes_were_dropped():
    x = et.tensor("x", (30_000_000,))
    for expr, rule in [
        (np.exp(x - x.max()).sum(), "rescale-sum"),
        (((x - x.mean()) ** 2).mean(), "running-variance"),
    ]:
        options = {"math": "fast", "disable": "multiply-by-reciprocal"}
        assert rule in et.optimize(expr, "x86-64-v3", **options).kernels[0].rules


def test_named_sizes():
    def fn(x):
        return x.var(), x.argmax()

    program = et.optimize(fn(et.tensor("x", ("n",))), math="fast", threads=2)
    used = {rule for kernel in program.kernels for rule in kernel.rules}
    assert {"running-variance", "running-position-or-nan"} <= used
    for n in (4097, 70_001):
        x = floats(n) + 10
        for got, want in zip(program({"x": x}), fn(x), strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-4)


def test_a_copy_of_the_softmax_rules_in_base_two(rules):
    text = (_FOLDER / "fusion/exponentials.egg").read_text().partition(";; x - max x is never")[0]
    copy = rules(text.replace("(Exp ", "(Exp2 ").replace(':name "', ':name "my-'))
    arrays = floats(3, 300) * 4 + np.arange(300, dtype="float32") / 9, floats(300, 8)

    def fn(s, v):
        return attend(s, v, np.exp2)

    for got in in_one_pass(fn, arrays, "my-rescale-matmul", "stream", rules=copy):
        np.testing.assert_allclose(got, fn(*arrays), atol=1e-5)


@pytest.mark.parametrize(
    ("text", "rule", "fn"),
    [
        (BASE_TWO, "base-two", lambda x: np.exp2(below(x)).sum(-1)),
        (TEMPERED, "tempered", lambda x: np.exp(below(x) * np.abs(x[:, :1])).sum(-1)),
        (GAPS, "gaps", lambda x: (x - x.min(-1, keepdims=True) + 2).sum(-1)),
        (NEGATED, "shift-negated", lambda x: (-np.exp(below(x))).sum(-1)),
    ],
    ids=["base-two", "tempered", "gaps", "negated"],
)
@pytest.mark.parametrize("how", ["stream", "split"])
def test_a_users_reducer(rules, text, rule, fn, how):
    x = floats(3, 400) * np.linspace(1, 3, 400, dtype="float32")
    for got in in_one_pass(fn, (x,), rule, how, rules=rules(text), math="fast"):
        np.testing.assert_allclose(got, fn(x), rtol=1e-5)


def test_a_true_reducer_passes_its_check():
    (verdict,) = check([("mine.egg", BASE_TWO)])
    assert verdict.outcome == "passed" and "merged" in verdict.lines[0]


@pytest.mark.parametrize(
    "text",
    [BASE_TWO.replace("s (Exp2", "s (Exp"), GAPS.replace("seen", "count")],
    ids=["base", "count"],
)
def test_a_false_move_is_refuted(text):
    (verdict,) = check([("mine.egg", text)])
    assert verdict.outcome == "false"
    assert re.match(r"x = \[.*\] and then \[.*\]: .* gives .* merged", verdict.lines[0])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("(Max set x)", "(Exp x)", "is not a reduction"),
        ("(Subtract x m)", "x", "s does not read m"),
        ("(Subtract x m)", "(Accumulate f set (Subtract x m))", "must be elementwise"),
        ("old new", "olde new", "olde is unbound"),
        ("(Subtract old new)", "(Sum set old)", "is not an elementwise function"),
        ("(Subtract old new)", "(Isnan old)", "exp2 does not take bool"),
        ("RunningMax", "RunningMx", "try RunningMax"),
        (" reorder", " fusion", "is its class"),
        (":move", ":merge", "takes no :merge"),
        ("(m (Max set x))", "", "write :state"),
    ],
)
def test_a_mistake_names_the_reducer(rules, old, new, message):
    x = et.tensor("x", (4, 4000))
    with pytest.raises(et.Error, match=f'mine.egg:.*rule "base-two".*{message}'):
        et.optimize(np.exp2(below(x)).sum(-1), rules=rules(BASE_TWO.replace(old, new)))
