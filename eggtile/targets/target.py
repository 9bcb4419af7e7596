"""A machine's facts: reading them from its file, and checking them."""

import math
import tomllib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict, dataclass, fields
from functools import cache
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Literal, TypeVar

from eggtile.errors import InvalidType, InvalidValue, Unsupported, located
from eggtile.targets import device, host

T = TypeVar("T", "Rates", "Gpu")

_FOLDER = Path(__file__).parent
_PLANNED = ("aarch64", "arm")


@dataclass(frozen=True)
class Rates:
    """The [rates] table of a machine's file. A new rate is a field here and a line in each file."""

    ghz: float
    fma: float  # vector FMAs a cycle
    loads: float  # vectors a cycle
    stores: float
    latency: float  # cycles, of an FMA
    simple: float  # cycles a vector of float32, for each cost class of the op table
    compound: float
    divide: float
    polynomial: float
    heavy: float
    l2: float  # bytes a cycle that one core can read from each level
    l3: float
    memory: float
    memory_shared: float  # the same, for all cores together
    launch: float  # cycles to hand work to the other threads and see it done


@dataclass(frozen=True)
class Gpu:
    """The [gpu] table of a GPU's file. There a core is a multiprocessor, `l1` its shared memory,
    `l3` the cache that all share and `l2` one's part of that. Rates count a warp as a vector."""

    block_bytes: float  # of shared memory, that one block may use
    warps: float  # resident on a core
    register_file: float  # 32-bit registers a core
    double: float  # the rate of float64 arithmetic, over that of float32
    mma: float  # multiply-adds a cycle, by the warps' matrix instructions
    wgmma: float  # the same, by the warpgroups'
    wait: float  # cycles, for a load from memory


@dataclass(frozen=True, init=False, repr=False)
class Target:
    """A machine to compile for: `Target("host")`, `Target("x86-64-v3")`, `Target("cuda")`."""

    name: str
    arch: Literal["x86", "nvgpu"]
    os: Literal["linux", "macos", "windows"]  # this process's, unless the file names one
    bits: int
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
    gpu: Gpu | None

    def __init__(self, name: str = "host") -> None:
        if not isinstance(name, str):
            raise InvalidType(located(f"a target's name is a string, not {type(name).__name__}"))
        if name == "cuda":
            found = _cuda(device.facts(device.current()), device.package())
        else:
            found = _host() if name == "host" else _machine(name)
        vars(self).update(vars(found))

    def replace(self, **facts: Any) -> "Target":
        """This target with other facts. `rates` and `gpu` may map only those that change."""
        for table in ("rates", "gpu"):
            if isinstance(facts.get(table), Mapping) and (known := getattr(self, table)):
                facts[table] = {**asdict(known), **facts[table]}
        return from_facts({**vars(self), **facts})

    def __repr__(self) -> str:
        """Every fact, in the same words in every process."""
        return f"Target({', '.join(f'{k}={v!r}' for k, v in to_facts(self).items())})"


def to_facts(target: Target) -> dict[str, Any]:
    """JSON-able data, laid out as in a machine's file."""
    return {**asdict(target), "features": sorted(target.features)}


def from_facts(facts: Mapping[str, Any]) -> Target:
    _check_keys("fact", facts, [field.name for field in fields(Target)])
    if not isinstance(facts["name"], str):
        raise InvalidType(located(f"a target's name is a string, not {facts['name']!r}"))
    arch = _one_of("arch", facts["arch"], ["x86", "nvgpu"])
    target = object.__new__(Target)
    vars(target).update(
        {fact: _count(fact, facts[fact]) for fact in ("cores", "l1", "l2", "l3")},
        name=facts["name"],
        arch=arch,
        os=_one_of("os", facts["os"], ["linux", "macos", "windows"]),
        bits=_one_of("bits", facts["bits"], [64]),
        cpu=_one_of("cpu", facts["cpu"], llvm_names(arch)["cpus"]),
        features=_features(arch, facts["features"]),
        vector_bytes=_one_of("vector_bytes", facts["vector_bytes"], [16, 32, 64]),
        registers=_count("registers", facts["registers"]),
        line=_count("line", facts["line"]),
        rates=_table("rates", Rates, facts["rates"]),
        gpu=_table("gpu", Gpu, facts["gpu"]) if arch == "nvgpu" else None,
    )
    if target.line.bit_count() != 1:
        raise InvalidValue(located(f"line must be a power of two, not {target.line}"))
    return target


def obstacle(target: Target) -> str | None:
    """Why this machine's CPU cannot run the target's code, or None if it can."""
    if (target.arch, target.os) != (host.architecture(), host.OS):
        return f"it is for {target.os} on {target.arch}, not {host.OS} on {host.architecture()}"
    if missing := target.features - host.FEATURES:
        return f"this CPU lacks {', '.join(sorted(missing))}"
    return None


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


@cache
def llvm_names(arch: str) -> dict[str, list[str]]:
    """The `cpus` and `features` that LLVM knows."""
    return tomllib.loads((_FOLDER / f"{arch}.toml").read_text("utf-8"))


def machine_names() -> list[str]:
    return sorted(file.stem for file in (_FOLDER / "machines").glob("*.toml"))


@cache
def _machine(name: str) -> Target:
    if name not in machine_names():
        known = f"The targets are {', '.join(['host', 'cuda', *machine_names()])}."
        if name.startswith(_PLANNED):
            raise Unsupported(located(f"the target {name!r} is not supported yet. {known}"))
        raise InvalidValue(located(f"unknown target {name!r}. {known}"))
    facts = tomllib.loads((_FOLDER / "machines" / f"{name}.toml").read_text("utf-8"))
    return from_facts({"name": name, "os": host.OS, "gpu": None, **facts})


@cache
def _host() -> Target:
    runnable = [t for t in map(_machine, machine_names()) if not t.gpu and not obstacle(t)]
    if not runnable:
        raise Unsupported(
            located(f"this machine ({host.architecture()}, {host.CPU}) is not supported yet")
        )
    best = max(runnable, key=lambda t: (t.cpu == host.CPU, len(t.features)))
    known = llvm_names(best.arch)
    return best.replace(
        name="host",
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


def _check_keys(what: str, given: Collection[str], known: list[str]) -> None:
    for key in given:
        _one_of(what, key, known)
    if missing := [key for key in known if key not in given]:
        raise InvalidValue(located(f"the target lacks the {what} {missing[0]!r}"))


def _one_of(what: str, value: object, known: list[Any]) -> Any:
    if not isinstance(value, str | Integral) or value not in known:
        listed = ", ".join(map(str, known))
        raise InvalidValue(located(f"unknown {what} {value!r} for a target. Choose from {listed}."))
    return known[known.index(value)]


def _count(fact: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise InvalidType(located(f"{fact} must be an integer, not {value!r}"))
    if not 0 < int(value) <= 2**48:
        raise InvalidValue(located(f"{fact} must be from 1 to 2**48, not {value}"))
    return int(value)


def _features(arch: str, names: object) -> frozenset[str]:
    if isinstance(names, str) or not isinstance(names, Iterable):
        raise InvalidType(located(f"features must be a set of names, not {names!r}"))
    return frozenset(_one_of("feature", name, llvm_names(arch)["features"]) for name in names)


def _table(name: str, kind: type[T], given: object) -> T:
    table = asdict(given) if isinstance(given, kind) else given
    if not isinstance(table, Mapping):
        raise InvalidType(located(f"{name} must be a mapping of names to numbers, not {given!r}"))
    what = "rate" if kind is Rates else "GPU fact"
    _check_keys(what, table, [field.name for field in fields(kind)])
    for key, value in table.items():
        if not isinstance(value, Real) or not 0 < float(value) < math.inf:
            raise InvalidValue(located(f"the {what} {key} must be positive, not {value!r}"))
    return kind(**{key: float(value) for key, value in table.items()})
