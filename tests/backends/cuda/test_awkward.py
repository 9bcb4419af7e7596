"""Programs whose shapes, values or steps invite a wrong layout, copy or shortcut."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import eggtile as et
from eggtile.options import Options
from tests.backends.cuda.schedules import executor, favouring
from tests.backends.cuda.test_programs import integers, run
from tests.programs import run as run_with


def turned(x):
    return x.swapaxes(-1, -2)


def small(y):
    return np.clip(y, -1, 1).astype(bfloat16)


# Rows, columns and depth are all as long, so only their roles tell them apart.
SQUARE = {
    "a matrix by its own transpose": lambda a, b: turned(a) @ a,
    "a product beside its transpose": lambda a, b: (y := a @ b) + turned(y),
    "siblings that lie differently": lambda a, b: a @ b - turned(b @ a),
    "a chain of three": lambda a, b: small(small(a @ b) @ a) @ b,
    "a product by itself": lambda a, b: (y := small(a @ b)) @ turned(y),
    "a row's maximum along the columns": lambda a, b: (y := a @ b) - y.max(-1)[..., None, :],
}


@pytest.mark.sampled(3)
@pytest.mark.parametrize(("seed", "name"), list(enumerate(SQUARE)))
def test_square_tiles(gpu, seed, name):
    args = [integers(2, 64, 64, dtype=bfloat16) for _ in "ab"]
    options = Options(favouring(("wgmma", "mma", "fma")[seed % 3]))
    got = run_with(SQUARE[name], args, executor(options, seed))
    np.testing.assert_array_equal(got, SQUARE[name](*args))


@pytest.mark.parametrize(("depth", "step"), [(80, 64), (192, 128), (192, 24)])
def test_a_box_holds_nothing_of_the_next_block_or_matrix(gpu, tmp_path, depth, step):
    rules = tmp_path / "sizes.egg"
    rules.write_text(
        f'(rule ((on-gpu)) ((step-size 1) (step-size {step})) :name "sizes" :ruleset tiling)'
    )
    a, b = (integers(2, depth, 64, dtype="float16") for _ in "ab")
    a[1, 0, 0] = np.nan
    options = {"target": favouring("wgmma"), "rules": [rules], "disable": "gpu-sizes"}
    run(lambda a, b: turned(a) @ b, a, b, **options)


def test_warpgroups_take_a_transposed_left_factor(gpu):
    a, b = integers(328, 152, dtype=bfloat16), integers(328, 200, dtype=bfloat16)
    explained = run(lambda a, b: (a.T @ b).astype(bfloat16), a, b, target=favouring("wgmma"))
    assert "(wgmma)" in explained
    assert explained.count("by TMA") == 2


def test_quotients_that_share_a_divisor_are_correctly_rounded(gpu):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((256, 512), "float32")
    x[::2] *= np.exp2(rng.integers(-149, 125, (128, 1))).astype("float32")
    x[1::4, ::5] = 0.0
    x[3::4, ::5] = -0.0
    x[5::16, 3], x[7::16, 9] = np.inf, np.nan
    d = np.abs(rng.standard_normal((256, 1), "float32"))
    d[::3] *= np.exp2(rng.integers(-149, 125, (86, 1))).astype("float32")
    d[:6, 0] = 0, -3, np.inf, -0.5, np.nan, 2 - 2**-23
    divide = et.jit(np.divide, target="cuda" if gpu else "cuda-sm90", math="exact")
    assert "divide_all<" in divide.program(x, d).source()
    with np.errstate(all="ignore"):
        got, want = divide(x, d), x / d
    np.testing.assert_array_equal(got, want)
    assert (np.signbit(got) == np.signbit(want))[~np.isnan(want)].all()
