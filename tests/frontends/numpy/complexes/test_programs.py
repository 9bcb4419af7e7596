"""Complex inputs and results, wherever a program runs."""

import cmath
import pickle
from types import SimpleNamespace

import numpy as np
import pytest

import eggtile as et
from tests.frontends.numpy.complexes.test_control import Rolled
from tests.frontends.numpy.complexes.test_functions import complexes
from tests.runtime.cuda.conftest import mock  # noqa: F401
from tests.runtime.cuda.mock.arrays import Interfaced, Packed
from tests.saved.test_format import same
from tests.saving.export.callers import Binary

Z, X = complexes((5, 7), "complex64"), np.arange(7, dtype="float32")


def mixed(z, x, turn):
    return (z * turn + x) @ z.T.conj(), abs(z).sum(), et.loop(9, lambda _, w: w * turn + 1, z[0])


def expression(rows=5):
    z, turn = et.tensor("z", (rows, 7), "complex64"), et.tensor("turn", (), "complex64")
    return mixed(z, et.tensor("x", 7), turn)


def test_a_program_is_called_saved_pickled_and_exported(tmp_path):
    program, turn = et.optimize(expression()), np.complex64(0.5j)
    want = mixed(Z, X, turn)
    assert "z: complex64[5, 7], turn: complex64[], x: float32[7]) -> (0: complex64" in repr(program)
    assert [s.dtype for s in program.outputs.values()] == [w.dtype for w in want]
    program.save(tmp_path / "saved")
    for each in program, et.load(tmp_path / "saved"), pickle.loads(pickle.dumps(program)):
        same(each(z=np.asfortranarray(Z), x=X, turn=0.5j), want)
    same(program.into(tuple(np.zeros_like(w) for w in want), z=Z, x=X, turn=turn), want)
    with pytest.raises(TypeError, match="'z' must have dtype complex64, not float32"):
        program(z=Z.real, x=X, turn=turn)

    code = program._compiled  # C sees floats
    inputs, outputs = ({s.name: s for s in specs} for specs in (code.inputs, code.outputs))
    in_c = SimpleNamespace(inputs=inputs, outputs=outputs, export=program.export)
    first, total, last = Binary(tmp_path, "host", {"it": in_c})("it", Z, turn, X).results
    same((first.view(Z.dtype)[..., 0], total, last.view(Z.dtype)[..., 0]), want)
    assert "float32[5, 7, 2] (real, imaginary)" in (tmp_path / "it.h").read_text()


def test_named_dimensions():
    scale = et.jit(lambda z: (z[1:] * 1j, z.prod(0)), dims={"z": ("n", None)})
    for z in Z, Z[:2], Z[:1]:
        same(scale(z), (z[1:] * 1j, z.prod(0)))


def test_on_a_gpu(mock):  # noqa: F811
    program, turn = et.optimize(expression(), "cuda"), np.complex64(0.5j)
    want = mixed(Z, X, turn)
    same(program(z=Z, x=X, turn=turn), want)
    for kind in Interfaced, Packed:
        same(tuple(map(np.asarray, program(z=kind.of(mock, Z), x=X, turn=turn))), want)


def test_what_is_captured_is_read_at_each_call_and_written_in_place():
    state = SimpleNamespace(field=complexes((80, 130))[:, ::2], turn=0.5j, rate=np.complex64(2))

    def step(state, angle):
        state.field[1:] *= state.turn * cmath.exp(1j * angle)
        state.field.imag[0] += state.rate.real
        state.turn *= 1j
        return state.field.real, state.field[0, 0] * state.rate

    twin, jitted = pickle.loads(pickle.dumps(state)), et.jit(step)
    for angle in 0.1, 0.2, 0.3:
        got, want = jitted(state, angle), step(twin, angle)
        same((*got, state.field), (*want, twin.field))
        assert np.shares_memory(got[0], state.field) and state.turn == twin.turn
    assert jitted._traces._added == 1


def test_both_parts_of_a_result_are_stored_by_one_nest():
    z = complexes(1003)
    program = et.jit(lambda z: z * z).program(z)
    same(program(z=z), z * z)
    assert "2*i0 + 1] = " in program.source("tiles") and "extractelement" not in program.source()


def test_an_escape_time_loop_is_one_kernel_on_planes():
    x = np.linspace(-2, 0.5, 64)
    program = et.jit(Rolled.mandelbrot).program(x, x / 2)
    np.testing.assert_array_equal(program(x=x, y=x / 2), Rolled.mandelbrot(x, x / 2))
    assert program.explain().partition("20 trips")[2].count("kernel ") == 1
    assert "2*i" not in program.source("tiles")
