"""What reaches the driver, and what happens when it cannot help."""

import gc
import subprocess
import sys

import numpy as np
import pytest

import eggtile as et
from eggtile.backends.cuda.prelude import with_prelude
from eggtile.backends.executable import TensorMap
from eggtile.runtime.cuda import devices, pool
from eggtile.targets import device as system
from tests import ROOT
from tests.runtime.cuda import mock_programs as programs
from tests.runtime.cuda.conftest import has_driver
from tests.runtime.cuda.mock.arrays import Interfaced
from tests.runtime.cuda.mock_programs import SHAPE, adder, chain, flip_add, launch, three_steps

X, Y = np.random.default_rng(0).standard_normal((2, *SHAPE), "float32")
equal = np.testing.assert_array_equal


def python(script):
    command, root = [sys.executable, "-c", script], ROOT
    done = subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_the_target_of_an_h100(mock):
    found, known = et.Target("cuda"), et.Target("cuda-sm90")
    lacks = {"tensor_maps"} if mock.package == system.PYCUDA else set()
    assert found.rates.memory_shared == pytest.approx(known.rates.memory_shared, rel=0.01)
    assert found == known.replace(name="cuda", features=known.features - lacks, rates=found.rates)


@pytest.mark.parametrize(
    "major, minor, cpu", [(8, 0, "sm_80"), (8, 9, "sm_89"), (10, 1, "sm_100"), (12, 0, "sm_120")]
)
def test_the_targets_of_other_gpus(mock, major, minor, cpu):
    mock.attributes |= {75: major, 76: minor, 16: 40, 39: 1536, 97: 101_376, 87: 64}
    found = et.Target("cuda")
    assert (found.cpu, found.cores, found.gpu.warps) == (cpu, 40, 48)
    assert (found.gpu.block_bytes, found.gpu.double) == (101_376, 1 / 64)
    assert "wgmma" not in found.features and "mma" in found.features


def test_an_old_gpu(mock):
    mock.attributes |= {75: 7, 76: 5}
    with pytest.raises(et.Error, match=r"7\.5, and eggtile needs 8\.0"):
        et.Target("cuda")


def test_an_old_driver(mock):
    program, mock.version = adder(), 12040
    with pytest.raises(et.Error, match=r"image is invalid.* is for CUDA 12\.4.* upgrade"):
        program(x=X, y=Y)


def test_a_stream_that_is_being_captured_is_refused(mock):
    if mock.package == system.PYCUDA:
        pytest.skip("PyCUDA takes no stream")
    program, x = chain(), Interfaced.of(mock, X, 0x7A00)
    mock.capturing.add(x.stream)
    with pytest.raises(et.Error, match="cannot be captured"):
        program(x=x)
    mock.capturing.clear()
    equal(np.asarray(program(x=x)), three_steps(X))


def test_no_gpu(mock):
    mock.count, program = 0, adder(target="cuda-sm90")
    for action in (lambda: et.Target("cuda"), lambda: program(x=X, y=Y)):
        with pytest.raises(et.Error, match="finds no GPU"):
            action()
    mock.count = 1
    equal(program(x=X, y=Y), flip_add(X, Y))


def test_no_package(mock, monkeypatch):
    monkeypatch.setattr(system, "packages", ("no.such_package",))
    with pytest.raises(et.Error, match=r"eggtile\[cuda\]"):
        adder(target="cuda-sm90")(x=X, y=Y)


@pytest.mark.skipif(has_driver(), reason="there is a driver")
def test_no_driver():
    script = """
import sys, eggtile as et
print([name for name in sys.modules if name.split(".")[0] in ("cuda", "pycuda")])
from tests.runtime.cuda.mock_programs import WEIGHT, adder
program = adder(target="cuda-sm90")
for action in (lambda: et.Target("cuda"), lambda: program(x=WEIGHT, y=WEIGHT)):
    try:
        action()
    except et.Error as error:
        print("no NVIDIA driver" in str(error))
"""
    assert python(script) == "[]\nTrue\nTrue\n"


def test_a_fork_is_refused_and_both_processes_exit_cleanly(mock):
    script = f"""
import os, sys, threading, eggtile as et
from tests.runtime.cuda.conftest import mocked
from tests.runtime.cuda.mock_programs import WEIGHT, chain
(fixture := mocked({mock.package!r})).__enter__()
program = chain()
(thread := threading.Thread(target=program, kwargs=dict(x=WEIGHT))).start()
thread.join()
if os.fork() == 0:
    try:
        program(x=WEIGHT)
    except et.Error as error:
        print("spawn" in str(error), flush=True)
    del program
    os._exit(0)
print(os.wait()[1], program(x=WEIGHT).shape)
import ctypes
ctypes.pythonapi.Py_IncRef(ctypes.py_object(fixture))  # so that it never tidies up
"""
    assert python(script) == "True\n0 (4, 6)\n"


def test_what_a_gpu_cannot_run_is_refused_when_called(mock):
    mock.attributes[97] = 100_000
    for program, cause in [
        (adder(target="cuda-sm80"), r"for sm_80, and this GPU \(Mock\) is sm_90"),
        (adder(target="cuda-sm90", shared=200_000), "200,000 bytes of shared memory"),
    ]:
        with pytest.raises(et.Error, match=rf"^test_drivers.py:\d+: cannot run .*{cause}"):
            program(x=X, y=Y)


def test_nothing_is_loaded_before_the_first_call_or_kept_after_the_last(mock):
    program = chain()
    assert not mock.calls["cuDevicePrimaryCtxRetain"]
    out = program.into(Interfaced.of(mock, Y, 0x7A00), x=X)
    del program
    gc.collect()
    with devices.device(0).entered():
        devices.device(0).pool.release()
    assert mock.calls["cuModuleUnload"] == 1 and mock.calls["cuMemFree"] == mock.calls["cuMemAlloc"]
    equal(out.read(), three_steps(X))


@pytest.mark.parametrize("ordinals", [[], [0], [0, 1]])
def test_the_threads_context_is_left_as_it_was(mock, ordinals):
    mock.stack[:] = before = [mock.primary(n) for n in ordinals]
    program = adder()
    equal(np.asarray(program(x=Interfaced.of(mock, X, 0), y=Y)), flip_add(X, Y))
    equal(program(x=X, y=Y), flip_add(X, Y))
    assert mock.stack == before
    assert set(devices._devices) == {0, *ordinals}
    mock.stack.clear()


def test_memory_is_pooled(mock):
    program = chain()
    program(x=X)
    allocations = mock.calls["cuMemAlloc"]
    for _ in range(3):
        program(x=X)
    assert mock.calls["cuMemAlloc"] == allocations


def test_sizes_are_rounded_by_little():
    assert all(n <= pool.rounded(n) <= max(n + 512, n * 9 / 8) for n in (3**k for k in range(30)))


def test_the_pool_is_bounded(mock):
    devices.device(0).pool.limit = 100_000
    for arena in range(40_000, 200_000, 20_000):
        equal(chain(arena)(x=X), three_steps(X))
        assert mock.used < 101_000


def test_running_out_of_memory(mock):
    devices.device(0)
    mock.capacity = 1 << 20
    for arena in (600_000, 700_000):  # the second fits only once the pool has let the first go
        equal(chain(arena)(x=X), three_steps(X))
    program = chain(2 << 20)
    with pytest.raises(MemoryError, match=r"^test_drivers.py:\d+: .* GPU.* 2\.0 MiB") as caught:
        program(x=X)
    assert isinstance(caught.value, et.Error)
    mock.capacity = 4 << 20
    equal(program(x=X), three_steps(X))


def test_a_fault_on_the_device_is_an_error(mock):
    x = et.tensor("x", SHAPE)
    program = programs.program(x + 1, launch("flip_add", 0, 0, 1, threads=1024))
    with pytest.raises(et.Error, match="the NVIDIA driver could not"):
        program(x=X)
    mock.faults.clear()


def test_many_kernels_are_replayed_as_a_graph(mock):
    if mock.package == system.PYCUDA:
        pytest.skip("PyCUDA has no graphs")
    program, out = chain(), Interfaced.of(mock, X, 0x7A00)
    inputs = [Interfaced.of(mock, X + n, 0x7A00) for n in range(70)]
    for n in [0, 1] * 5:
        equal(program.into(out, x=inputs[n]).read(), three_steps(X + n))
    assert (mock.calls["cuGraphInstantiateWithFlags"], mock.calls["cuGraphLaunch"]) == (2, 6)
    for x in inputs[2:]:
        program.into(out, x=x)
    assert mock.calls["cuGraphInstantiateWithFlags"] == mock.calls["cuGraphExecDestroy"] == 2
    for x in [inputs[0]] * 5:  # it is slower to make the next
        program.into(out, x=x)
    assert mock.calls["cuGraphInstantiateWithFlags"] == 2


BOX = with_prelude("""
extern "C" __global__ void first_row(const __grid_constant__ TensorMap map, u16* out) {
  SHARED_MEMORY(shared);
  u64* barrier = (u64*)(shared + 1024);
  if (threadIdx.x == 0) {
    barrier_init(barrier, 1);
    barrier_init_fence();
  }
  __syncthreads();
  if (threadIdx.x == 0) {
    barrier_expect(barrier, 8 * 64 * 2);
    tensor_copy(shared, &map, 0, 1, barrier);
  }
  barrier_wait(barrier, 0);
  out[threadIdx.x] = ((u16*)shared)[threadIdx.x];  // the swizzle leaves a box's first row alone
}
""")


def test_tensor_maps(mock):
    x = et.tensor("x", (12, 24), "uint16")
    box = launch("first_row", 1, threads=64, shared=1032, maps=(TensorMap(0, 48, 11, 24, 8),))
    program = programs.program(np.pad(x[2], (0, 40)), box, target="cuda-sm90", source=BOX)
    values = np.arange(12 * 24, dtype="uint16").reshape(x.shape)
    if mock.package == system.PYCUDA:
        with pytest.raises(et.Error, match="tensor maps, which need cuda-bindings"):
            program(x=values)
        return
    inputs = [Interfaced.of(mock, values + n, 0) for n in range(2)]
    for n in (0, 1, 0, 1):
        equal(np.asarray(program(x=inputs[n])), np.pad(values[2] + n, (0, 40)))
    assert mock.calls["cuTensorMapEncodeTiled"] == 2
