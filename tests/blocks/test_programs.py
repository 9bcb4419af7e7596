"""What a program with control costs, and that each option and kind of input reaches its blocks."""

import re
import signal

import numpy as np
import pytest

import eggtile as et
from eggtile.blocks import typical as sizes
from eggtile.blocks.compiler import ControlCompiler
from eggtile.compilation import compiler_for
from eggtile.frontends.checks import checked
from eggtile.frontends.control import branched, looped
from eggtile.frontends.statements import bound
from eggtile.ir import build, dims
from eggtile.ir.dtypes import BY_NAME, INT64
from eggtile.ir.sized import Assumptions, typical
from eggtile.options import Options
from eggtile.program import compile_traced
from eggtile.tiles.direct import points
from eggtile.tiles.interpret import interpret
from eggtile.tiles.program import Branch, Repeat, Run, Swap, all_steps
from examples.own_product import RULES, row_product
from tests.blocks.graphs import assert_agrees, case, element, expected, number, part, total, traced

rng = np.random.default_rng(0)
N = 5000


def inputs(*shapes, dtype=INT64):
    return [build.input_(f"x{n}", shape, dtype) for n, shape in enumerate(shapes)]


def add(*terms):
    return terms[0] if len(terms) == 1 else build.map_("add", terms[0], add(*terms[1:]))


def put(x, at, value):
    return build.update(x, build.reshape(value, (1,)), [at])


def module_of(program, **options):
    compiler, graph = compiler_for(Options(**options)), program.graph.numbered()
    return ControlCompiler(compiler, program, graph, Assumptions({}, {})).module()


def in_loops(module):
    loops = (step for step in module.steps if isinstance(step, Repeat))
    return list(all_steps(tuple(step for loop in loops for step in loop.body)))


def heaviest_in_loops(module):
    functions = (module.functions[s.function] for s in in_loops(module) if isinstance(s, Run))
    return max(max(typical(f.work), 0 if f.grid else typical(points(f.nests))) for f in functions)


def check(program, *arrays, **options):
    assert_agrees(compile_traced(program, Options(**options)), program, list(arrays))


def insertion_sort(a):
    def insert(i, outer):
        key = element(outer[0], i + 1)

        def shift(j, inner):
            moved = put(inner[0], i - j + 1, element(inner[0], i - j))
            at = build.map_("maximum", number(i - j - 1), number(0))
            more = build.map_("greater", element(moved, bound(at, a.size - 1)), key)
            return more, [moved, number(i - j)]

        start = build.map_("greater", element(outer[0], i), key)
        moved, at = looped(i + 1, [outer[0], number(i + 1)], shift, start)
        return None, [put(moved, bound(at, a.size - 1), key)]

    return looped(a.size - 1, [a], insert)


def written_on_one_side(a):
    def step(i, values):
        (x,), old = values, element(values[0], i)
        odd = build.map_("greater", old, number(0))
        (x,) = branched(odd, lambda: [put(x, a.size - 1 - i, number(i))], lambda: [x])
        return None, [put(x, i, add(old, element(x, 0)))]

    return looped(a.size, [a], step)


def kept_slice(a):
    def step(i, values):
        saved = part(values[0], [i], (3,))
        (x,) = looped(3, values, lambda j, inner: (None, [put(inner[0], i + j, number(j))]))
        return None, [build.update(x, add(saved, part(x, [i], (3,))), [i])]

    return looped(a.size - 2, [a], step)


def reads_a_saved_row(a):
    def step(i, values):
        old = values[0]

        def column(j, inner):
            value = build.reshape(add(element(old, i, 3 - j), element(inner[0], i, 0)), (1, 1))
            return None, [build.update(inner[0], value, [i, j])]

        return None, looped(4, values, column)

    (rows,) = looped(a.size // 4, [build.reshape(a, (a.size // 4, 4))], step)
    return [build.reshape(rows, a.shape)]


def through_a_reshape(a):
    def step(i, values):
        rows = build.reshape(values[0], (a.size // 2, 2))
        rows = build.update(rows, build.reshape(element(rows, i, 0), (1, 1)), [i, 1])
        return None, [build.reshape(rows, a.shape)]

    return looped(a.size // 2, [a], step)


@pytest.mark.parametrize(
    "function",
    [insertion_sort, written_on_one_side, kept_slice, reads_a_saved_row, through_a_reshape],
)
def test_a_write_costs_what_is_written(function):
    module = module_of(traced(function, inputs((N,)), donated=[0]))
    assert heaviest_in_loops(module) < 100
    assert not any(
        b.role == "intermediate" and b.size == N for f in module.functions for b in f.buffers
    )
    check(traced(function, inputs((12,)), donated=[0]), rng.integers(-9, 9, 12))


def stencil(u, steps):
    def step(_, values):
        sides = (part(values[0], [at], (u.size - 2,)) for at in (0, 2))
        return None, [build.update(values[0], add(*sides), [1])]

    return looped(steps, [u], step)


def test_a_stencil_swaps_two_buffers_whatever_the_count():
    programs = [traced(lambda u: stencil(u, n), inputs((N,)), [0]) for n in (7, 7000)]  # noqa: B023
    few, many = (module_of(program, target="x86-64-v4") for program in programs)
    assert [type(step) for step in in_loops(few)] == [Run, Swap]
    assert len(few.functions) == len(many.functions)
    check(programs[0], rng.integers(-9, 9, N))


def test_a_failed_check_leaves_the_arguments_alone():
    def count(at, counts):
        def step(i, values):
            k = bound(checked(element(at, i), 0, 7, "index", "index ", ""), 7)
            return None, [put(values[0], k, add(element(values[0], k), number(1)))]

        return looped(5, [counts], step)

    program = traced(count, inputs((5,), (8,)), donated=[1])
    compiled = compile_traced(program, Options())
    for at in ([1, 2, 1, 7, 0], [1, 2, 9, 11, 0]):
        assert_agrees(compiled, program, [np.array(at), np.arange(8)])


def invariant(a, b):
    def step(i, values):
        return None, [build.map_("multiply", values[0], total(build.scan("add", b, 0)))]

    return looped(9, [a], step)


def test_what_no_trip_changes_is_hoisted():
    program = traced(invariant, inputs((), (N,)))
    assert heaviest_in_loops(module_of(program)) < 10
    assert heaviest_in_loops(module_of(program, disable="hoist")) >= N


def test_a_forced_pass_must_apply():
    def scaled(x, w):
        y = x[0]
        for value in x:
            y = np.abs(y - value) * w.sum()
        return y

    x = np.ones(50)
    assert et.jit(scaled, force="hoist")(x, x / 64) == pytest.approx(scaled(x, x / 64))
    for function, name in ((scaled, "share-trips"), (np.add, "hoist")):
        with pytest.raises(et.Error, match=f'rule "{name}" offers nothing'):
            et.jit(function, force=name)(x, x)


def test_a_short_branch_becomes_a_selection():
    def step(i, values):
        x, odd = values[0], build.map_("greater", element(values[0], i), number(0))
        sides = (lambda: [put(x, i + 1, element(x, i))]), lambda: [put(x, i + 1, number(i))]
        return None, branched(odd, *sides)

    program = traced(lambda x: looped(9, [x], step), inputs((10,)))
    assert not any(isinstance(step, Branch) for step in in_loops(module_of(program)))
    check(program, rng.integers(-3, 3, 10))


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int64"])
def test_powers_of_two_divide_as_numpy_does(dtype):
    def digits(x):
        def step(_, values):
            by = build.scalar(4, x.dtype)
            return None, [
                add(*(build.map_(f, values[0], by) for f in ("floor_divide", "remainder")))
            ]

        return looped(2, [x], step)

    check(traced(digits, inputs((9,), dtype=BY_NAME[dtype])), np.arange(-99, 99, 22).astype(dtype))


def test_named_dimensions_give_counts_and_bound_slices():
    def triangle(x):
        n = x.shape[0]

        def step(i, values):
            rest = add(part(values[0], [i], (n - i,)), total(part(x, [0], (i // 2,))))
            return None, [build.update(values[0], rest, [i])]

        return looped(n, [x], step)

    program = traced(triangle, inputs((dims.named("n"),)))
    compiled = compile_traced(program, Options())
    for n in (0, 1, 5, 70):
        assert_agrees(compiled, program, [rng.integers(-9, 9, n)])


@pytest.mark.parametrize(("seed", "shape"), [(1, (3, 4)), (4, (3, 4)), (101, (13, 22))])
def test_the_tile_interpreter_runs_steps(seed, shape):
    program, arrays = case(seed, shape)
    found = interpret(module_of(program), arrays)
    for x, y in zip(found, expected(program, arrays), strict=False):
        np.testing.assert_array_equal(x, y.ravel())


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_small_arrays_round_as_numpy_does(dtype):
    def run(x):
        return et.loop(20, lambda i, y: np.cumsum(y * x) / 3 + y.max() * (i % 2), x)

    x = rng.random(5).astype(dtype) / 4
    found = et.optimize(run(et.tensor("x", (5,), dtype)))(x=x)
    np.testing.assert_array_equal(found, run(x), strict=True)


W = rng.integers(-1, 2, (32, 32)).astype("float32")


def recurrent(x):
    return et.loop(5, lambda _, h: np.minimum(np.abs(h @ W), 3), x)


@pytest.mark.parametrize(
    ("options", "word"),
    [
        ({}, "product-epilogue"),
        ({"tune": 0.05}, "schedules measured"),
        ({"force": "pack"}, "packed in panels"),
        ({"schedule": {2: {"tile": (3, 32)}}}, "3 tiles of 3 x 32"),
        ({"rules": RULES, "operations": row_product, "force": "row-product"}, "RowProduct"),
    ],
)
def test_options_reach_a_body(options, word):
    x = rng.integers(-1, 2, (9, 32)).astype("float32")
    program = et.optimize(recurrent(et.tensor("x", x.shape)), **options)
    np.testing.assert_array_equal(program(x=x), recurrent(x))
    assert word in program.explain()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"schedule": {9: "runner-up"}}, "names kernel 9"),
        ({"force": "minus-zero"}, "offers nothing"),
    ],
)
def test_options_that_cannot_be_met_say_so(options, words):
    with pytest.raises(et.Error, match=words):
        et.optimize(recurrent(et.tensor("x", (9, 32))), **options)


def test_reports_show_the_loop(tmp_path):
    program = et.optimize(recurrent(et.tensor("x", (9, 32))))
    assert re.search(
        r"\nloop \S+   \(test_programs.py:\d+\)   5 trips.*\n\n    kernel 2", program.explain()
    )
    assert re.search(r"def main\(\):\n.*\n    for \w+ in range\(5\):", program.source("tiles"))
    assert "is used once" in program.explain("product-epilogue")
    assert "is not used" in program.explain("minus-zero")
    program.report(tmp_path / "report.html")
    assert "5 trips" in (tmp_path / "report.html").read_text()
    for layer in ("algebra", "schedule"):
        program.egraph(tmp_path / "graph.json", layer)
        assert "atmul" in (tmp_path / "graph.json").read_text()


@pytest.mark.parametrize("counted", [False, True])
def test_signals_are_heard_within_a_loop(counted):
    def step(x):
        return x * 6364136223846793005 + (x >> 7) | 1

    x = et.tensor("x", (), "int64")
    endless = (
        et.loop(2**50, lambda _, y: step(y), x)
        if counted
        else et.loop_while(lambda y: y != 0, step, x)
    )
    program, heard = et.optimize(endless), []

    def handler(*_):
        heard.append(True)
        if len(heard) == 2:
            raise KeyboardInterrupt

    before = signal.signal(signal.SIGVTALRM, handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.05, 0.05)
    try:
        with pytest.raises(KeyboardInterrupt):
            program(x=np.array(1))
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
    assert len(heard) >= 2


def chained(a, b, x):
    for _ in range(300):
        a = a[::-1].copy()
        x[:100] = a @ b @ x


@pytest.mark.parametrize("scale", [1, 1e30])
def test_a_guard_in_a_body_falls_back_with_the_arguments_intact(scale):
    a, b = (rng.standard_normal(shape, "float32") / 20 for shape in ((100, 90), (90, 300)))
    a, b, x = a / np.float32(scale), b * np.float32(scale), np.full(300, 1e10, "float32")
    compiled, wanted = et.jit(chained), x.copy()
    assert "guarded" in compiled.program(a, b, x).explain()
    chained(a, b, wanted)
    compiled(a, b, x)
    np.testing.assert_allclose(x, wanted, atol=1e6)


def through_large_views(a, at):
    for t in range(1, 40):
        a.T[at + t % 5] += 1
        a[2:, ::2][at, :3] = a[1:, 4:][at[::-1], 2:5] // 2
        flat = a[1:].reshape(-1)
        flat[t] = flat[t - 1] + t
        flat[3 * t : 3 * t + 4] += 2


def test_a_write_through_a_large_view_costs_what_is_written():
    a, at = rng.integers(0, 9, (400, 300)), np.array([3, 20, 3])
    compiled, wanted = et.jit(through_large_views, threads=1), a.copy()
    kernels = compiled.program(a, at).kernels
    copy = max(k.predicted_seconds for k in kernels if not k.operations)
    assert sum(k.predicted_seconds for k in kernels) < 1.2 * copy
    through_large_views(wanted, at)
    compiled(a, at)
    np.testing.assert_array_equal(a, wanted)


def pairs_within(starts, x):
    totals = np.zeros(len(starts) - 1)
    for n in range(len(totals)):
        own = x[starts[n] : starts[n + 1]]
        running = np.cumsum(own[:, None] * own, axis=0)
        totals[n] = np.sum(running * running.T)
    return totals


@pytest.mark.parametrize(("longest", "fits"), [(9, True), (90, False)])
def test_all_pairs_of_a_slice_get_less_room_than_their_bound(
    longest, fits, monkeypatch, cache_folder
):
    monkeypatch.setattr(sizes, "_CAP", 8000)
    starts, x = np.r_[0, np.cumsum([*[2] * 300, longest])], rng.integers(0, 5, 700) / 2
    program = et.jit(pairs_within).program(starts, x)
    np.testing.assert_array_equal(program(starts=starts, x=x), pairs_within(starts, x))
    assert ("unguarded" not in vars(program._compilation)) == fits


@pytest.mark.parametrize("is_fixed", [True, False])
def test_a_tensor_map_reads_only_arrays_that_fill_their_room(is_fixed):
    def products(a, counts):
        total = np.zeros_like(a)
        for count in counts:
            rows = a if is_fixed else a[:count]
            total = total + (rows * total[0]).T @ (rows * total[1])
        return total

    program = et.jit(products, target="cuda-sm90").program(
        np.ones((2048, 2048), "f2"), np.arange(9)
    )
    assert ("__grid_constant__ TensorMap" in program.source("cuda")) == is_fixed


def test_an_inner_loop_under_a_test_of_what_it_writes():
    def fill(x, y, a, order, k):
        for _, j in zip(x[3:], order, strict=False):
            if x[j] > a[1][k]:
                for i in range(1, len(x)):
                    a[:i, i] = y[i]

    rng = np.random.default_rng(0)
    x, y, ours = rng.random(9), rng.random(9), rng.random((9, 9)).T
    plain = ours.copy()
    et.jit(fill)(x, y, ours, np.arange(9), 4)
    fill(x, y, plain, np.arange(9), 4)
    np.testing.assert_array_equal(ours, plain)
