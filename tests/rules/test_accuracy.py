"""By default a program is as accurate as it is written, finite where that is, and still quick."""

import pickle
from functools import reduce
from operator import itemgetter

import numpy as np
import pytest

import eggtile as et
from eggtile.extract.algebra import choose_graph
from eggtile.frontends import trace_expression
from eggtile.ir.interpret import evaluate
from eggtile.options import Options
from eggtile.saturate.algebra import saturate_algebra
from eggtile.saturate.rulebook import rulebook
from tests.schedules import estimates_for

rng = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def seeded():
    """A guard may fail by chance, so a test's data must not depend on the tests before it."""
    rng.bit_generator.state = np.random.PCG64(0).state


def normal(*shape, scale=1.0):
    return (rng.standard_normal(shape) * scale).astype("float32")


def traced(fn, arrays, dtype=None):
    return fn(*(et.tensor(f"x{n}", x.shape, dtype or x.dtype) for n, x in enumerate(arrays)))


def named(arrays):
    return {f"x{n}": x for n, x in enumerate(arrays)}


def assert_accurate(got, fn, arrays, factor=8):
    """Beside float64, about as near as NumPy is, or as its last bit would be."""
    with np.errstate(all="ignore"):
        truth, theirs = fn(*(x.astype("float64") for x in arrays)), fn(*arrays)
    assert np.isfinite(theirs).all()
    allowed = np.abs(theirs - truth).max() + np.abs(truth).max() * np.finfo(theirs.dtype).eps
    assert got.dtype == theirs.dtype
    assert np.abs(got - truth).max() <= factor * allowed


def checked(fn, *arrays, **options):
    program = et.optimize(traced(fn, arrays), **options)
    assert_accurate(program(named(arrays)), fn, arrays)
    return program


def rewrites(program):
    return {name for name, rule in program.stats["rules"].items() if rule["uses"]}


def is_guarded(program):
    return "guarded" in program.explain()


def has_fallen_back(program):
    return "unguarded" in vars(program._compilation)


def chosen(expr, math="reorder", target="x86-64-v3", force=()):
    graph, options = trace_expression(expr).graph, Options(target, math=math)
    forms, _ = saturate_algebra(graph, rulebook((), (), math), options)
    return choose_graph(forms, estimates_for(options.target), force, guards=True)


def products(graph):
    return {t.shape for t in graph.tensors if t.name == "matmul"}


# ---- Cancellation


def dependent_columns(noise):
    """Data whose last column is the sum of two others, and weights that find as much."""
    x, w = normal(2000, 6), np.zeros((6, 48), "float32")
    x[:, 5] = x[:, 2] + x[:, 3] + normal(2000, scale=noise)
    w[[2, 3, 5]] = np.outer([1, 1, -1], 1 + rng.random(48))
    return x, w


def column_norms(x, w):
    z = x @ w
    return np.sqrt(np.diag(z.T @ z))


@pytest.mark.sampled(1)
@pytest.mark.parametrize("noise", [1e-4, 0])
def test_the_norms_of_a_product_that_cancels(noise):
    checked(column_norms, *dependent_columns(noise))


def test_two_products_that_cancel_do_not_meet_in_the_middle():
    x, w = dependent_columns(1e-4)
    checked(lambda x, w, y, v: (x @ w).T @ (y @ v), x, w, x.copy(), w.copy())


def test_a_covariance_by_a_centring_matrix():
    def covariance(x):
        n = len(x)
        centred = (np.eye(n, dtype=x.dtype) - np.full((n, n), 1 / n, x.dtype)) @ x
        return centred.T @ centred / n

    checked(covariance, normal(256, 6) + 3000)


x, w, y, v = (et.tensor(n, s) for n, s in zip("xwyv", [(2000, 6), (6, 48)] * 2, strict=True))
a, b, c = (et.tensor(name, (300, 300)) for name in "abc")
p, q = et.tensor("p", (300, 2)), et.tensor("q", (2, 300))


def test_only_fast_starts_a_chain_in_its_middle():
    expr = (x @ w).T @ (y @ v)
    assert (6, 6) in products(chosen(expr, "fast")[0])
    assert (6, 6) not in products(chosen(expr)[0])


def test_a_product_that_is_at_hand_is_not_borrowed_for_the_middle():
    expr = x.T @ y, w.T @ x.T @ y @ v

    def readers(math):
        graph, _ = chosen(expr, math)
        return [t for t in graph.tensors if graph.outputs[0] in t.args and t.name == "matmul"]

    assert readers("fast")
    assert not readers("reorder")


def test_a_product_that_was_written_in_the_middle_stays():
    graph, _ = chosen(w.T @ (x.T @ y) @ v)
    assert (6, 6) in products(graph)


def test_integers_are_regrouped_freely_and_need_no_guard():
    i, j, k, m = (t.astype("int32") for t in (x, w, y, v))
    graph, _ = chosen((i @ j).T @ (k @ m))
    assert (6, 6) in products(graph)
    assert len(graph.outputs) == 1


def test_a_difference_is_opened_on_one_side_only():
    expr, both = (a - p @ q) @ (b - p @ q), ["distribute-left", "distribute-right"]
    assert set(both) <= set(chosen(expr, "fast", force=both)[1])
    assert len(set(both) & set(chosen(expr, force=both)[1])) == 1


def test_explain_says_when_only_fast_would_regroup():
    text = et.optimize((x @ w).T @ (x @ w)).explain("chain-left")
    assert "accuracy" in text
    assert 'math="fast"' in text


# ---- Range


def test_float16_products_keep_their_range():
    x, v = (rng.random((3000, 16)) * 50).astype("float16"), normal(16, 64, scale=1e-4)
    v = v.astype("float16")
    assert "chain-left-widened" in rewrites(checked(lambda x, v: x.T @ (x @ v), x, v))
    checked(lambda x, v: (x @ v).sum(0), x, v)


@pytest.mark.sampled(1)
@pytest.mark.parametrize("unit", [3e29, 1e-24])
def test_a_change_of_units(unit):
    m, r = normal(128, 512, scale=unit), normal(512, 3, scale=unit)
    checked(lambda m, r: (m / unit) @ (r / unit), m, r)
    checked(lambda m, r: (m * (1 / unit)) @ (r * (1 / unit)), m, r)
    given = np.array(unit, "float32")
    checked(lambda m, r, s: (m / s) @ (r / s), m, r, given)


@pytest.mark.parametrize("kind", ["input", "constant", "scalar"])
def test_a_scale_of_zero(kind):
    x, w, spread = normal(128, 64), normal(64, 64), np.full(64, 1.5, "float32")
    spread[0] = 0
    inputs = {"x": x, **{"input": {"s": spread}}.get(kind, {})}
    spread = 0.0 if kind == "scalar" else spread
    s = et.tensor("s", (64,)) if kind == "input" else spread
    program = et.optimize(np.clip(et.tensor("x", x.shape) @ w / s, -5, 5))
    with np.errstate(divide="ignore"):
        np.testing.assert_allclose(program(inputs), np.clip(x @ w / spread, -5, 5), atol=1e-4)


def test_the_cache_serves_a_fold_only_to_constants_that_suit_it():
    x, w = normal(128, 64, scale=1e20), normal(64, 64, scale=1e-25)
    for scale, folded in [(2, True), (1e-20, False), (3, True)]:
        s = np.full(64, scale, "float32")
        program = checked(lambda x, s=s: x @ w * s, x)
        assert ("scale-right-operand" in rewrites(program)) == folded
        assert not is_guarded(program)
        assert_accurate(pickle.loads(pickle.dumps(program))(x0=x), lambda x, s=s: x @ w * s, [x])


def chain(a, b, c):
    return a @ b @ c


def thin(sa=1.0, sb=1.0, sc=1.0, rows=200):
    return normal(rows, 200, scale=sa), normal(200, 200, scale=sb), normal(200, 2, scale=sc)


OUT_OF_RANGE = [(1e-25, 1e20, 1e20), (1e25, 1e-23, 1e-23)]  # b @ c overflows, and underflows


@pytest.mark.parametrize("scales", OUT_OF_RANGE)
def test_a_chain_falls_back_only_when_it_must(scales):
    program = checked(chain, *(usual := thin()))
    assert "chain-right" in rewrites(program)
    assert is_guarded(program)
    first = program(named(usual))
    sparse = thin()
    sparse[1][:20], sparse[2][:, 0] = 0, 0
    for arrays in (sparse, thin(1e9, 1e9, 1e9), thin(1e-9, 1e-9, 1e-9)):
        assert_accurate(program(named(arrays)), chain, arrays)
    assert not has_fallen_back(program)
    assert_accurate(program(named(arrays := thin(*scales))), chain, arrays)
    assert has_fallen_back(program)
    np.testing.assert_array_equal(program(named(usual)), first)


def test_terms_that_overflow_and_cancel():
    a, b, c = thin()
    a[:, :100], a[:, 100:], b[:], c[:] = 2.0**70, -(2.0**70), 1, 2.0**60
    assert not et.optimize(traced(chain, [a, b, c]))(named([a, b, c])).any()


@pytest.mark.parametrize("scales", OUT_OF_RANGE)
def test_every_way_to_call_falls_back(scales, tmp_path):
    arrays = thin(*scales)
    program = et.optimize(traced(chain, arrays))
    program.save(tmp_path / "chain.eggtile")
    loaded = et.load(tmp_path / "chain.eggtile"), pickle.loads(pickle.dumps(program))
    assert all(map(is_guarded, loaded))
    jitted, overwritten = et.jit(chain), arrays[2].copy()
    for got in (
        *(each(named(arrays)) for each in loaded),
        program(named([np.asfortranarray(x) for x in arrays])),
        program.into(np.empty((200, 2), "float32"), named(arrays)),
        program.into(overwritten, named([*arrays[:2], overwritten])),
        jitted(*arrays),
        jitted(*arrays),
    ):
        assert_accurate(got, chain, arrays)


def test_named_dimensions_fall_back():
    a, b, c = et.tensor("x0", ("n", 200)), et.tensor("x1", (200, 200)), et.tensor("x2", (200, 2))
    program = et.optimize(a @ b @ c, disable="tiling")
    assert is_guarded(program)
    for rows in (5, 3000):
        for scales in [(), *OUT_OF_RANGE]:
            arrays = thin(*scales, rows=rows)
            assert_accurate(program(named(arrays)), chain, arrays)
            out = program.into(np.empty((rows, 2), "float32"), named(arrays))
            assert_accurate(out, chain, arrays)


def test_an_index_is_judged_by_the_program_as_written():
    def pick(a, b, c, table):
        return table[(a @ b @ c).astype("int64")]

    (a, b, c), table = thin(0, 1e20, 1e20), np.arange(3.0)
    program = et.optimize(traced(pick, [a, b, c, table]))
    assert is_guarded(program)
    assert not program(named([a, b, c, table])).any()
    with pytest.raises(IndexError):
        program(named([*map(np.ones_like, (a, b, c)), table]))


@pytest.mark.parametrize(("side", "rules"), [(256, []), (4096, ["chain-right"])])
def test_a_gpu_waits_for_a_guard_only_where_that_pays(side, rules):
    a, b, c = (et.tensor(n, (side, k)) for n, k in zip("abc", (side, side, 2), strict=True))
    assert chosen(a @ b @ c, target="cuda-sm90")[1] == rules


def test_a_guarded_program_is_tuned():
    program = checked(chain, *thin(), tune=0.5)
    assert is_guarded(program)
    assert_accurate(program(named(arrays := thin(*OUT_OF_RANGE[0]))), chain, arrays)


# ---- What stays quick


def attend(q, k, v):
    s = q @ k.T / 8
    e = np.exp(s - s.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True) @ v


@pytest.mark.parametrize("target", ["x86-64-v3", "cuda-sm90"])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_softmax_is_divided_after_its_product_with_no_guard(dtype, target):
    graph, rules = chosen(attend(*(et.tensor(n, (2048, 64), dtype) for n in "qkv")), target=target)
    assert {"scale-rows-after-matmul", "divide-after-narrow-matmul"} & set(rules)
    assert len(graph.outputs) == 1


@pytest.mark.parametrize("scale", [1e-28, 1e28])
def test_a_streamed_softmax_of_values_of_any_size(scale):
    program = checked(attend, normal(64, 16), normal(3000, 16), normal(3000, 8, scale=scale))
    assert "scale-rows-after-matmul" in rewrites(program)


def linear_attention(q, k, v):
    scores = np.exp(q) @ np.exp(k).T
    return scores / scores.sum(1, keepdims=True) @ v


W, A, B, S = normal(64, 64), normal(64, 2), normal(2, 64), normal(64)
QUICK = {
    "linear": (linear_attention, [(900, 8)] * 3, "chain-right"),
    "thin": (lambda *m: reduce(np.matmul, m), [(90, 90)] * 4 + [(90,)], "chain-right"),
    "low-rank": (
        lambda x, w, a, b: x @ (w + a @ b),
        [(4, 256), (256, 256), (256, 4), (4, 256)],
        "distribute-right",
    ),
    "adapter": (lambda x: x @ W + x @ A @ B, [(500, 64)], "factor-left"),
    "normalised": (lambda x: np.maximum(x @ W * S + S, 0), [(500, 64)], "scale-right-operand"),
    "root-mean-square": (
        lambda x: x / np.sqrt((x * x).mean(1, keepdims=True) + 1e-5) @ A,
        [(500, 64)],
        "scale-rows-after-matmul",
    ),
    "rows": (
        lambda x, s, w: (x / s) @ w,
        [(500, 500), (500, 1), (500, 2)],
        "scale-rows-after-matmul",
    ),
}


@pytest.mark.parametrize("name", QUICK)
def test_ordinary_data_takes_the_quick_form(name):
    fn, shapes, rule = QUICK[name]
    program = checked(fn, *(normal(*shape) for shape in shapes))
    assert rule in rewrites(program)
    assert not has_fallen_back(program)
    assert is_guarded(program) == (name in ("linear", "thin", "low-rank", "rows"))


# ---- Random programs

REORDER = [rule.name for rule in rulebook([], [], "reorder").algebra if rule.ruleset == "reorder"]


def random_program(random):
    """A function of products, sums and scales, and the shapes of its arguments."""
    shapes = []

    def leaf(*shape):
        shapes.append(shape)
        return itemgetter(len(shapes) - 1)

    def term(m, n, depth):
        kind = random.choice(list("mmmmmtsd--")) if depth else "leaf"
        if kind == "leaf":
            return leaf(m, n)
        k = int(random.choice([2, 6, 24]))
        if kind == "m":
            left, right = random.permutation([depth - 1, random.integers(depth)])
            f, g = term(m, k, left), term(k, n, right)
            return lambda xs: f(xs) @ g(xs)
        if kind == "t":
            f = term(n, m, depth)
            return lambda xs: f(xs).T
        f = term(m, n, depth - 1)
        if kind in "sd":
            number = float(10 ** random.uniform(-9, 9))
            shape = [(m, 1), (1, n), ()][random.integers(3)]
            g = leaf(*shape) if shape else lambda xs: number
            return lambda xs: f(xs) * g(xs) if kind == "s" else f(xs) / g(xs)
        g, h = leaf(m, k), leaf(k, n)
        return lambda xs: f(xs) - g(xs) @ h(xs)

    f, axis = term(*random.choice([2, 6, 24], 2).tolist(), 3), int(random.integers(5))
    return lambda *xs: f(xs).sum(axis) if axis < 2 else f(xs), shapes


def awkward(random, shape, spread):
    x, axis = random.standard_normal(shape), int(random.integers(2))
    mean = x.mean(axis, keepdims=True)
    x = [x, x + 1000, mean + x / 1000, x - mean * (shape[axis] > 1)][random.integers(4)]
    return (x * 10 ** random.uniform(-spread, spread)).astype("float32")


@pytest.mark.sampled(8)
@pytest.mark.parametrize("seed", range(24))
def test_a_random_program_on_awkward_data(seed):
    random = np.random.default_rng(seed)
    fn, shapes = random_program(random)
    blanks = [np.empty(shape, "float32") for shape in shapes]
    graph, _ = chosen(traced(fn, blanks), force=random.choice(REORDER, 12).tolist())
    wide = trace_expression(traced(fn, blanks, "float64")).graph
    compared = 0
    for spread in [0, 0, 0, 3] * 5 + [12, 20, 28] * 40:
        arrays = [awkward(random, shape, spread) for shape in shapes]
        doubles = [x.astype("float64") for x in arrays]
        sizes = np.abs(np.concatenate(evaluate(wide.tensors, named(doubles)), None))
        got, *violations = evaluate(graph.outputs, named(arrays))
        if sizes.max() > 2.0**100 or sizes[sizes > 0].min() < 2.0**-100 or any(violations):
            continue
        # NumPy may be right by luck, so its error is also taken as that of the inputs' last bits.
        truth = fn(*doubles)
        shaken = (fn(*(x * random.normal(1, 6e-8, x.shape) for x in doubles)) for _ in range(6))
        allowed = np.max([np.abs(other - truth) for other in (fn(*arrays), *shaken)], 0)
        assert (np.abs(got - truth) <= 40 * allowed).all()
        compared += 1
    assert compared


def test_a_slice_that_is_moved_into_a_chain_does_not_end_it():
    """Else b @ c, which is in the middle of the chain, would seem to be at the end of one."""
    a, b = et.tensor("a", (200, 200)), et.tensor("b", (200, 200))
    c, z = et.tensor("c", (200, 4)), et.tensor("z", (4, 900))
    start = a @ b @ c
    program = et.optimize((start, (start @ z)[:8]))
    assert "chain-right" not in rewrites(program)
