"""Blocks and tiles that a mask or a symmetry makes needless are skipped, and no result changes."""

import numpy as np
import pytest

import eggtile as et
from eggtile.compilation import compiler_for
from eggtile.frontends import trace_expression
from eggtile.options import Options
from eggtile.variants import ranges
from tests.backends.cuda.schedules import favouring, odd_gpu
from tests.masks import USES, random_masked, random_symmetric, softmax
from tests.programs import run
from tests.runtime.cuda.conftest import gpu  # noqa: F401
from tests.schedules import compiled, interpreted, odd_options, plan_for, program_of

CUTS = {"skip-masked-blocks", "fill-masked-tiles"}
MIRRORS = {"symmetric-rows", "symmetric-columns", "symmetric-function"}
V3 = et.Target("x86-64-v3")


def check(fn, args, seed, on_gpu=False):
    """Under a random schedule. It returns the rules that were used."""
    options, plans = odd_options(seed, "reorder"), []
    if on_gpu:
        options = odd_gpu(seed) if seed % 2 else Options(favouring(("mma", "wgmma")[seed // 2 % 2]))
    options.force = (*CUTS, *MIRRORS)

    def execute(traced, inputs, back_end):
        plans[:] = plans or [plan_for(traced, options, seed if seed % 3 else None)]
        return back_end(plans[0], traced, options, inputs)

    with np.errstate(all="ignore"):
        want = fn(*args)
    for back_end in interpreted, compiled:
        got = run(fn, args, lambda *a, b=back_end: execute(*a, b))
        for g, w in zip(*(x if isinstance(x, tuple) else (x,) for x in (got, want)), strict=True):
            np.testing.assert_allclose(g, w, rtol=1e-5, atol=1e-5, strict=True)
    return {rule for launch in plans[0].launches for rule in launch.kernel.rules}


def test_random_masks():
    used = [check(*random_masked(seed), seed) for seed in range(6)]
    assert sum(bool(rules & CUTS) for rules in used) >= 3


def test_random_symmetric_products():
    used = [check(*random_symmetric(seed), seed) for seed in range(4)]
    assert sum(bool(rules & MIRRORS) for rules in used) >= 2


@pytest.mark.usefixtures("gpu")
@pytest.mark.parametrize("instruction", ["mma", "wgmma"])
def test_a_gpu_fetches_ahead_from_the_first_block_that_it_keeps(instruction):
    i, j = np.ogrid[:192, :320]
    band = (abs(j - i - 100) < 30).astype("float16")
    b = np.random.default_rng(0).integers(-2, 3, (320, 64)).astype("float16")
    program = et.optimize(
        band @ et.tensor("b", b.shape, b.dtype),
        favouring(instruction),
        schedule={1: {"tile": (64, 64), "block": 64}},
    )
    assert "skip-masked-blocks" in program.kernels[0].rules and "copied ahead" in program.explain()
    np.testing.assert_array_equal(np.asarray(program(b=b)), band @ b)


@pytest.mark.usefixtures("gpu")
def test_a_gpu_mirrors_tiles():
    a = np.random.default_rng(0).integers(-1, 2, (100, 40)).astype("float32")
    x = et.tensor("a", a.shape)
    program = et.optimize(x @ x.T, "cuda-sm80", force="symmetric-rows")
    np.testing.assert_array_equal(np.asarray(program(a=a)), a @ a.T)


def seconds(expression, **options):
    return sum(
        k.predicted_seconds for k in et.optimize(expression, V3, threads=1, **options).kernels
    )


def test_the_price_follows_the_support():
    q, k, v = (et.tensor(name, (4096, 64)) for name in "qkv")
    causal = np.tri(4096, dtype=bool)
    whole = seconds(softmax(q @ k.T) @ v)
    assert seconds(USES["where"](causal, q @ k.T, v)) < 0.6 * whole
    assert (
        seconds(USES["added"](causal & ~np.tri(4096, k=-256, dtype=bool), q @ k.T, v)) < whole / 9
    )


def test_triangles_cost_about_half():
    a, b = (et.tensor(name, (4096, 4096)) for name in "ab")
    whole = seconds(a @ b)
    assert max(map(seconds, [np.tril(a) @ b, np.triu(a @ b), a.T @ a / 7])) < 0.62 * whole


def test_named_lengths_skip_too():
    def causal(q, k, v):
        i, j = (np.arange(x.shape[0], like=x) for x in (q, k))
        return USES["where"](j <= i[:, None] + (k.shape[0] - q.shape[0]), q @ k.T, v)

    shapes = {"q": ("n", 8), "k": ("m", 8), "v": ("m", 8)}
    expression = causal(*(et.tensor(name, shape) for name, shape in shapes.items()))
    traced, options = trace_expression(expression), Options()
    plan = plan_for(traced, options, sizes=ranges(traced, 1)[-1].assumptions)
    assert "skip-masked-blocks" in plan.launches[-1].kernel.rules
    program = program_of(compiler_for(options).emit(plan, traced.graph), traced)
    for n, m in (1, 1), (300, 300), (70, 1000), (500, 200), (0, 5):
        data = np.random.default_rng(n).standard_normal((3, max(n, m), 8), "float32")
        q, k, v = data[0, :n], data[1, :m], data[2, :m]
        with np.errstate(invalid="ignore"):  # the first rows of 500 see no key
            np.testing.assert_allclose(program(q=q, k=k, v=v), causal(q, k, v), atol=1e-5)


FINITE = {
    "selected": lambda keep, s: np.where(keep, s / 4 - np.arange(256, dtype="float32"), -1e9),
    "added": lambda keep, s: (s * keep - (1 - keep.astype("float32")) * 1e5) * 0.5,
}


@pytest.mark.parametrize("form", FINITE)
def test_a_finite_mask_is_skipped_unless_the_scores_are_as_large(form):
    def attention(q, k, v):
        return softmax(FINITE[form](np.tri(256, dtype=bool), q @ k.T)) @ v

    q, k, v = np.random.default_rng(0).integers(-2, 3, (3, 256, 16)).astype("float32")
    program = et.optimize(attention(*(et.tensor(name, q.shape) for name in "qkv")), threads=1)
    assert any("skip-masked-blocks" in kernel.rules for kernel in program.kernels)
    for scale in 1, 2**31:
        got = program(q=q * scale, k=k, v=v)
        np.testing.assert_allclose(got, attention(q * scale, k, v), atol=1e-5)


def test_a_row_that_a_finite_mask_hides_whole_weighs_all_alike():
    def attention(q, v):
        return softmax(FINITE["selected"](np.tri(256, k=-1, dtype=bool), q @ q.T)) @ v

    q, v = np.random.default_rng(0).standard_normal((2, 256, 8), "float32")
    np.testing.assert_allclose(et.jit(attention)(q, v), attention(q, v), atol=1e-5)


def test_a_list_of_indices_is_a_mask_too():
    def hidden(x):
        x = x * 2
        x[:, *np.triu_indices(300, 1)] = 0
        return x.sum(-1)

    x = np.random.default_rng(0).integers(-9, 9, (2, 300, 300)).astype("float32")
    program = et.jit(hidden, force="skip-masked-blocks").program(x)
    np.testing.assert_array_equal(program(x=x), hidden(x))


def test_a_nan_is_lost_only_behind_a_zero_of_structure():
    a, b = np.ones((2, 512, 512), "float32")
    b[-1] = np.nan
    assert np.isnan(et.jit(lambda a, b: np.tril(a) @ b, math="exact")(a, b)).all()
    assert np.isnan(et.jit(lambda a, b: (0 * a) @ b)(a, b)).all()
    assert np.isnan(et.jit(lambda a, b: np.tril(a) @ b)(a, b)[-1]).all()


def test_the_cache_tells_masks_apart():
    x = np.ones((512, 512), "float32")
    for mask in np.tri(512, dtype="float32"), np.tri(512, dtype="float32").T, x.cumsum(0):
        program = et.optimize(mask @ et.tensor("x", x.shape))
        np.testing.assert_array_equal(program(x=x), mask @ x)
