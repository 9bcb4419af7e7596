"""Estimate how near a product's inner loop comes to the peak of CPUs that are not at hand.

    python -m bench.mca [--show] [TARGET ...]

It compiles a float32 product for each target, and has llvm-mca (Debian's llvm-22) simulate the
loop with the most multiplications. That supposes that every load hits the first cache.
"""

import argparse
import re
import shutil
import subprocess
import sys
from typing import NamedTuple

import eggtile as et
from eggtile.backends.llvm.architectures import machine_spec

# Each target, and the CPU to simulate. LLVM has no model of Apple's M cores.
CPUS = {
    "aarch64-neoverse-n1": "neoverse-n1",
    "aarch64-neoverse-v1": "neoverse-v1",
    "x86-64-v2": "nehalem",
    "x86-64-v3": "skylake",
    "x86-64-v4": "skylake-avx512",
}
GOAL = 0.9  # on ARM
_ITERATIONS = 200
_LOOP = re.compile(r"^(\.LBB\w+):.*\n((?:\t.*\n)*?\t\S+\t\1\n)", re.MULTILINE)
_MULTIPLY = re.compile(r"^\t(fmla|vfmadd\w+|mulps)\t", re.MULTILINE)


class Estimate(NamedTuple):
    block: str
    loop: str
    multiplies: int
    cycles: float
    share: float  # of the peak


def simulator() -> str | None:
    """Older ones lack the Neoverse models."""
    return next(filter(None, (shutil.which(f"llvm-mca-{v}") for v in range(30, 18, -1))), None)


def inner_loop(target: et.Target) -> tuple[str, str]:
    """The block of registers, and the assembly of the loop that fills it."""
    a, b = et.tensor("a", (1024, 1024)), et.tensor("b", (1024, 1024))
    program = et.optimize(a @ b, target, threads=1)
    block = re.findall(r"(\d+ x \d+) in registers", program.explain())[0]
    loops = [label + ":\n" + body for label, body in _LOOP.findall(program.source("asm"))]
    return block, max(loops, key=lambda loop: len(_MULTIPLY.findall(loop)))


def estimate(name: str, tool: str) -> Estimate:
    target = et.Target(f"{name}-linux")
    block, loop = inner_loop(target)
    flags = [f"-mtriple={machine_spec(target).triple}", f"-mcpu={CPUS[name]}"]
    report = subprocess.check_output(
        [tool, *flags, f"-iterations={_ITERATIONS}"], input=loop, text=True
    )
    cycles = int(re.findall(r"Total Cycles: +(\d+)", report)[0]) / _ITERATIONS
    multiplies = len(_MULTIPLY.findall(loop))
    return Estimate(block, loop, multiplies, cycles, multiplies / cycles / target.rates.fma)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("targets", metavar="TARGET", nargs="*", help=", ".join(CPUS))
    parser.add_argument("--show", action="store_true", help="print each loop too")
    args = parser.parse_args()
    if unknown := set(args.targets) - CPUS.keys():
        parser.error(f"there is no model for {min(unknown)}. Choose from {', '.join(CPUS)}.")
    if not (tool := simulator()):
        parser.error("llvm-mca 19 or later was not found. Install llvm-22.")
    found = {name: estimate(name, tool) for name in args.targets or CPUS}
    for one in found.values() if args.show else ():
        print(one.loop)
    print("| Target | Simulated CPU | Block | Multiplications | Cycles | Of peak |")
    print("| --- " * 6 + "|")
    for name, (block, _, multiplies, cycles, share) in found.items():
        print(f"| `{name}` | {CPUS[name]} | {block} | {multiplies} | {cycles:.1f} | {share:.0%} |")
    return int(any(one.share < GOAL for name, one in found.items() if name.startswith("aarch64")))


if __name__ == "__main__":
    sys.exit(main())
