"""From a plan to a tile program. It chooses nothing: all follows from the steps and layouts.

It takes a `Plan` and gives a `Module`, with a function for each kernel; or several, where threads
share a stream. The terms on the left are those of `extract/schedule.py`:

    a loop of the grid, with its step      a Range of the function's grid
    a sweep over the stream                a Loop
    a stage                                a Nest, and scratch for its values
    x[i, j], of a 100 x 30 tensor          input0[240*tile + 30*i + j], with 8 rows a tile
"""

from dataclasses import replace

from eggtile.extract.schedule import CpuKernel, CustomKernel, GpuKernel, Plan
from eggtile.ir.signature import first_check
from eggtile.targets import Target
from eggtile.tiles.buffers import Buffers
from eggtile.tiles.cpu_kernel import CpuLowering
from eggtile.tiles.custom_kernel import custom_function
from eggtile.tiles.gpu_kernel import GpuLowering
from eggtile.tiles.program import Function, Module


def lower(plan: Plan, target: Target) -> Module:
    buffers = Buffers(plan)
    checks = buffers.outputs[first_check(plan.donated) :]
    functions: list[Function] = []
    for number, launch in enumerate(plan.launches, 1):
        name, made = f"kernel{number}", list[Function]()
        match launch.kernel:
            case CpuKernel() as kernel:
                made += CpuLowering(launch, kernel, buffers, target).functions(name)
            case GpuKernel() as kernel:
                made += GpuLowering(launch, kernel, buffers).functions(name)
            case CustomKernel() as kernel:
                made.append(custom_function(name, launch, kernel, buffers))
        functions += (replace(f, gate=checks) if launch.gated else f for f in made)
    given, dimensions = (buffers.inputs, buffers.outputs), plan.graph.dimensions
    return Module(target, *given, tuple(functions), plan.threads, dimensions, plan.donated)
