import gc
import pickle
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from eggtile import errors
from eggtile.ir import build
from eggtile.ir.dtypes import BFLOAT16, BY_NAME, FLOAT32, INT64
from eggtile.ir.graph import Graph
from eggtile.ir.signature import Traced
from eggtile.runtime.compiled import Spec
from eggtile.runtime.loader import load
from eggtile.targets import host
from eggtile.targets.facts import llvm_names
from tests.runtime import programs
from tests.runtime.programs import HOST

X = np.arange(12, dtype="float32").reshape(3, 4) ** 2
Y = np.ones((3, 4), "float32")


@pytest.fixture(scope="module")
def subtract():
    return programs.subtract()


def misaligned(x):
    result = np.ndarray(x.shape, x.dtype, bytearray(x.nbytes + 1), 1)
    result[...] = x
    return result


def read_only(x):
    return np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape)


class Subclass(np.ndarray):
    pass


class Foreign:
    """An array of another library."""

    def __init__(self, array, device=1):
        self.__dlpack__ = array.__dlpack__
        self.__dlpack_device__ = lambda: (device, 0)


LAYOUTS = {
    "columns": np.asfortranarray,
    "reversed": lambda x: x[::-1].copy()[::-1],
    "spaced": lambda x: np.repeat(x, 2, axis=1)[:, ::2],
    "misaligned": misaligned,
    "swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "subclass": lambda x: x.copy().view(Subclass),
}


def test_inputs_come_by_keyword_or_mapping_in_any_order(subtract):
    for result in (
        subtract(x=X, y=Y),
        subtract(y=Y, x=X),
        subtract({"y": Y, "x": X}),
        subtract({"y": Y}, x=X),
        subtract._launcher.run(X, Y)[0],
    ):
        assert_array_equal(result, X - Y, strict=True)
        assert type(result) is np.ndarray and result.flags.writeable


def test_results_come_in_the_form_of_the_expression():
    x = np.arange(3)
    result = programs.reverse_and_copy(3)(x=x)
    assert type(result) is tuple and [r.tolist() for r in result] == [[2, 1, 0], [0, 1, 2]]
    result = programs.reverse_and_copy(3, "mapping", ("b", "a"))(x=x)
    assert [(k, r.tolist()) for k, r in result.items()] == [("b", [2, 1, 0]), ("a", [0, 1, 2])]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_is_accepted_but_only_dense_ones_by_the_fast_path(subtract, layout):
    x = LAYOUTS[layout](X)
    assert_array_equal(subtract(x=x, y=Y), X - Y, strict=True)
    assert (subtract._launcher.attempt(x, Y) is NotImplemented) == (layout != "misaligned")


def test_the_fast_path_takes_only_exact_arguments(subtract):
    for x in (read_only(X), pickle.loads(pickle.dumps(X))):
        assert_array_equal(subtract._launcher.attempt(x, Y)[0], X - Y)
    wrong = [X.view("int32"), X.reshape(4, 3), X.ravel(), X[None], None, 1.0]
    for args in [(), (X,), (X, Y, Y), *((X, y) for y in wrong)]:
        assert subtract._launcher.attempt(*args) is NotImplemented


def test_a_lazily_negated_tensor_is_refused(subtract):
    x = Foreign(X)
    x.is_neg = lambda: True
    with pytest.raises(errors.Error, match="resolve_neg"):
        subtract(x=x, y=Y)


def test_dlpack_and_broadcast_inputs(subtract):
    y = np.broadcast_to(np.float32(1), (3, 4))
    assert_array_equal(subtract(x=Foreign(np.asfortranarray(X)), y=y), X - Y)


@pytest.mark.parametrize("dtype", BY_NAME.values(), ids=str)
def test_every_dtype(dtype):
    x = np.arange(10).astype(dtype)
    assert_array_equal(programs.identity(dtype, (5,))(x=x[::2]), x[::2], strict=True)
    assert_array_equal(programs.identity(dtype)(x=x[3]), np.asarray(x[3]), strict=True)


def test_empty_arrays():
    x = np.empty((0, 3), "float32")
    assert programs.subtract((0, 3))(x=x, y=x).shape == (0, 3)


@pytest.mark.parametrize(
    "dtype, number",
    [("float32", 0.5), ("float64", 3), (BFLOAT16, 2.5), ("uint64", 2**64 - 1), ("bool", True)],
)
def test_a_python_number_takes_the_dtype_of_its_input(dtype, number):
    assert_array_equal(programs.identity(dtype)(x=number), np.array(number, dtype), strict=True)


@pytest.mark.parametrize(
    "dtype, number, kind",
    [
        ("int32", 0.5, errors.InvalidType),
        ("bool", 1, errors.InvalidType),
        ("float32", np.float64(1), errors.InvalidType),
        ("uint8", 256, errors.InvalidValue),
        ("uint8", -1, errors.InvalidValue),
        pytest.param("float32", 10**400, errors.InvalidValue, id="huge"),
    ],
)
def test_a_number_that_does_not_fit(dtype, number, kind):
    with pytest.raises(kind, match="input 'x'"):
        programs.identity(dtype)(x=number)


@pytest.mark.parametrize(
    "call, kind, cause",
    [
        (lambda p: p(x=X), TypeError, "missing input 'y'. The program's inputs are 'x', 'y'"),
        (lambda p: p(x=X, y=Y, z=Y), TypeError, "unknown input 'z'"),
        (lambda p: p({"x": X}, x=X, y=Y), TypeError, "'x' is given twice"),
        (lambda p: p(X), TypeError, "by name"),
        (lambda p: p._launcher.run(X), TypeError, "takes 2 inputs, not 1"),
        (lambda p: p(x=X, y=Y.astype("f8")), TypeError, "'y' must have dtype float32, not float64"),
        (lambda p: p(x=X.T, y=Y), ValueError, r"'x' must have shape \(3, 4\), not \(4, 3\)"),
        (lambda p: p(x=X, y=1.0), ValueError, r"not \(\)"),
        (lambda p: p(x=X.tolist(), y=Y), TypeError, "must be an array, not list"),
        (lambda p: p(x=np.ma.array(X), y=Y), TypeError, "masked"),
        (lambda p: p(x=Foreign(X, device=2), y=Y), TypeError, "on a device"),
        (lambda p: p(x=Foreign(X.astype("O")), y=Y), TypeError, "DLPack"),
        (lambda p: p.into(read_only(X), x=X, y=Y), ValueError, "read-only"),
        (lambda p: p.into(X.astype("f8"), x=X, y=Y), TypeError, "output '0' must have dtype"),
        (lambda p: p.into(X[0].copy(), x=X, y=Y), ValueError, "output '0' must have shape"),
        (lambda p: p.into(np.float32(0), x=X, y=Y), TypeError, "must be an array"),
        (lambda p: p.source("ptx"), ValueError, "asm"),
    ],
)
def test_a_bad_call_names_its_line_and_cause(subtract, call, kind, cause):
    line = call.__code__.co_firstlineno
    with pytest.raises(kind, match=f"^test_program.py:{line}: .*{cause}") as caught:
        call(subtract)
    assert isinstance(caught.value, errors.Error)


def test_checks():
    program = programs.checked()
    assert list(program.outputs) == ["0"]
    with pytest.raises(errors.InvalidIndex, match=r"^test_program.py:\d+: index -9 is out of"):
        program(x=np.array([5, -9, 3]))
    with pytest.raises(errors.InvalidValue, match=f"bad power {2**40}$"):
        program.into(np.array(0), x=np.array([5, 0, 2**40]))
    assert program(x=np.array([5, 0, 0])) == 5


@pytest.mark.parametrize("layout", [np.copy, *LAYOUTS.values()])
def test_into_any_layout(subtract, layout):
    out = layout(np.zeros_like(X))
    assert subtract.into(out, x=layout(X), y=Y) is out
    assert_array_equal(out, X - Y)


def test_into_a_dlpack_object(subtract):
    out = np.zeros_like(X)
    subtract.into(Foreign(out), x=X, y=Y)
    assert_array_equal(out, X - Y)


@pytest.mark.parametrize("shift", [-8, -7, -1, 0, 1, 7, 8])
def test_into_an_array_that_overlaps_the_input(shift):
    room, copy = np.arange(24), np.zeros(8, "int64")
    out = room[8 + shift : 16 + shift]
    programs.reverse_and_copy(8).into((out, copy), x=room[8:16])
    assert_array_equal(out, np.arange(8, 16)[::-1])
    assert_array_equal(copy, np.arange(8, 16))


def test_of_outputs_that_overlap_the_last_wins():
    room = np.zeros(5, "int64")
    programs.reverse_and_copy(4).into([room[1:], room[:4]], x=np.array([1, 2, 3, 4]))
    assert room.tolist() == [1, 2, 3, 4, 1]


def test_out_has_the_form_of_the_results():
    x, a, b = np.arange(3), np.zeros(3, "int64"), np.zeros(3, "int64")
    by_name = programs.reverse_and_copy(3, "mapping", ("b", "a"))
    by_name.into({"a": a, "b": b}, {"x": x})
    assert (a.tolist(), b.tolist()) == ([0, 1, 2], [2, 1, 0])
    with pytest.raises(errors.InvalidType, match="missing output 'b'"):
        by_name.into({"a": a}, x=x)
    with pytest.raises(errors.InvalidType, match="mapping"):
        by_name.into((a, b), x=x)
    with pytest.raises(errors.InvalidType, match="tuple of 2"):
        programs.reverse_and_copy(3).into((a,), x=x)


def test_a_program_describes_itself(subtract):
    assert dict(subtract.inputs) == {name: Spec(name, (3, 4), FLOAT32) for name in "xy"}
    assert dict(subtract.outputs) == {"0": Spec("0", (3, 4), FLOAT32)}
    with pytest.raises(TypeError):
        subtract.inputs["z"] = None
    assert subtract.target == HOST
    assert "fsub float" in subtract.source() and "sub" in subtract.source("asm")
    assert "x: float32[3, 4]" in repr(subtract)


@pytest.mark.parametrize("rows", [3, 5000])
def test_weights_are_folded_dense_and_aligned(rows):
    first, second = np.arange(rows * 2).reshape(rows, 2), np.arange(2) + 10
    a, b = build.input_("0", first.shape, INT64), build.input_("1", (2,), INT64)
    packed = build.reshape(build.transpose(build.map_("add", a, b), (1, 0)), (rows * 2,))
    body = programs.load("p", "packed") + programs.load("q", "plain", index=1)
    body += "%r = mul i64 %p, %q\n" + programs.store("%r", "out") + "store ptr %packed, ptr %where"
    compiled = programs.compiled(
        programs.loop("out where packed plain", body, rows * 2),
        [],
        [Spec("0", (rows * 2,), INT64), Spec("1", (), INT64)],
        weights=Graph.of([a, b], [packed, b]),
    )
    expected = (first + second).T.ravel() * 11
    constants = Graph.of([], [build.constant(first), build.constant(second)])
    launcher = load(compiled, Traced(constants, "tuple", ("0", "1")))
    original = weakref.ref(first)  # the second is its own buffer, if it happens to be aligned
    del first, constants
    assert original() is None
    result, address = launcher.run()
    assert_array_equal(result, expected)
    assert address % 64 == 0


def test_calls_that_meet_have_their_own_arenas_which_are_reused():
    program, arrivals = programs.meeting(parties=3, threads=1), np.zeros(1, "int64")
    with ThreadPoolExecutor(3) as threads:
        results = list(threads.map(lambda _: program(x=arrivals), range(3)))
    assert [seen.item() for seen, _ in results] == [3, 3, 3]  # so the GIL was released
    arenas = {int(address) for _, address in results}
    assert len(arenas) == 3 and all(address % 64 == 0 for address in arenas)
    assert int(program(x=arrivals)[1]) in arenas


def test_an_arena_bigger_than_memory_is_refused_at_the_call():
    program = programs.subtract(arena=2**50)
    with pytest.raises(errors.OutOfMemory, match=r"^test_program.py:\d+: out of memory"):
        program(x=X, y=Y)


def test_code_for_another_machine_is_refused_at_the_call():
    lacking = next(name for name in llvm_names(HOST.arch)["features"] if name not in host.FEATURES)
    for facts, cause in [({"features": {lacking}}, lacking), ({"os": "windows"}, "windows")]:
        program = programs.subtract(target=HOST.replace(**facts))
        assert "eggtile_run" in program.source("asm")
        with pytest.raises(errors.Unsupported, match=cause):
            program(x=X, y=Y)
        with pytest.raises(errors.Unsupported, match=cause):
            program.into(X.copy(), x=X, y=Y)


def test_calls_leak_no_references():
    program, good, bad = programs.checked(), np.array([1, 0, 0]), np.array([1, 2, 0])
    out = np.array(0)

    def counts():
        for _ in range(200):
            program(x=good)
            program.into(out, x=good[::-1].copy()[::-1])
            with pytest.raises(IndexError):
                program.into(out, x=bad)
            with pytest.raises(IndexError):
                program(x=bad)
        gc.collect()
        return [sys.getrefcount(x) for x in (good, bad, out, NotImplemented)]

    before, blocks = counts(), sys.getallocatedblocks()
    assert counts() == before
    assert sys.getallocatedblocks() - blocks < 100


def test_the_fast_path_outlives_its_program():
    program = programs.subtract()
    call, dead = program._launcher.attempt, weakref.ref(program)
    del program
    assert dead() is None
    gc.collect()
    assert_array_equal(call(X, Y)[0], X - Y)
