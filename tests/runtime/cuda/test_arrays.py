"""Arrays that are already on the device. On the mock, a missing wait gives a wrong result."""

import gc
import sys

import ml_dtypes
import numpy as np
import pytest

import eggtile as et
from eggtile.targets import device as system
from tests.runtime.cuda import mock_programs as programs
from tests.runtime.cuda.mock import arrays
from tests.runtime.cuda.mock.arrays import Interfaced, OldPacked, Packed
from tests.runtime.cuda.mock_programs import SHAPE, adder, chain, flip_add, launch, three_steps

X, Y = np.random.default_rng(0).standard_normal((2, *SHAPE), "float32")
SUM = flip_add(X, Y)
A, B = 0x7A00, 0x7B00  # streams
equal = np.testing.assert_array_equal


def host_waits(mock):
    return mock.calls["cuCtxSynchronize"] + mock.calls["cuStreamSynchronize"]


@pytest.mark.parametrize("kind", [Interfaced, Packed, OldPacked])
@pytest.mark.parametrize("streams", [(None, None), (0, 0), (A, A), (A, B), (0, B)])
def test_inputs_are_read_in_their_streams_order(mock, kind, streams):
    x, y = kind.of(mock, X, streams[0]), kind.of(mock, Y, streams[1])
    result = (program := adder())(x=x, y=y)
    if mock.package == system.BINDINGS and kind is Interfaced and None not in streams:
        assert not host_waits(mock)
    for array in (x, y):
        array.later(lambda array=array: array.host.fill(0))
        array.read()
    assert (result.shape, result.dtype) == (SHAPE, "float32")
    equal(np.asarray(result), SUM)
    assert not mock.calls["cuMemcpyDtoDAsync"] + mock.calls["cuMemcpyHtoDAsync"]
    equal(program(x=X, y=Y), SUM)


@pytest.mark.parametrize("kind", [Interfaced, Packed])
def test_bfloat16(mock, kind):
    x = X.astype(ml_dtypes.bfloat16)
    program = programs.flipper("bfloat16")
    result = program(x=kind.of(mock, x, A))
    equal(np.asarray(result), x[::-1, ::-1])
    equal(np.asarray(program(x=result)), x)


LAYOUTS = {
    "columns": lambda m, x: Interfaced.of(m, x.T.copy(), A).sliced(np.transpose),
    "reversed": lambda m, x: Packed.of(m, x[::-1].copy(), A).sliced(lambda a: a[::-1]),
    "spaced": lambda m, x: Interfaced.of(m, x.repeat(2, 1), A).sliced(lambda a: a[:, ::2]),
    "offset": lambda m, x: Interfaced.of(m, x, A, offset=4),
    "odd": lambda m, x: Interfaced.of(m, x.T.copy(), A, offset=1).sliced(np.transpose),
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_any_layout_in_and_out(mock, layout):
    mock.attributes[16] = 1  # the copy's grid follows it, and the emulator is slow
    out = layout(mock, np.zeros_like(X))
    assert adder().into(out, x=layout(mock, X), y=Y) is out
    equal(out.read(), SUM)


def test_into_an_input_or_the_host(mock):
    x, program, out = Interfaced.of(mock, X, A), adder(), np.empty_like(X)
    equal(program.into(out, x=x, y=Y), SUM)
    equal(program.into(x, x=x, y=Y).read(), SUM)


def test_pinned_inputs_may_be_overwritten_at_once(mock):
    y = Y.copy()
    mock.pinned.add(y.ctypes.data)
    result = adder()(x=Interfaced.of(mock, X, A), y=y)
    y.fill(0)
    equal(np.asarray(result), SUM)


def test_streams_do_not_share_an_arena(mock):
    program = chain()
    program(x=X)
    inputs = [Interfaced.of(mock, X + n, stream) for n, stream in enumerate([A, B, A, B])]
    outs = [Interfaced.of(mock, X, x.stream) for x in inputs]
    before = mock.calls["cuMemAlloc"]
    for out, x in zip(outs, inputs, strict=True):
        program.into(out, x=x)
    assert mock.calls["cuMemAlloc"] - before == (2 if mock.package == system.BINDINGS else 0)
    equal([out.read() for out in outs], [three_steps(X + n) for n in range(4)])


@pytest.mark.parametrize("version", [None, (1, 1)])
def test_a_result_is_exported_in_the_consumers_order(mock, version):
    program = programs.flipper("bfloat16")
    x = X.astype(ml_dtypes.bfloat16)
    result = program(x=Interfaced.of(mock, x, A, ordinal=1))
    address = result.__cuda_array_interface__["data"][0]
    capsule = result.__dlpack__(stream=B, max_version=version)
    device, code = arrays.device_and_code(capsule, version)
    assert (tuple(device), code.value) == (result.__dlpack_device__(), 4) == ((2, 1), 4)
    mock.reach(*mock.mark((mock.primary(1), B)))
    equal(mock.allocations[address].data[:48].view(x.dtype), x.ravel()[::-1])
    del result, capsule
    gc.collect()
    again = program(x=Interfaced.of(mock, x, A, ordinal=1))
    assert again.__cuda_array_interface__["data"][0] != address  # B may still be reading it
    with pytest.raises(BufferError):
        again.__dlpack__(dl_device=(1, 0))


def test_a_dead_result_is_reused_and_a_live_one_is_not(mock):
    program, x = adder(), Interfaced.of(mock, X, 0)
    kept = program(x=x, y=x)
    for _ in range(5):
        program(x=kept, y=x)
    assert mock.calls["cuMemAlloc"] == 2
    equal(np.asarray(kept), flip_add(X, X))


def test_it_runs_where_its_inputs_are(mock):
    program, there = chain(), Packed.of(mock, X, A, ordinal=1)
    equal(program(x=X), three_steps(X))
    result = program(x=there)
    assert result.__dlpack_device__() == (2, 1)
    equal(np.asarray(result), three_steps(X))
    equal(np.asarray(adder()(x=there, y=arrays.Managed.of(mock, Y, ordinal=1))), SUM)
    with pytest.raises(ValueError, match="on GPUs 0 and 1"):
        adder()(x=there, y=Interfaced.of(mock, Y))


def test_bad_arrays(mock):
    program, frozen = adder(), Interfaced.of(mock, X)
    frozen.host.flags.writeable = False
    mock.contexts[0x900] = 0
    for value, cause in [
        (Interfaced.of(mock, X[:2]), r"input 'x' must have shape \(4, 6\)"),
        (Packed.of(mock, X.astype(float)), "input 'x' must have dtype float32"),
        (Packed.of(mock, X.astype(complex)), "must have dtype float32, not complex128"),
        (Interfaced(mock, X), "knows of no memory"),
        (Interfaced.of(mock, X, context=0x900), "autoprimaryctx"),
    ]:
        with pytest.raises(et.Error, match=rf"^test_arrays.py:\d+: .*{cause}"):
            program(x=value, y=Y)
    with pytest.raises(et.Error, match="read-only"):
        program.into(frozen, x=X, y=Y)
    with pytest.raises(et.Error, match="on a device"):
        et.optimize(et.tensor("x", SHAPE) + 1)(x=program(x=frozen, y=Y))


@pytest.mark.parametrize("stream", [0, A])
def test_the_ways_of_pytorch(mock, monkeypatch, stream):
    mock.attributes[16] = 1
    monkeypatch.setitem(sys.modules, "torch", torch := arrays.torch_module(mock, stream))
    program = adder()
    x, y, out = (torch.Tensor.of(mock, values, stream) for values in (X, Y, X))
    columns = torch.Tensor.of(mock, X.T.copy(), stream).sliced(np.transpose)
    shifted = torch.Tensor.of(mock, X, stream, offset=4)
    for value in (x, x, columns, shifted):
        result = program(x=value, y=y)
        assert type(result) is torch.Tensor
        equal(result.read(), SUM)
    if stream == 0 or mock.package == system.BINDINGS:
        assert not host_waits(mock)
        equal(program._launcher.attempt(x, y)[0].read(), SUM)
    equal(program.into(out, x=x, y=y).read(), SUM)
    equal(program.into(x, x=x, y=y).read(), SUM)
    with pytest.raises(et.Error, match="shape"):
        program(x=x.sliced(np.ravel), y=y)
    monkeypatch.setattr(out, "data_ptr", lambda: 0)  # as for autograd's zeros, or a freed storage
    with pytest.raises(et.Error, match="no memory"):
        program(x=out, y=y)
    y.requires_grad = True
    with pytest.raises(et.Error, match="detach"):
        program(x=x, y=y)


def test_the_ways_of_cupy(mock, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", cupy := arrays.cupy_module(mock, A))
    result = adder()(x=X, y=cupy.ndarray.of(mock, Y, A))
    assert type(result) is cupy.ndarray
    equal(result.read(), SUM)


def test_pycuda_arrays(gpu):
    if "pycuda.gpuarray" not in sys.modules and not gpu:
        pytest.skip("PyCUDA is not loaded")
    gpuarray, driver = (pytest.importorskip(f"pycuda.{m}") for m in ("gpuarray", "driver"))
    from eggtile.runtime.cuda.pycuda import PyCuda

    (context := PyCuda(0)).enter()
    try:
        x = gpuarray.empty(SHAPE, "float32")
        driver.memcpy_htod_async(x.gpudata, X)
        program = adder()
        result = program(x=program(x=x, y=Y), y=x)
        assert type(result) is gpuarray.GPUArray
        equal(result.get(), flip_add(SUM, X))
        equal(result[1].get(), flip_add(SUM, X)[1])
        x.gpudata.free()
    finally:
        context.leave()


def jitted(monkeypatch, fn, *launches):
    """`jit`, with these launches in place of the compiler's."""

    def compile_traced(traced, options):
        return programs.program_of(programs.compiled(traced, launches), traced)

    monkeypatch.setattr(sys.modules["eggtile.jit"], "compile_traced", compile_traced)
    return et.jit(fn, target="cuda")


def test_jit_takes_device_arrays_and_floats(mock, monkeypatch):
    scale = jitted(monkeypatch, lambda p, by: {"y": p["x"] * by}, launch("scale", 0, 1, 2))
    x = Interfaced.of(mock, X, A)
    for by in (2.0, 0.5):
        equal(np.asarray(scale({"x": x}, by=by)["y"]), X * by)
    assert scale.program({"x": x}, by=1.0) is scale.program({"x": X}, by=3.0)
    assert (
        scale.program({"x": x.sliced(np.transpose)}, by=1.0).inputs["p.x.transposed"].shape == SHAPE
    )
    with pytest.raises(et.Error, match="Interfaced is not supported"):
        et.jit(np.negative)(x)


def test_jit_writes_to_device_arrays(mock, monkeypatch):
    def update(x, y):
        x[...] = flip_add(x, y)

    mock.attributes[16] = 1
    update = jitted(monkeypatch, update, launch("flip_add", 0, 1, 2))
    for x in (Interfaced.of(mock, X, A), LAYOUTS["spaced"](mock, X)):
        assert update(x, Y) is None
        equal(x.read(), SUM)
    on_host = X.copy()
    update(on_host, Interfaced.of(mock, Y, A))
    equal(on_host, SUM)
    with pytest.raises(et.Error, match="overlap"):
        update(x, x.sliced(lambda a: a[::-1]))
