"""`Target`, the targets of this machine, and whether it can run another's code."""

from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cache
from os import PathLike, fsdecode
from typing import Any

from eggtile.errors import DeviceError, InvalidType, Unsupported, located
from eggtile.targets import device, host, names
from eggtile.targets.dots import DotInstruction
from eggtile.targets.facts import (
    Arch,
    ErrorsAt,
    Facts,
    Gpu,
    Rates,
    System,
    changed,
    checked,
    llvm_names,
)
from eggtile.targets.names import machine_names


@dataclass(frozen=True, init=False, repr=False)
class Target:
    """A machine to compile for: `Target("host")`, `Target("aarch64-macos")`, `Target("cuda")`,
    `Target("x86-64-v3,cores=16")`, or a file of your own, `Target("mine.toml")`."""

    name: str
    arch: Arch
    os: System  # this process's, unless the name or the file says otherwise
    bits: int  # of a pointer
    cpu: str  # as LLVM names it; it guides instruction scheduling
    features: frozenset[str]  # as LLVM names them; they decide which instructions are used
    vector_bytes: int
    registers: int  # vector registers
    cores: int
    l1: int  # bytes a core
    l2: int  # bytes a core
    l3: int  # bytes, shared
    line: int  # bytes
    rates: Rates
    gpu: Gpu | None  # None for a CPU
    dots: tuple[DotInstruction, ...] = ()  # its own, besides those of its architecture

    def __init__(self, name: str | PathLike[str] = "host") -> None:
        if not isinstance(name, str | PathLike):
            kind = type(name).__name__
            raise InvalidType(located(f"a target's name is a string or a path, not {kind}"))
        if isinstance(name, PathLike) or names.is_file(name):
            found = _from_file(fsdecode(name))
        else:
            found = _parsed(name)
        vars(self).update(vars(found))

    def replace(self, **facts: Any) -> "Target":
        """This target with other facts. `rates` and `gpu` may map only those that change, and
        `features` may list changes, as in ["+avx512f", "-fma"]."""
        with ErrorsAt():
            return _made(changed(to_facts(self), facts))

    def __str__(self) -> str:
        """A name and what differs from it, which `Target` reads back."""
        facts = to_facts(self)
        bases = {name: _machine(name) for name in machine_names()}
        if self.name == "host":
            with suppress(Unsupported):
                bases["host"] = _host()
        texts = {
            name: names.spelled(name, to_facts(base), facts)
            for name, base in bases.items()
            if base.arch == self.arch
        }
        return texts.get(self.name) or min(texts.values(), key=len)

    def __repr__(self) -> str:
        """Every fact, in the same words in every process."""
        return f"Target({', '.join(f'{k}={v!r}' for k, v in to_facts(self).items())})"


def to_facts(target: Target) -> dict[str, Any]:
    """JSON-able data, laid out as in a machine's file."""
    facts = {**asdict(target), "features": sorted(target.features)}
    return {key: value for key, value in facts.items() if key != "dots" or value}


def from_facts(facts: Facts) -> Target:
    with ErrorsAt():
        return _made(facts)


def obstacle(target: Target) -> str | None:
    """Why this machine's CPU cannot run the target's code, or None if it can."""
    theirs = f"{target.os} on {target.bits}-bit {target.arch}"
    ours = f"{host.OS} on {host.BITS}-bit {host.architecture()}"
    if theirs != ours:
        return f"it is for {theirs}, not {ours}"
    if missing := target.features - host.FEATURES:
        return f"this CPU lacks {', '.join(sorted(missing))}"
    return None


def runs_here(target: Target) -> bool:
    if not target.gpu:
        return not obstacle(target)
    try:
        able = target.features <= Target("cuda").features
        return able and not gpu_obstacle(target, device.facts(device.current()))
    except (DeviceError, Unsupported):
        return False


def gpu_obstacle(target: Target, gpu: device.Facts) -> str | None:
    """Why a GPU cannot run the target's code, or None if it can."""
    if _runs(target.cpu, gpu.capability):
        return None
    major, minor = gpu.capability
    return f"it is for {target.cpu}, and this GPU ({gpu.name}) is sm_{major}{minor}"


def _runs(cpu: str, capability: tuple[int, int]) -> bool:
    """A cubin runs on later minor versions too, unless its architecture ends in "a"."""
    major, minor = divmod(int(cpu.removeprefix("sm_").removesuffix("a")), 10)
    if cpu.endswith("a"):
        return (major, minor) == capability
    return major == capability[0] and minor <= capability[1]


def _made(facts: Facts) -> Target:
    target = object.__new__(Target)
    vars(target).update(checked(facts))
    return target


def _parsed(text: str, place: str | None = None) -> Target:
    with ErrorsAt(place):
        name, changes = names.parse(text)
    if name == "cuda":
        base = _cuda(device.facts(device.current()), device.package())
    elif names.is_file(name):
        base = _from_file(name)
    else:
        base = _host() if name == "host" else _machine(name)
    with ErrorsAt(place):
        return _made(changed(to_facts(base), changes)) if changes else base


def _from_file(path: str) -> Target:
    with ErrorsAt(path):
        extends, facts = names.read(path)
    base = to_facts(_parsed(extends, path)) if extends else None
    with ErrorsAt(path):
        return _made(changed(base, facts) if base else {"os": host.OS, "gpu": None, **facts})


@cache
def _machine(name: str) -> Target:
    return _from_file(str(names.MACHINES / f"{name}.toml"))


@cache
def _host() -> Target:
    """The most capable file that this CPU can run gives the rates, and the system the rest."""
    runnable = [
        t
        for t in map(_machine, machine_names())
        if (t.arch, t.bits) == (host.architecture(), host.BITS)
        and t.bits == 64  # as runtime/entry.ll lays out Python's objects
        and t.features <= host.FEATURES
        and (not t.cpu.startswith("apple") or host.CPU.startswith("apple"))
    ]
    if not runnable:
        machine = f"{host.BITS}-bit {host.architecture()}, {host.CPU}"
        needs = "a 64-bit Python on AArch64, or on x86 with SSE4.2"
        raise Unsupported(located(f"this machine ({machine}) is not supported. It takes {needs}."))
    best = max(runnable, key=lambda t: (t.cpu[:5] == host.CPU[:5] == "apple", len(t.features)))
    known = llvm_names(best.arch)
    return best.replace(
        name="host",
        os=host.OS,
        cpu=host.CPU if host.CPU in known["cpus"] else best.cpu,
        features=host.FEATURES.intersection(known["features"]),
        cores=host.cores(),
        **host.caches(),
    )


@cache
def _cuda(gpu: device.Facts, package: str) -> Target:
    major, minor = gpu.capability
    cpus = [cpu for cpu in llvm_names("nvgpu")["cpus"] if _runs(cpu, gpu.capability)]
    if not cpus:
        why = "eggtile needs 8.0 or later" if major < 8 else "that is not supported yet"
        raise Unsupported(
            located(f"this GPU ({gpu.name}) has compute capability {major}.{minor}, and {why}")
        )
    nearest = _machine("cuda-sm80" if major == 8 else "cuda-sm90")
    features = set(nearest.features)
    if cpus[-1] != "sm_90a":
        features.discard("wgmma")
    if package != device.BINDINGS:
        features.discard("tensor_maps")
    reached = 0.9 * gpu.bandwidth / (nearest.rates.ghz * 1e9)  # a copy gets nine tenths of the pins
    return nearest.replace(
        name="cuda",
        cpu=cpus[-1],
        features=features,
        cores=gpu.multiprocessors,
        l1=gpu.shared_bytes,
        l2=gpu.l2_bytes // gpu.multiprocessors,
        l3=gpu.l2_bytes,
        rates={"memory_shared": round(reached) or nearest.rates.memory_shared},
        gpu={
            "block_bytes": gpu.block_bytes,
            "warps": gpu.threads // 32,
            "register_file": gpu.registers,
            "double": 1 / max(gpu.single_to_double, 1),
        },
    )
