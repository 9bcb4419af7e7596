"""Rules and schedules that the user forces."""

import numpy as np
import pytest

import eggtile as et

rng = np.random.default_rng(0)
ARGS = [rng.integers(-2, 3, s).astype("float32") for s in ((70, 300), (300, 40), (40, 4))]


def chain(a, b, c):
    return np.abs(a @ b) @ c + 1, (a @ b[:, :4]).sum()


def compiled(fn, args, **options):
    jitted = et.jit(fn, **{"threads": 2} | options)
    np.testing.assert_equal(jitted(*args), fn(*args))
    return jitted.program(*args)


@pytest.mark.sampled(6)
@pytest.mark.parametrize(
    "rule",
    [
        *("stream-matmul", "stream-reduce", "product-epilogue", "stage", "tile-evenly"),
        *("share-grid", "split-stream", "vectorize-grid", "pack", "read-in-place", "block-row"),
        "sum-all-before-matmul",
    ],
)
def test_a_forced_rule_is_used_and_keeps_the_answer(rule):
    assert rule in compiled(chain, ARGS, force=rule).explain()


@pytest.mark.sampled(2)
@pytest.mark.parametrize("rule", ["thread-tiles", "split-among-blocks", "warp-mma", "stage-shared"])
def test_the_same_for_a_gpu(rule):
    a, b = et.tensor("a", (512, 4096), "float16"), et.tensor("b", (4096, 8192), "float16")
    assert rule not in et.optimize(a @ b, "cuda-sm90").kernels[0].rules
    assert rule in et.optimize(a @ b, "cuda-sm90", force=rule).kernels[0].rules


def test_a_forced_rewrite_may_cost_more():
    def product(a, b, c):
        return a @ (b @ c)

    times = [
        sum(k.predicted_seconds for k in compiled(product, ARGS, force=force).kernels)
        for force in ((), "chain-left")
    ]
    assert times[1] > times[0]


def test_a_rule_that_does_not_apply_is_an_error():
    with pytest.raises(et.Error, match='"chain-left" offers nothing'):
        et.optimize(np.exp(et.tensor("x", (8,))), force="chain-left")


def test_a_tile_and_a_block_can_be_given():
    program = compiled(np.matmul, ARGS[:2], schedule={1: {"tile": (13, 24), "block": 70}})
    assert "tiles of 13 x 24, 1 pass over 300 in blocks of 70" in program.kernels[0].schedule


def test_the_runner_up_can_be_taken():
    (best,), (other,) = (
        compiled(np.matmul, ARGS[:2], schedule=pins).kernels for pins in ({}, {1: "runner-up"})
    )
    assert other.predicted_seconds > best.predicted_seconds


@pytest.mark.parametrize(
    ("schedule", "words"),
    [
        ({2: "runner-up"}, "names kernel 2, of a program with 1"),
        ({1: {"block": 4}}, "cannot make its float32.8, 8. with blocks of 4"),
        ({1: {"tile": (4,)}}, r"with the tile \(4,\)"),
        ({1: {"tiles": (4, 4)}}, "cannot schedule kernel 1"),
        ("runner-up", "maps the numbers"),
    ],
)
def test_a_schedule_that_cannot_be_had_is_an_error(schedule, words):
    with pytest.raises(et.Error, match=words):
        et.optimize(np.exp(et.tensor("x", (8, 8))), schedule=schedule)
