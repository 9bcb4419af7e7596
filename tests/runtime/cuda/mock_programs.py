"""Programs from kernels written by hand, so that the runtime is tested apart from the compiler."""

from functools import cache

import numpy as np

import eggtile as et
from eggtile.backends.cuda.nvrtc import compile_cuda
from eggtile.backends.cuda.prelude import with_prelude
from eggtile.backends.executable import DeviceExecutable, DeviceLaunch, Pointer
from eggtile.frontends import trace_expression
from eggtile.ir.weights import recipe_graph
from eggtile.runtime.compiled import Compiled, specs
from tests.schedules import program_of

SHAPE, SIZE = (4, 6), 24

SOURCE = with_prelude("""
// Each thread reads another's element, so a result that overlapped an input would show.
extern "C" __global__ void flip_add(const float* x, const float* y, float* out) {
  out[threadIdx.x] = x[23 - threadIdx.x] + y[threadIdx.x];
}
extern "C" __global__ void flip_bits(const u16* x, u16* out) {
  out[threadIdx.x] = x[23 - threadIdx.x];
}
extern "C" __global__ void scale(const float* x, const double* by, float* out) {
  out[threadIdx.x] = x[threadIdx.x] * (float)*by;
}
extern "C" __global__ void pick(const float* x, const i64* i, float* out, i64* check) {
  const bool inside = -24 <= *i && *i < 24;
  *out = x[inside ? (*i + 24) % 24 : 0];
  *check = inside ? -9223372036854775807 - 1 : *i;
}
""")

_cubin = cache(compile_cuda)


def launch(kernel, *buffers, threads=SIZE, shared=0, maps=()):
    pointers = tuple(Pointer(*b) if isinstance(b, tuple) else Pointer(b, 0) for b in buffers)
    return DeviceLaunch(kernel, 1, threads, shared, maps, pointers)


def compiled(traced, launches, target="cuda", arena=0, source=SOURCE):
    target = target if isinstance(target, et.Target) else et.Target(target)
    graph = traced.graph
    executable = DeviceExecutable(_cubin(source, target), source, arena, tuple(launches))
    weights = recipe_graph(graph.constants, graph.constants)
    return Compiled(target, 1, specs(graph.inputs), specs(graph.outputs), executable, weights)


def program(expr, *launches, **options):
    traced = trace_expression(expr)
    return program_of(compiled(traced, launches, **options), traced)


def flip_add(x, y):
    return x[::-1, ::-1] + y


def adder(shared=0, **options):
    x, y = et.tensor("x", SHAPE), et.tensor("y", SHAPE)
    return program(flip_add(x, y), launch("flip_add", 0, 1, 2, shared=shared), **options)


def flipper(dtype):
    return program(et.tensor("x", SHAPE, dtype)[::-1, ::-1], launch("flip_bits", 0, 1))


WEIGHT = np.arange(SIZE, dtype="float32").reshape(SHAPE) ** 2


def three_steps(x):
    return flip_add(flip_add(flip_add(x, WEIGHT), x), x)


def chain(arena=256):
    """Three kernels, with a weight and two places in an arena."""
    steps = [(0, 2, 3), (3, 0, (3, 128)), ((3, 128), 0, 1)]
    launches = [launch("flip_add", *buffers) for buffers in steps]
    return program(three_steps(et.tensor("x", SHAPE)), *launches, arena=arena)
