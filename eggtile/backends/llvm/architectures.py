"""What LLVM is told, and which of its intrinsics are called, for each architecture."""

import re
from typing import NamedTuple, NoReturn, assert_never

from eggtile.errors import Unsupported, located
from eggtile.targets import Target
from eggtile.targets.facts import llvm_names

_SYSTEMS = {"linux": "unknown-linux-gnu", "macos": "apple-macosx11.0", "windows": "pc-windows-msvc"}
_X86_BASELINE = frozenset({"cmov", "cx8", "sse", "sse2"})  # the calling convention needs them
_DEFINITION = re.compile(r"^(define .* (?:nounwind|#\d+)) \{$", re.MULTILINE)
_EXTREMUM = re.compile(
    r"(%[\w.]+) = (?:tail )?call [^@\n]*@llvm\.([su])(min|max)\.(i\d+)"
    r"\(\4 (?:noundef )?([-%\w.]+), \4 (?:noundef )?([-%\w.]+)\).*"
)
_SELECTION = re.compile(r"= select i1 [^!\n]*$", re.MULTILINE)


class MachineSpec(NamedTuple):
    """What makes one of LLVM's target machines."""

    triple: str
    cpu: str
    flags: str


class Intrinsic(NamedTuple):
    """Two lines of IR."""

    declaration: str
    call: str


def machine_spec(target: Target) -> MachineSpec:
    """The target's features, and none of the others that its CPU's name would bring."""
    system = _SYSTEMS[target.os]
    match target.arch:
        case "x86":
            wanted = target.features | _X86_BASELINE | ({"64bit"} if target.bits == 64 else set())
            flags = [f"-{name}" for name in llvm_names("x86")["features"] if name not in wanted]
            flags += [f"+{name}" for name in sorted(wanted)]
            if target.vector_bytes == 64:
                flags.append("-prefer-256-bit")
            if wanted & {"avx512vnni", "avxvnni"}:  # or LLVM splits vpdpwssd, to shorten its chain
                flags.append("+fast-dpwssd")
            family = "x86_64" if target.bits == 64 else "i686"
            return MachineSpec(f"{family}-{system}", target.cpu, ",".join(flags))
        case "arm":  # a name brings hundreds here, so it reaches LLVM only through `tuned`
            flags = [f"+{name}" for name in sorted(target.features)]
            family = "arm64" if target.os == "macos" else "aarch64"
            return MachineSpec(f"{family}-{system}", "generic", ",".join(flags))
        case "nvgpu":
            _refuse(target)
        case _:
            assert_never(target.arch)


def tuned(text: str, target: Target) -> str:
    """The IR, with its functions scheduled for the target's CPU."""
    if machine_spec(target).cpu == target.cpu:
        return text
    return _DEFINITION.sub(rf'\1 "tune-cpu"="{target.cpu}" {{', text)


def branchless(text: str, target: Target) -> str:
    """Optimised IR, whose selections stay so. For x86, LLVM would turn those that a loop's next
    trip waits for into branches, which the data of a dynamic program then mispredict."""

    def spelled(call: re.Match[str]) -> str:
        name, sign, which, kind, a, b = call.groups()
        test = f'%"{name[1:]}.first"'
        return (
            f"{test} = icmp {sign}{'lt' if which == 'min' else 'gt'} {kind} {a}, {b}\n"
            f"  {name} = select i1 {test}, {kind} {a}, {kind} {b}"
        )

    if target.arch != "x86":
        return text
    return _SELECTION.sub(r"\g<0>, !unpredictable !{}", _EXTREMUM.sub(spelled, text))


def pause(target: Target) -> Intrinsic:
    """One turn of a spin."""
    match target.arch:
        case "x86":
            return _intrinsic("llvm.x86.sse2.pause")
        case "arm":  # `yield` takes no time on most cores, so a loop of them would hog the line
            return _intrinsic("llvm.aarch64.isb", "i32 15")
        case "nvgpu":
            _refuse(target)
        case _:
            assert_never(target.arch)


def store_fence(target: Target) -> Intrinsic:
    """What orders stores that bypassed the caches before the release that publishes them."""
    match target.arch:
        case "x86":
            return _intrinsic("llvm.x86.sse.sfence")
        case "arm":
            return _intrinsic("llvm.aarch64.dmb", "i32 10")  # ishst
        case "nvgpu":
            _refuse(target)
        case _:
            assert_never(target.arch)


def _intrinsic(name: str, argument: str = "") -> Intrinsic:
    kind = argument.partition(" ")[0]
    return Intrinsic(f"declare void @{name}({kind})", f"call void @{name}({argument})")


def _refuse(target: Target) -> NoReturn:
    raise Unsupported(located(f"LLVM makes code for CPUs only, and {target.name} is a GPU"))
