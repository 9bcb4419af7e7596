"""What is within a limit works, what is past one is soon refused, and compiling is linear."""

import copy
import json
import pickle
import re
import resource
import string
import subprocess
import sys
import time
import zipfile
from functools import reduce
from pathlib import Path

import numpy as np
import pytest

import eggtile as et
from eggtile.frontends import trace_expression
from eggtile.ir import build, limits
from eggtile.ir.dtypes import FLOAT32
from eggtile.ir.graph import Graph
from eggtile.ir.interpret import evaluate
from eggtile.ir.signature import Traced
from eggtile.runtime.weights import Weights
from tests import ROOT
from tests.runtime.cuda.conftest import gpu  # noqa: F401

rng = np.random.default_rng(0)


def x(*shape, name="x"):
    return et.tensor(name, shape)


def inputs(count):
    return tuple(x(2, name=f"x{n}") for n in range(count))


def passed_through(count):
    """Built directly, which is ten times as quick as tracing."""
    tensors = [build.input_(str(n), (2,), FLOAT32) for n in range(count)]
    return Traced(Graph.of(tensors, tensors), "tuple", tuple(map(str, range(count))))


def dimensions(count):
    return tuple(x(f"n{n}", name=f"x{n}") for n in range(count))


def nested(depth):
    return reduce(lambda inner, _: [inner], range(depth), np.ones(2))


def quotients(depth):
    return x("n", "m", reduce(lambda text, _: f"({text} + n) // m", range(depth), "n"))


def terms(count):
    return " + ".join(f"a{n}" for n in range(count))


# ---- The limits


def endless():
    t = build.input_("x", (), FLOAT32)
    while True:
        t = build.map_("negative", t)


def too_wide():
    leaves = [x(2) + n for n in range(30)]
    with pytest.MonkeyPatch.context() as patch:  # at the real limit, tracing takes ten seconds
        patch.setattr("eggtile.ir.signature.MAX_TENSORS", 50)
        et.optimize(leaves)


def holds_itself():
    (loop := []).append(loop)
    return loop


def doubling_functions():
    from tests.frontends.onnx.models import model

    calls = (f"f{n} (x) => (y) {{ t = my.f{n - 1}(x) y = my.f{n - 1}(t) }}" for n in range(1, 50))
    functions = ["f0 (x) => (y) { y = Identity(x) }", *calls]
    head = '<domain: "my", opset_import: ["": 18, "my": 1]> '
    main = "g (float[2] x) => (float[2] y) { y = my.f49(x) }"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("eggtile.frontends.onnx.graphs.MAX_NODES", 500)
        et.from_onnx(model(main + "".join(head + text for text in functions)))


def inflating_file():
    with zipfile.ZipFile("big.eggtile", "w", zipfile.ZIP_DEFLATED) as file:
        file.writestr("program.json", b" " * (32 << 20))
    et.load("big.eggtile")


PAST = {
    "rank": (lambda: x(*[1] * 15), "15 axes, and the limit is 14"),
    "rank of a result": (lambda: np.multiply.outer(x(*[2] * 8), x(*[2] * 8)), "16 axes"),
    "size": (lambda: x(2**28, 2**28, 2), r"too big.*2\*\*56"),
    "named size": (lambda: x(f"{2**57} * n"), "too big"),
    "chain": (endless, "chain of 100,001 tensors, and the limit is 100,000"),
    "tensors": (too_wide, "tensors, and the limit is 50"),
    "inputs": (lambda: passed_through(10_001), "10,001 inputs"),
    "results": (lambda: et.optimize([x(2)] * 10_001), "10,001 results"),
    "dimensions": (lambda: et.optimize(dimensions(257)), "257 named dimensions"),
    "arguments": (lambda: et.jit(len).program(nested(65)), "nested over 64 deep"),
    "circular argument": (lambda: et.jit(len).program(holds_itself()), "holds itself"),
    "circular result": (lambda: et.jit(holds_itself).program(), "holds itself"),
    "circular operand": (lambda: np.concatenate([x(2), holds_itself()]), "holds itself"),
    "characters": (lambda: x("n" + " " * 4000), "4,001 characters"),
    "brackets": (lambda: x("(" * 1000 + "n" + ")" * 1000), "not a dimension"),
    "quotients": (lambda: quotients(17), "17 divisions"),
    "factors": (lambda: x("*".join("n" * 65)), "65 named factors"),
    "products": (lambda: x("*".join([f"({terms(20)})"] * 20)), "multiplies out to"),
    "nodes": (doubling_functions, "over 500 nodes"),
    "saved file": (inflating_file, "unpacks to 33,554,432 bytes"),
    "rule file": (lambda: et.optimize(x(2), rules="/dev/zero"), "at most 1 MiB"),
    "machine file": (lambda: et.Target(Path("/dev/zero")), "too long"),
}


def refuse_all():
    """In a child. Any other error, or a lack of memory or time, ends it."""
    with open("/proc/self/statm") as file:
        room = int(file.read().split()[0]) * resource.getpagesize() + (1 << 30)
    resource.setrlimit(resource.RLIMIT_AS, (room, room))
    resource.setrlimit(resource.RLIMIT_CPU, (90, 90))
    for name, (attempt, _) in PAST.items():
        start = time.process_time()
        with pytest.raises(et.Error) as caught:
            attempt()
        print(json.dumps([name, str(caught.value), time.process_time() - start]), flush=True)


@pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")
def test_what_is_past_a_limit_is_refused(tmp_path):
    script = f"import sys; sys.path[0] = {str(ROOT)!r}; import {__name__} as it; it.refuse_all()"
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, (done.stdout[-300:], done.stderr[-2000:])
    for line, (_, expected) in zip(done.stdout.splitlines(), PAST.values(), strict=True):
        name, message, seconds = json.loads(line)
        assert re.search(expected, message) and seconds < 30, (name, message[:500], seconds)


def test_what_is_at_a_limit_is_taken():
    assert len(passed_through(limits.MAX_INPUTS).names) == limits.MAX_RESULTS
    assert len(trace_expression(dimensions(256)).graph.dimensions) == limits.MAX_DIMENSIONS
    assert x(2**28, 2**28).size == limits.MAX_SIZE
    assert x("*".join("n" * limits.MAX_FACTORS)).ndim == 1
    np.testing.assert_equal(et.jit(lambda tree: tree)(nested(64)), nested(limits.MAX_NESTING))
    assert quotients(limits.MAX_QUOTIENTS).ndim == 3


def test_the_page_states_each_limit():
    page = (ROOT / "docs/reference/limits.md").read_text("utf-8")
    for name, value in vars(limits).items():
        assert not name.startswith("MAX_") or f" {value:,} " in page or value == 2**56, name


# ---- Rank


def of_high_rank(rank):
    shape, letters = [2 + (a == 5) for a in range(rank)], string.ascii_lowercase[:rank]
    order = rng.permutation(rank).tolist()

    def function(x, odd, even, y):
        return (
            x * odd + even,
            x.transpose(order).reshape(-1),
            x.sum(tuple(range(0, rank, 2))),
            x.max(tuple(range(1, rank, 2))),
            np.einsum(f"{letters},{letters[::2]}z->z{letters[1::2]}", x, y),
        )

    odd, even = ([n if a % 2 == side else 1 for a, n in enumerate(shape)] for side in (1, 0))
    shapes = (shape, odd, even, [*shape[::2], 2])
    return function, [rng.integers(-9, 9, s).astype("float32") for s in shapes]


def check_rank(target):
    function, args = of_high_rank(limits.MAX_RANK)
    for got, want in zip(et.jit(function, target=target)(*args), function(*args), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


def test_the_highest_rank():
    check_rank("host")


def test_the_highest_rank_on_a_gpu(gpu):  # noqa: F811
    check_rank("cuda")


# ---- Depth and length


def fibonacci(a, b, steps=80):
    for _ in range(steps):
        a, b = b, a + b
    return b


def ask_everything(expression, given, want, folder, **options):
    assert len(repr(expression)) < 1000
    program = et.optimize(copy.deepcopy(expression), **options)
    program.save(folder / "saved")
    for each in (program, et.load(folder / "saved"), pickle.loads(pickle.dumps(program))):
        np.testing.assert_array_equal(each(given), want, strict=True)
    program.export(folder)
    program.report(folder / "report.html")
    program.egraph(folder / "e.json")
    texts = [repr(program), program.explain(), program.explain("times-one"), program.source()]
    assert max(*map(len, texts), *(path.stat().st_size for path in folder.iterdir())) < 2 << 20


def test_shared_terms_stay_shared(tmp_path):
    given, table = {"a": np.arange(5), "b": np.ones(5, "int64")}, np.arange(5) ** 2
    a, b = (et.tensor(name, (5,), "int64") for name in given)
    constant = np.asarray(table, like=a)
    expression = fibonacci(a, b) * fibonacci(constant, constant)
    ask_everything(expression, given, fibonacci(**given) * fibonacci(table, table), tmp_path)


def test_nothing_recurses_on_depth(tmp_path):
    """Rules of one's own make the graph travel to a child process, and back."""

    def chain(x):
        for _ in range(110):
            x = abs(x - 3)
        return x

    (rules := tmp_path / "own.egg").write_text('(rewrite (Log x) x :name "r" :ruleset fast)')
    data, limit = np.arange(5) * 200, sys.getrecursionlimit()
    a = et.tensor("a", (5,), "int64")
    expression = chain(a) + chain(np.asarray(data + 1, like=a))
    et.optimize(a + 1, rules=rules)  # imports go deep
    sys.setrecursionlimit(200)
    try:
        ask_everything(
            expression, {"a": data}, chain(data) + chain(data + 1), tmp_path, rules=rules
        )
    finally:
        sys.setrecursionlimit(limit)


def repeated(step, start):
    return lambda n: reduce(lambda value, _: step(value), range(n), start())


def written_in_turn(n):
    rows = x(n + 1, 8).copy()
    for i in range(n):
        rows[i + 1] = rows[i] * 2
    return rows


CHAINS = {
    "elementwise": (repeated(lambda y: abs(y) + 1, lambda: x(8)), 15),
    "views": (repeated(lambda y: y.T.reshape(3, 4), lambda: x(3, 4)), 10),
    "writes": (written_in_turn, 12),
    "wide sum": (lambda n: sum(inputs(n)), 20),
    "concatenation": (lambda n: np.concatenate(inputs(n)), 15),
}


def calls(function):
    """How many Python functions it calls, which unlike its time is the same in every run."""
    count = 0

    def trace(frame, event, argument):
        nonlocal count
        count += 1

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        function()
    finally:
        sys.settrace(before)
    return count


@pytest.mark.sampled(3)
@pytest.mark.parametrize("name", CHAINS)
def test_compiling_is_linear(name):
    """Unfused, as a kernel's search is linear only once it is far longer than these."""
    make, n = CHAINS[name]
    counts = [calls(lambda m=m: et.optimize(make(m), disable="fusion")) for m in (2, 3, n, 4 * n)]
    _, fixed, short, long = counts  # the first also reads the rules
    assert long - fixed < 1.5 * (4 * n - 3) / (n - 3) * (short - fixed)


def test_preparing_a_chain_of_weights_is_linear():
    def prepare(n):
        chain = [build.input_("0", (2,), FLOAT32)]
        for _ in range(n):
            chain.append(build.map_("sin", chain[-1]))
        Weights([np.ones(2, "float32")]).prepare(Graph.of(chain[:1], chain))

    assert calls(lambda: prepare(400)) < 5 * calls(lambda: prepare(100))


def test_reading_back_many_writes_is_nearly_linear():
    def fill(rows):
        for i in range(1, len(rows)):
            rows[i] = rows[i // 2] + rows[0, ::-1]
        return rows

    short, long = (calls(lambda n=n: fill(x(n, 2).copy())) for n in (60, 240))
    assert long < 5 * short
    graph = trace_expression(fill(x(240, 2).copy())).graph
    updates = {t for t in graph.tensors if t.name == "update"}
    assert not any(updates.intersection(t.args) for t in set(graph.tensors) - updates)
    data = rng.standard_normal((240, 2), "float32")
    np.testing.assert_array_equal(evaluate(graph.outputs, {"x": data})[0], fill(data.copy()))
