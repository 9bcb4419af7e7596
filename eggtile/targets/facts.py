"""What is known of a machine, laid out as in its file, and the checks that it must pass."""

import tomllib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict, dataclass, fields
from functools import cache
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Literal, TypeAlias, TypeVar, assert_never, get_args

from eggtile.errors import Error, InvalidType, InvalidValue, Unsupported, user_line
from eggtile.targets.dots import DotInstruction, checked_dot

Arch: TypeAlias = Literal["x86", "arm", "nvgpu"]
System: TypeAlias = Literal["linux", "macos", "windows"]
Facts: TypeAlias = Mapping[str, Any]
T = TypeVar("T", "Rates", "Gpu")

SYSTEMS: tuple[System, ...] = get_args(System)
TABLES = ("rates", "gpu")
_COUNTS = ("registers", "cores", "l1", "l2", "l3", "line")
_NAMES = ["name", "arch", "os", "bits", "cpu", "features", "vector_bytes", *_COUNTS, *TABLES]
_FOREIGN = {
    "AMD GPUs": ("amdgpu", "amdgcn", "gfx", "rocm", "hip"),
    "Ascend NPUs": ("ascend",),
}
NO_ARM32 = (
    "32-bit ARM is not supported, as its vectors flush subnormal numbers to zero. "
    'Use "aarch64", or "x86-32" for a 32-bit target.'
)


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


@dataclass(frozen=True)
class ErrorsAt:
    """Errors from inside this context start with the place, which by default is the user's line."""

    place: str | None = None

    def __enter__(self) -> None:
        return None

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Error):
            error.args = (f"{self.place or user_line()}: {error}",)


@cache
def llvm_names(arch: Arch) -> dict[str, list[Any]]:
    """The `cpus`, `features` and `dots` that LLVM knows."""
    return tomllib.loads(Path(__file__).with_name(f"{arch}.toml").read_text("utf-8"))


@cache
def built_in_dots(arch: Arch) -> tuple[DotInstruction, ...]:
    return _dots(arch, llvm_names(arch).get("dots", ()))


def changed(facts: Facts, changes: Facts) -> dict[str, Any]:
    """A table may map only what changes, and features may all be "+this" or "-that"."""
    result = {**facts, **changes}
    for table in TABLES:
        if isinstance(changes.get(table), Mapping) and facts.get(table):
            result[table] = {**facts[table], **changes[table]}
    names = changes.get("features")
    if isinstance(names, list | tuple | set | frozenset) and names:
        signed = [name for name in names if isinstance(name, str) and name[:1] in ("+", "-")]
        if len(signed) == len(names):
            lost = _features(facts["arch"], [name[1:] for name in signed if name[0] == "-"])
            gained = {name[1:] for name in signed if name[0] == "+"}
            result["features"] = sorted(gained.union(facts["features"]) - lost)
        elif signed:
            raise InvalidValue("give every feature a sign, to add or remove it, or else none")
    return result


def checked(facts: Facts) -> dict[str, Any]:
    """The fields of a Target."""
    facts = {"dots": (), **facts}
    _check_keys("fact", facts, [*_NAMES, "dots"])
    if not isinstance(facts["name"], str):
        raise InvalidType(f"a target's name is a string, not {facts['name']!r}")
    refuse_foreign(str(facts["arch"]))
    arch: Arch = _one_of("arch", facts["arch"], list(get_args(Arch)))
    found: dict[str, Any] = {
        "name": facts["name"],
        "arch": arch,
        "os": _one_of("os", facts["os"], list(SYSTEMS)),
        "bits": _one_of("bits", facts["bits"], [32, 64]),
        "cpu": _one_of("cpu", facts["cpu"], llvm_names(arch)["cpus"]),
        "features": _features(arch, facts["features"]),
        "vector_bytes": _one_of("vector_bytes", facts["vector_bytes"], [16, 32, 64]),
        **{fact: _count(fact, facts[fact]) for fact in _COUNTS},
        "rates": _table("rates", Rates, facts["rates"]),
        "gpu": None,
        "dots": _dots(arch, facts["dots"]),
    }
    if found["line"].bit_count() != 1:
        raise InvalidValue(f"line must be a power of two, not {found['line']}")
    match arch:
        case "x86":
            if (found["os"], found["bits"]) == ("macos", 32):
                raise Unsupported("macOS runs no 32-bit code. Choose linux or windows.")
        case "arm":
            if found["bits"] == 32:
                raise Unsupported(NO_ARM32)
            found["features"] |= {"fp-armv8", "neon"}  # the calling convention needs them
        case "nvgpu":
            if found["bits"] == 32:
                raise Unsupported("code for a GPU has 64-bit pointers. Set bits to 64.")
            found["gpu"] = _table("gpu", Gpu, facts["gpu"])
        case _:
            assert_never(arch)
    if found["gpu"] is None and facts["gpu"] is not None:
        raise InvalidValue(f"a target whose arch is {arch} has no gpu table")
    return found


def refuse_foreign(name: str) -> None:
    for what, prefixes in _FOREIGN.items():
        if name.lower().startswith(prefixes):
            raise Unsupported(
                f"{name!r} is not supported: eggtile has no back end for {what}. "
                "It compiles for x86, arm and nvgpu; `eggtile targets` lists the machines."
            )


def _check_keys(what: str, given: Collection[str], known: list[str]) -> None:
    for key in given:
        _one_of(what, key, known)
    if missing := [key for key in known if key not in given]:
        raise InvalidValue(f"the target lacks the {what} {missing[0]!r}")


def _one_of(what: str, value: object, known: list[Any]) -> Any:
    if not isinstance(value, str | Integral) or value not in known:
        listed = ", ".join(map(str, known))
        raise InvalidValue(f"unknown {what} {value!r} for a target. Choose from {listed}.")
    return known[known.index(value)]


def _count(fact: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise InvalidType(f"{fact} must be an integer, not {value!r}")
    if not 0 < int(value) <= 2**48:
        raise InvalidValue(f"{fact} must be from 1 to 2**48, not {value}")
    return int(value)


def _features(arch: Arch, names: object) -> frozenset[str]:
    if isinstance(names, str) or not isinstance(names, Iterable):
        raise InvalidType(f"features must be a set of names, not {names!r}")
    return frozenset(_one_of("feature", name, llvm_names(arch)["features"]) for name in names)


def _dots(arch: Arch, entries: object) -> tuple[DotInstruction, ...]:
    if not isinstance(entries, list | tuple):
        raise InvalidType(f"dots must be a list of tables, each written [[dots]], not {entries!r}")
    if entries and arch == "nvgpu":
        raise Unsupported("only a CPU's file can list dot instructions")
    dots = tuple(map(checked_dot, entries))
    for dot in dots:
        with ErrorsAt(f"the dot instruction {dot.name}"):
            _features(arch, dot.features)
    return dots


def _table(name: str, kind: type[T], given: object) -> T:
    table = asdict(given) if isinstance(given, kind) else given
    if not isinstance(table, Mapping):
        raise InvalidType(f"{name} must be a mapping of names to numbers, not {given!r}")
    what = "rate" if kind is Rates else "GPU fact"
    _check_keys(what, table, [field.name for field in fields(kind)])
    for key, value in table.items():
        if (
            isinstance(value, bool)
            or not isinstance(value, Real)
            or value <= 0
            or not value < 2**48
        ):
            raise InvalidValue(f"the {what} {key} must be positive, and below 2**48, not {value!r}")
    return kind(**{key: float(value) for key, value in table.items()})
