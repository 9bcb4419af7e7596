"""Each algebra rule wins where it should, keeps NumPy's answer, and stays out where it should."""

import re
from functools import reduce
from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view as windows

import eggtile as et
from eggtile.extract.algebra import choose_graph
from eggtile.frontends import trace_expression
from eggtile.ir.interpret import evaluate
from eggtile.options import Options
from eggtile.saturate.algebra import saturate_algebra
from eggtile.saturate.rulebook import rulebook
from tests.schedules import estimates_for

rng = np.random.default_rng(0)
SHAPES = {
    "a": (200, 200), "b": (200, 200), "c": (200, 200), "tall": (200, 4), "wide": (4, 200),
    "column": (200, 1), "row": (200,), "stack": (50, 2, 200), "cube": (8, 25, 200),
    "odd": (301, 150), "large": (1024, 1026), "image": (2, 14, 18, 40),
    "left": (20, 20), "right": (10, 10),
}  # fmt: skip
a, b, c, tall, wide, column, row, stack, cube, odd, large, image, left, right = (
    et.tensor(n, s, "float64") for n, s in SHAPES.items()
)
DATA = {name: rng.random(shape) + 0.5 for name, shape in SHAPES.items()}
W, V = rng.random((2, 200, 200))
TAPS, NINE = rng.random((3, 3, 40, 48)), list(np.ndindex(3, 3))
turned = np.moveaxis(np.sqrt(image), -1, 1)
order = np.random.default_rng(1).permutation(200)
merged = np.exp(cube).reshape(200, 200)


def rewritten(expr, math):
    """The rules behind the cheapest form, once that is seen to have the written form's value."""
    graph, options = trace_expression(expr).graph, Options("x86-64-v3", math=math)
    forms, _ = saturate_algebra(graph, rulebook((), (), math), options)
    best, rules = choose_graph(forms, estimates_for(options.target), guards=True)
    (got, *violations), (want,) = (evaluate(g.outputs, DATA) for g in (best, graph))
    assert not any(violations)
    np.testing.assert_allclose(got, want, rtol=1e-11, strict=True)
    return rules


WINS = {
    "times-one": ("exact", np.exp(1 * a)),
    "divide-by-one": ("exact", np.exp(a / 1)),
    "minus-zero": ("exact", np.exp(a - 0)),
    "negate-twice": ("exact", np.exp(np.negative(-a))),
    "divide-by-power-of-two": ("exact", a / 8),
    "transpose-matmul": ("exact", (a.T @ b.T).T),
    "stack-rows": ("exact", stack @ a),
    "transpose-after-map1": ("exact", np.exp(turned)),
    "transpose-after-map2": ("exact", turned * column[:40, None]),
    "transpose-after-map3": ("exact", np.where(turned > 1, turned, 2)),
    "transpose-after-cast": ("exact", turned.astype("int32")),
    "transpose-after-reduce": ("exact", turned.max((1, 3), keepdims=True)),
    "transpose-back": ("exact", np.moveaxis(np.exp(turned + 1), 1, -1)),
    "reshape-after-map": ("exact", np.sqrt(merged)),
    "reshape-after-first": ("exact", merged - row),
    "reshape-after-second": ("exact", row - merged),
    "chain-right": ("reorder", a @ b @ tall),
    "chain-left": ("reorder", wide @ (a @ b)),
    "chain-right-thin": ("reorder", reduce(np.matmul, [a, b, c] * 4 + [tall])),
    "chain-left-thin": ("reorder", reduce(lambda y, x: x @ y, [a, b, c] * 4 + [wide])),
    "distribute-right": ("reorder", wide @ (a + tall @ wide)),
    "distribute-left": ("reorder", (tall @ wide + a) @ tall),
    "factor-left": ("reorder", a @ b + a @ c),
    "factor-right": ("reorder", a @ c + b @ c),
    "sum-rows-before-matmul": ("reorder", (a @ b).sum(1)),
    "sum-columns-before-matmul": ("reorder", (a @ b).sum(0)),
    "sum-all-before-matmul": ("reorder", (a @ b).sum()),
    "scale-rows-after-matmul": ("reorder", (a / column) @ tall),
    "scale-columns-after-matmul": ("reorder", wide @ (a * row)),
    "scale-left-operand": ("reorder", (W @ a) * 3),
    "scale-right-operand": ("reorder", (a @ W) * V[0]),
    "scale-after-sum": ("reorder", (a * column).sum(1)),
    "strassen": ("fast", large @ np.exp(large.T)),
    "winograd": ("fast", sum(image[:, i : i + 12, j : j + 16] @ TAPS[i, j] for i, j in NINE)),
    "join-taps": (
        "reorder",
        sum(image[:, i : i + 11 : 2, j : j + 15] @ TAPS[i, j] for i, j in NINE),
    ),
    "plus-zero": ("fast", np.exp(a + 0)),
    "multiply-by-reciprocal": ("fast", a / column),
    "contract": ("fast", a * b + c),
    "exp-of-sum": ("fast", np.exp(a) * np.exp(b)),
    "square": ("fast", a**6),
    "even-power": ("fast", a**8),
    "odd-power": ("fast", a**5),
    "horner-ascending": ("fast", 1 + 2 * a - a**2 / 9 + row[0] * a**3 + a**5),
    "horner-descending": ("fast", 3 * a**7 + a**5 * 2 + column * a**3 + 4 * a),
    "horner-series": ("fast", (row[:7] * a[..., None] ** np.arange(7)).sum(-1)),
    "join-columns": ("exact", (a @ row) * (a @ b[0])),
    "join-rows": ("exact", np.maximum(row @ a, b[0] @ a)),
    "squeeze-after-first": ("reorder", (W @ row) * 3),
    "squeeze-after-second": ("reorder", 3 * (W @ row)),
    "squeeze-after-reduce": ("fast", (np.exp(a) @ b @ row).sum()),
    "take-rows-before-matmul": ("exact", (a @ b)[[3, 9, 7]]),
    "take-columns-before-matmul": ("exact", (a @ b)[:, [3, 9, 7]]),
    "slice-rows-before-matmul": ("exact", (a @ b)[-1]),
    "slice-columns-before-matmul": ("exact", (a @ b)[5:50, ::-7]),
    "slice-stack-before-matmul": ("exact", (cube @ cube.mT)[2]),
    "slice-before-reduce": ("exact", a.max(1)[:9]),
    "slice-before-map1": ("exact", np.exp(a @ b)[0]),
    "slice-before-map2": ("exact", (a @ b + row)[:, 3]),
    "slice-before-map3": ("exact", np.where(column > 1, a @ b, 2)[:8, :8]),
    "slice-before-cast": ("exact", (a @ b).astype("int32")[0]),
    "diagonal-of-matmul": ("exact", np.trace(a @ b, 3)),
    "diagonal-before-map1": ("exact", np.sqrt(a).diagonal()),
    "diagonal-before-map2": ("exact", (a + row).diagonal()),
    "diagonal-left": ("reorder", np.diag(row) @ a),
    "diagonal-right": ("reorder", cube @ np.eye(200)),
    "permute-rows": ("reorder", np.diag(row)[order] @ a),
    "permute-columns": ("reorder", a @ np.eye(200, like=a)[:, order]),
    "permute-by-transpose": ("reorder", a @ np.diag(row)[order].T),
    "reflect-left": ("fast", (np.eye(200) - 2 * np.outer(row, row)) @ a),
    "reflect-right": ("fast", a @ (np.diag(row) - np.outer(row, b[0]))),
    "skip-zero-columns": ("reorder", np.pad(left, 90) @ a),
    "skip-zero-rows": ("reorder", a @ np.pad(wide, ((6, 190), (0, 0)))),
    "pad-rows-after-matmul": ("reorder", np.pad(cube, ((0, 0), (9, 90), (0, 0))) @ a),
    "pad-columns-after-matmul": ("reorder", a @ np.pad(tall, ((0, 0), (90, 3)))),
    "sum-of-outer": ("reorder", np.einsum("i,j->ij", row, a[0]).sum()),
    "outer-left": ("reorder", (column * row) @ a),
    "outer-right": ("reorder", a @ (column @ wide[:1])),
    "kronecker-left": ("reorder", np.kron(left, right) @ tall),
    "kronecker-right": ("reorder", cube @ np.kron(left, right)),
    "separate-sums": ("reorder", windows(a, (9, 7)).mean((-1, -2))),
    "separate-extrema": ("reorder", windows(image, (4, 5, 6), (1, 2, 3)).max((-1, -2, -3))),
    "separate-filter": ("reorder", (windows(a, (9, 9)) * np.outer(row[:9], b[0, :9])).sum((2, 3))),
    "separate-products": ("fast", windows(a, (5, 5)).prod((-1, -2))),
}
# These only let a user's pattern match through a view: see test_indices.py.
STEPPING_STONES = {
    "squeeze-after-map", "squeeze-after-cast", "expand-before-map1", "expand-before-map2"
}  # fmt: skip


@pytest.mark.parametrize("rule", WINS)
def test_a_rule_wins_in_its_class_and_not_above(rule):
    math, expr = WINS[rule]
    assert rule in rewritten(expr, math)
    if stricter := {"reorder": "exact", "fast": "reorder"}.get(math):
        assert rule not in rewritten(expr, stricter)


h, v = et.tensor("h", (256, 512), "float16"), et.tensor("v", (512, 16), "float16")
rows = h.astype("float32")
NARROW = {
    "divide-after-narrow-matmul": ("reorder", (h / h[:, :1]) @ v),
    "divide-after-widening": ("reorder", (h / h[:, :1]) @ v.astype("float32")),
    "divide-after-rounding": ("fast", (rows / rows[:, :1]).astype("float16") @ v.astype("float32")),
}


@pytest.mark.parametrize("rule", NARROW)
def test_a_narrow_division_follows_its_product(rule):
    math, expr = NARROW[rule]
    data = {t: (rng.random(s) + 0.5).astype("float16") for t, s in (("h", h.shape), ("v", v.shape))}
    program, without = (
        et.optimize(expr, math=math, disable=["multiply-by-reciprocal", *off])
        for off in ([], [rule])
    )
    for version, order in ((program, ["matmul", "divide"]), (without, ["divide", "matmul"])):
        assert [op for k in version.kernels for op in k.operations if op in order] == order
    (want,) = evaluate(trace_expression(expr).graph.outputs, data)
    np.testing.assert_allclose(program(data), want, 2e-3)


NARROW_CHAINS = {
    "chain-right-widened": h.T @ h @ v[:, :2],
    "chain-left-widened": v.T[:2] @ (h.T @ h),
}


@pytest.mark.parametrize("rule", NARROW_CHAINS)
def test_a_narrow_chain_is_regrouped_in_float32(rule):
    expr = NARROW_CHAINS[rule]
    data = {t: (rng.random(s) / 4).astype("float16") for t, s in (("h", h.shape), ("v", v.shape))}
    program = et.optimize(expr)
    assert rule in program.explain().split("\n\n")[0]
    assert "guard" not in program.explain()
    (want,) = evaluate(trace_expression(expr).graph.outputs, data)
    np.testing.assert_allclose(program(data), want, 2e-3)


u8, i8 = et.tensor("u8", (64, 256), "uint8"), et.tensor("i8", (256, 64), "int8")
BYTES = {
    "left-zero-point-after-matmul": (u8.astype("int32") - 7) @ i8.astype("int32"),
    "right-zero-point-after-matmul": u8.astype("int32") @ (i8.astype("int32") - 7),
}


@pytest.mark.parametrize("rule", BYTES)
def test_a_zero_point_leaves_a_product_of_bytes(rule):
    graph = trace_expression(BYTES[rule]).graph
    options = Options("x86-64-v4,+avx512vnni", math="exact")
    forms, _ = saturate_algebra(graph, rulebook((), (), "exact"), options)
    best, rules = choose_graph(forms, estimates_for(options.target))
    assert rule in rules
    data = {n: rng.integers(0, 256, t.shape).astype(t.dtype) for n, t in (("u8", u8), ("i8", i8))}
    np.testing.assert_array_equal(*(evaluate(g.outputs, data)[0] for g in (best, graph)))


def test_every_rewrite_has_a_case():
    text = "".join(
        p.read_text() for p in (Path(et.__file__).parent / "rules/algebra").glob("*.egg")
    )
    rewrites = [
        form
        for form in text.split("\n(")
        if re.search(r"^rewrite|^rule.*\((union|separated) ", form, re.S)
    ]
    names = {re.search(r':name "(.*?)"', form)[1] for form in rewrites}
    assert names == {*WINS, *NARROW, *NARROW_CHAINS, *BYTES, *STEPPING_STONES}


@pytest.mark.parametrize(
    "expr",
    [
        a / 3,
        a / 2.0**-1074,
        a + 0,
        a - -0.0,
        (a / b) @ tall,
        (a / row) @ tall,
        wide @ (a * column),
        (a * row).sum(1),
        wide @ (a - b),
        (a - a.mean(0)) @ tall,
        (a / a.max()).sum(),
        ((1 / np.maximum(abs(a).max(1, keepdims=True), 1e-9)) * a) @ tall,
        tall @ (wide @ a),
        (a @ b)[0] * (a @ b),
        np.diag(row[1:], 1) @ a,
        np.pad(left, 90, constant_values=1) @ a,
        (a * row) @ (column * b),
        windows(a, (5, 5))[::5, ::5].sum((-1, -2)),
        windows(a, (5, 5)).prod((-1, -2)),
        np.tensordot(windows(a, (3, 3)), b[:3, :3]),
    ],
)
def test_what_must_stay_stays(expr):
    assert not rewritten(expr, "reorder")


KINDS = {
    "strided": ("separate-extrema", windows(a, (12, 12))[::2, ::3].min((-1, -2))),
    "dilated": ("separate-sums", windows(a, (17, 13))[1:, ::-1, ::2, ::2].sum((-1, -2))),
    "with channels": ("separate-sums", windows(image, 9, 2).sum((-1, -2))),
    "weights first": (
        "separate-filter",
        (row[:9, None] * b[0, :11] * windows(a, (9, 11))[:, ::2]).mean((2, 3)),
    ),
    "a known permutation": ("permute-rows", np.eye(200)[order] @ a),
    "on the right": ("permute-columns", np.dot(a, np.eye(200)[order])),
    "with scales": ("permute-columns", cube @ np.diag(W[0])[order]),
    "one-hot rows": ("permute-rows", np.eye(20)[order % 17] @ a[:20]),
    "a known diagonal": ("diagonal-left", 3 * np.eye(200) @ a),
}


@pytest.mark.parametrize("name", KINDS)
def test_a_rule_serves_its_kind(name):
    rule, expr = KINDS[name]
    assert rule in rewritten(expr, "reorder")


@pytest.mark.parametrize("count", [2, 4, 5, 24])
def test_a_series_of_any_length(count):
    powers = (row[:, None] / 2) ** np.arange(count)
    for expr in powers @ a[0, :count], (powers * a[:, :count]).sum(1):
        assert "horner-series" in rewritten(expr, "fast")


def test_a_constant_is_a_selection_only_if_all_of_it_is():
    for change in [(5, order[6], 1), (5, order[5], 0), (7, order[7], np.nan), (9, 0, 2)]:
        factor = np.eye(200)[[*order, 0]]
        factor[change[0], change[1]] = change[2]
        for fn in lambda x, k=factor: k @ x, lambda x, k=factor: x @ k.T:
            (got,) = evaluate(trace_expression(fn(a)).graph.outputs, DATA)
            np.testing.assert_allclose(got, fn(DATA["a"]), 1e-12)


def test_a_low_rank_term_folds_into_constant_weights():
    program = et.optimize(a @ W + (a @ V[:, :4]) @ V[:4])
    assert [k.operations for k in program.kernels] == [("matmul",)]


@pytest.mark.parametrize("rule", ["join-taps", "strassen", "winograd"])
def test_products_in_blocks_compile_to_the_same_value(rule):
    math, expr = WINS[rule]
    force = [rule] if rule == "strassen" else []  # its kernels gain only at larger sizes
    program = et.optimize(expr, "host", math=math, force=force)
    assert rule in program.explain().split("\n\n")[0]
    (want,) = evaluate(trace_expression(expr).graph.outputs, DATA)
    np.testing.assert_allclose(program({name: DATA[name] for name in program.inputs}), want, 1e-11)


@pytest.mark.sampled(6)
@pytest.mark.parametrize("seed", range(12))
def test_taps_in_any_order_keep_their_sum(seed):
    random = np.random.default_rng(seed)
    taps = [NINE[n] for n in (random.permutation(9)[:5] if seed % 2 else range(seed % 8 + 2))]
    weights = [a[i : i + 40, j : j + 48] if seed % 3 else TAPS[i, j] for i, j in taps]
    views = [image[:, i : i + 12, 2 * j : 2 * j + 14] for i, j in taps]
    rewritten(sum(view @ weight for view, weight in zip(views, weights, strict=True)), "reorder")


@pytest.mark.parametrize("same", [lambda y: y - 0, lambda y: 1 * y, lambda y: y / 1 - 0])
def test_work_that_changes_nothing_is_not_moved_past_a_reshape_for_ever(same):
    program = et.optimize(same(np.exp(cube).cumsum(1).reshape(200, 200)))
    assert program.stats["phases"][1]["stop"] == "saturated"


def test_an_identity_that_stays_is_a_weight_and_one_with_a_negative_zero_is_no_identity():
    eye = np.eye(200)
    assert [k.operations for k in et.optimize(a + eye).kernels] == [("add",)]
    eye[0, 1] = -0.0
    assert np.signbit(et.optimize(a * eye)(a=DATA["a"])[0, 1])
