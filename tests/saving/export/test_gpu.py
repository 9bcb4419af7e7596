"""The launcher of a GPU's export, on the mock driver."""

import ctypes
import re
from ctypes import byref, c_int64, c_size_t, c_void_p
from importlib.util import find_spec

import numpy as np
import pytest

import eggtile as et
from tests.backends.cuda.schedules import favouring
from tests.runtime.cuda.conftest import has_driver
from tests.runtime.cuda.mock.library import library
from tests.runtime.cuda.mock.machine import Machine
from tests.saving.export.callers import STRICT, require, run, tensors, toolkit_headers

pytestmark = pytest.mark.skipif(not find_spec("cuda"), reason="NVRTC is not installed")

STREAM = c_void_p(0x77)
rng = np.random.default_rng(2)


@pytest.fixture
def machine():
    require("gcc", "g++")
    if has_driver():
        pytest.skip("a real driver is loaded")
    mock = library().machine = Machine()
    mock.stack.append(mock.primary(0))
    yield mock
    library().machine = None
    assert not mock.faults


class Loaded:
    def __init__(self, program, folder, machine):
        self.program, self.machine = program, machine
        program.export(folder)
        flags = ["-std=c99", *STRICT, "-isystem", toolkit_headers(), "-shared", "-fPIC"]
        run("gcc", *flags, "model.c", "-o", "model.so", folder=folder)
        self.c = ctypes.CDLL(str(folder / "model.so"))
        cubin, source = (folder / "model.cubin").read_bytes(), (folder / "model.cu").read_text()
        spaces = re.findall(r"^namespace \w+", source, re.M)
        machine.sources[cubin] = source + "".join(f"using {space};\n" for space in spaces)
        self.weights = self.upload(np.fromfile(folder / "model.weights", "uint8"))
        self.kernels = (c_void_p * 1024)()
        assert self.c.model_load(self.kernels, cubin) == 0

    def upload(self, array):
        if not array.nbytes:
            return c_void_p()
        address = self.machine.allocate(array.nbytes, self.machine.context)
        ctypes.memmove(address, array.tobytes(), array.nbytes)
        return c_void_p(address)

    def __call__(self, *inputs, dims=()):
        """The results, or a status."""
        dims, table = [*map(c_int64, dims)], (c_int64 * 64)()
        if status := self.c.model_measure(*dims, table):
            return status
        numbers = iter(table)
        room, arrays = next(numbers), []
        for spec in (*self.program.inputs.values(), *self.program.outputs.values()):
            nbytes, *shape = (next(numbers) for _ in range(1 + len(spec.shape)))
            arrays.append(np.full(nbytes, 0xFF, "uint8").view(spec.dtype).reshape(shape))
        results = arrays[len(inputs) :]
        pointers = [*map(self.upload, (*inputs, *results))]
        workspace = self.upload(np.full(room, 0xFF, "uint8"))
        rest = self.weights, workspace, c_size_t(room), byref(self.kernels), STREAM
        status = self.c.model_run(*dims, *pointers, *rest)
        self.machine.reach(*self.machine.mark(self.machine.queue(STREAM.value)))
        for result, pointer in zip(results, pointers[len(inputs) :], strict=True):
            ctypes.memmove(result.ctypes.data, pointer, result.nbytes)
        return status or results


def test_tensor_maps_shared_memory_and_weights(tmp_path, machine):
    x, w = (rng.integers(-2, 3, shape).astype("float16") for shape in ((150, 328), (328, 200)))
    loaded = Loaded(et.optimize(tensors(x=x)[0] @ w, favouring("wgmma")), tmp_path, machine)
    np.testing.assert_array_equal(loaded(x)[0], x @ w)
    assert machine.calls["cuTensorMapEncodeTiled"]
    assert machine.calls["cuFuncSetAttribute"]
    assert not machine.calls["cuStreamSynchronize"]
    assert loaded.c.model_unload(loaded.kernels) == 0
    assert loaded(x) == loaded.c.model_unload(loaded.kernels) == -2


def test_named_dimensions_a_check_and_nvcc(tmp_path, machine):
    def lookup(rows):
        return np.asarray(table, like=rows)[rows][1:]

    table = np.arange(10, dtype="int32")
    program = et.optimize(lookup(et.tensor("rows", ("n",), "int32")), "cuda-sm80")
    assert program._compiled.variants
    loaded = Loaded(program, tmp_path, machine)
    for n in (0, 1, 777):
        rows = rng.integers(0, 10, n, "int32")
        np.testing.assert_array_equal(loaded(rows, dims=[n])[0], lookup(rows))
    assert loaded(rows + 1, dims=[len(rows)]) == 2  # 1 is for the slice
    assert loaded(dims=[-1]) == loaded(dims=[2**61]) == -1
    run("g++", *STRICT, "-fsyntax-only", "-xc++", "model.h", folder=tmp_path)

    require("nvcc")
    command = re.search(r"nvcc .*\.cu", (tmp_path / "model.cu").read_text())[0]
    (tmp_path / "model.cubin").unlink()
    run(*command.split(), folder=tmp_path)
    assert b"variant1_" in (tmp_path / "model.cubin").read_bytes()


def test_a_failure_of_the_driver_is_a_status(tmp_path, machine):
    loaded = Loaded(et.optimize(et.tensor("x", (5,)) + 1, "cuda-sm80"), tmp_path, machine)
    machine.stack.clear()
    assert loaded.c.model_load(loaded.kernels, (tmp_path / "model.cubin").read_bytes()) == -1201
    assert machine.faults.pop().endswith("no context is current")
