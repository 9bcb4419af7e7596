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

# The third moment, with the second and the first as tallies.
CUBES = """
(define (step old new n) (Subtract (Divide old n) (Divide new n)))
(define (horner a b c e) (Add a (Multiply e (Add b (Multiply e c)))))
(reducer :state ((s (Sum set x)) (m3 (Sum set (Multiply (Multiply d d) d)))
                 (m2 (Sum set (Multiply d d)) (horner m2 (Multiply m1 2) seen (step old new n)))
                 (m1 (Sum set d) (Add m1 (Multiply seen (step old new n)))))
  :when ((= d (Subtract x centre)) (= centre (Divide s n)) (mean centre))
  :move (horner m3 (Multiply m2 3) (Add (Multiply m1 3) (Multiply seen (step old new n)))
                (step old new n))
  :stand-in Projected :name "cubes" :ruleset reorder)"""
PROJECTED = """
(stand-in Projected (s (Sum set x)) :value (Multiply (Divide s seen) count) :name "projected")"""

TIES = """
(reducer :state ((m (Max set x)) (n (Sum set (Astype "int64" (Equal x m)))))
  :move (Where (Equal old new) n 0) :name "ties" :ruleset exact)"""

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
    for got in in_one_pass(lambda x: x.var(axis), (x,), rule, how):
        np.testing.assert_allclose(got, x.astype(float).var(axis), rtol=4e-7)


def hard_on_a_variance(n):
    noise, first = floats(n), np.arange(n) == 0
    rows = [noise, noise + 1e4, noise + 1e6, np.sort(noise) + 1e4, noise + np.arange(n) / 9]
    rows += [noise + 1e6 * first, noise + 1e4 * ~first, noise * 1e14, noise * 1e-14]
    return np.array([*rows, *np.outer([0, 3, 0.1, 1e6 / 7, 1e9 / 3], np.ones(n))], "float32")


@pytest.mark.parametrize("axis", [0, 1])
def test_one_pass_is_as_accurate_as_two(axis):
    def fn(x):
        mean = x.mean(axis, keepdims=True)
        return mean, x.std(axis, keepdims=True)

    x = np.ascontiguousarray(np.moveaxis(hard_on_a_variance(100_003), 1, axis))
    options = {"force": "running-variance", "schedule": {1: {"block": 32}}, "threads": 1}
    mean, got = et.optimize(fn(et.tensor("x", x.shape)), **options)(x=x)
    ulp = np.spacing(abs(mean))
    assert (abs(mean - fn(x.astype(float))[0]) <= 4 * ulp + 1e-6 * got).all()
    # Two passes with no error but the mean's. Of equal elements, that is all that there is.
    want = np.sqrt(((x.astype(float) - mean) ** 2).mean(axis, keepdims=True))
    assert (abs(got - want) <= 3e-7 * want + ulp / 100 * (want < 4 * ulp)).all()
    assert not got.ravel()[[9, 10]].any()


def test_a_layer_norm_of_long_rows_reads_them_twice():
    def fn(x):
        centred = x - x.mean(-1, keepdims=True)
        return centred / np.sqrt((centred**2).mean(-1, keepdims=True) + 1e-5)

    kernels = et.optimize(fn(et.tensor("x", (2, 30_000_000))), "x86-64-v3").kernels
    assert any("running-variance" in kernel.rules for kernel in kernels)


def test_squares_about_anything_but_the_mean_take_two_passes():
    x, y = et.tensor("x", (30_000_000,)), et.tensor("y", ("n",))
    for expr in ((x - x.sum() / 3) ** 2).sum(), ((y - y.sum() / 512) ** 2).sum():
        assert "running-variance" not in et.optimize(expr, "x86-64-v3").explain()


@pytest.mark.parametrize("how", ["split", "gpu-split"])
@pytest.mark.usefixtures("gpu")
def test_a_state_of_four_terms(rules, how):
    def fn(x):
        return ((x - x.mean(-1, keepdims=True)) ** 3).sum(-1)

    x = floats(3, 400) ** 2 + np.linspace(0, 3, 400, dtype="float32")
    for got in in_one_pass(fn, (x,), "cubes", how, rules=rules(PROJECTED + CUBES)):
        np.testing.assert_allclose(got, fn(x.astype(float)), rtol=1e-5)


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
        assert rule in et.optimize(expr, "x86-64-v3").kernels[0].rules


def test_named_sizes():
    def fn(x):
        return x.var(), x.argmax()

    program = et.optimize(fn(et.tensor("x", ("n",))), threads=2)
    used = {rule for kernel in program.kernels for rule in kernel.rules}
    assert {"running-variance", "running-position-or-nan"} <= used
    for n in (4097, 70_001):
        x = floats(n) + 10
        for got, want in zip(program({"x": x}), fn(x), strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-4)


def test_the_squares_of_no_elements_sum_to_zero():
    x = et.tensor("x", ("n", 5))
    expr = ((x - x.mean(0)) ** 2).sum(0)
    program = et.optimize(expr, force=["running-variance", "split-stream"], threads=2)
    np.testing.assert_array_equal(program(x=floats(0, 5)), np.zeros(5))
    x = floats(100, 5)
    np.testing.assert_allclose(program(x=x), 100 * x.var(0), rtol=1e-5)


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


def test_a_reducer_is_checked_with_its_own_stand_in():
    verdicts = check([("mine.egg", PROJECTED + CUBES.replace("m2 3", "m2 2"))])
    assert [(v.outcome, "merged" in v.lines[0]) for v in verdicts] == [("false", True)] * 2


@pytest.mark.parametrize(
    "text",
    [BASE_TWO.replace("s (Exp2", "s (Exp"), GAPS.replace("seen", "count")],
    ids=["base", "count"],
)
def test_a_false_move_is_refuted(text):
    (verdict,) = check([("mine.egg", text)])
    assert verdict.outcome == "false"
    assert re.match(r"x = \[.*\] and then \[.*\]: .* gives .* merged", verdict.lines[0])


def ties(x):
    return (x == x.max(-1, keepdims=True)).sum(-1)


def base_two(x):
    return np.exp2(below(x)).sum(-1)


# The sum of the deviations is not tallied, but taken from the leader.
ROUGH_VARIANCE = """
(reducer :state ((s (Sum set x)) (q (Sum set (Multiply d d))))
  :when ((= d (Subtract x (Divide s n)))) :stand-in Projected
  :move (Add q (Multiply (Divide (Subtract old new) n)
                         (Subtract (Add s s) (Multiply seen (Divide (Add old new) n)))))
  :name "rough" :ruleset reorder)"""

FALSE_IN_THEIR_CLASS = {
    "nan": (TIES.replace("(Equal old new) n 0", "(Less old new) 0 n"), ties, "ties", "nan"),
    "infinity": (
        TIES.replace("(Equal old new)", "(Equal (Subtract old new) 0)"),
        ties,
        "ties",
        "inf",
    ),
    "masked": (BASE_TWO.replace(":stand-in RunningMax", ""), base_two, "base-two", "merged nan"),
    "rounding": (BASE_TWO.replace("reorder", "exact"), base_two, "base-two", "every bit"),
    "offset": (PROJECTED + ROUGH_VARIANCE, lambda x: x.var(-1), "rough", ""),
}


@pytest.mark.parametrize("name", FALSE_IN_THEIR_CLASS)
def test_a_reducer_is_tested_by_class_where_it_is_used(rules, name):
    text, fn, rule, sign = FALSE_IN_THEIR_CLASS[name]
    expr, math = fn(et.tensor("x", (3, 400))), "exact" if "exact" in text else "reorder"
    options = {"rules": rules(text), "force": rule, "disable": ["running-variance"]}
    with pytest.raises(et.Error, match=f'(?s)mine.egg:.*"{rule}" is false.*{sign}.*test_reducers'):
        et.optimize(expr, math=math, **options)
    # Each holds over the finite reals.
    allowing = {"trust_rules": True} if name == "nan" else {"math": "fast"}
    options["disable"] += ["multiply-by-reciprocal"]
    assert rule in et.optimize(expr, **allowing, **options).kernels[0].rules


@pytest.mark.parametrize("math", ["reorder", "fast"])
def test_a_reducer_is_tried_beyond_its_own_numbers(rules, math):
    text = f"""(reducer :state ((m (Max set x)) (s (Sum set (Maximum (Subtract x m) -5000))))
        :move (Add s (Multiply seen (Subtract old new))) :name "clip" :ruleset {math})"""
    expr = np.maximum(below(et.tensor("x", (3, 400))), -5000).sum(-1)
    with pytest.raises(et.Error, match='"clip" is false') as error:
        et.optimize(expr, rules=rules(text), force="clip", math=math)
    assert "only fast" not in str(error.value)


def test_a_fast_reducer_may_lose_range(rules):
    text = BASE_TWO.replace("(Exp2 (Subtract old new))", "(Divide (Exp2 old) (Exp2 new))")
    assert text != BASE_TWO
    options = {"rules": rules(text.replace("reorder", "fast")), "force": "base-two", "math": "fast"}
    assert "base-two" in et.optimize(base_two(et.tensor("x", (3, 400))), **options).kernels[0].rules


def test_the_checker_tries_an_exact_reducer_on_a_nan():
    (verdict,) = check([("mine.egg", FALSE_IN_THEIR_CLASS["nan"][0])])
    assert verdict.outcome == "false" and "nan" in verdict.lines[0]


def test_a_false_addition_to_a_family_is_refused(rules):
    text = NEGATED.replace("Negative", "Sqrt")
    expr = np.sqrt(np.exp(below(et.tensor("x", (3, 400))))).sum(-1)
    with pytest.raises(et.Error, match='"shift-negated" is false'):
        et.optimize(expr, rules=rules(text), force="rescale-sum")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("(m1 (Sum set d)", "(m1 (Max set d)", "must be reduced as m3 is"),
        ("(m1 (Sum set d)", "(m1 (Sum set (Add d x))", "in one tensor"),
        ("(m1 (Sum set d)", "(m1 (Sum set centre)", "its tally is of"),
        ("(Add m1 (Multiply seen", "(Add m2 (Multiply seen", "m2 is unbound"),
        ("(m1 (Sum", "(x (Sum", "needs another name"),
        (":stand-in", ":finish (Add m3 m1) :stand-in", "m1 is unbound"),
    ],
)
def test_a_mistake_in_a_tally(rules, old, new, message):
    x = et.tensor("x", (400,))
    with pytest.raises(et.Error, match=f'rule "cubes".*{message}'):
        et.optimize(((x - x.mean()) ** 3).sum(), rules=rules(PROJECTED + CUBES.replace(old, new)))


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
