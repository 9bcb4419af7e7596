"""Targets as text: a name with changes, as in "aarch64-macos,cores=8,+lse", or a machine file."""

import difflib
import json
import tomllib
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from eggtile.errors import InvalidType, InvalidValue, Unsupported
from eggtile.targets.facts import NO_ARM32, SYSTEMS, TABLES, Arch, Facts, refuse_foreign

MACHINES = Path(__file__).with_name("machines")
DEFAULTS: dict[Arch, str] = {"x86": "x86-64-v3", "arm": "aarch64", "nvgpu": "cuda-sm90"}

_LOCAL = ("host", "cuda")
_WORDS = ("name", "arch", "os", "cpu")  # the facts that are not numbers
_ARM32 = ("armv5", "armv6", "armv7", "arm32", "armhf", "armel", "aarch32", "thumb")
_SYNONYMS = {"arm64": "aarch64", "amd64": "x86", "i386": "x86-32", "i686": "x86-32"}
_LONGEST_FILE = 1 << 20


@cache
def machine_names() -> tuple[str, ...]:
    return tuple(sorted(file.stem for file in MACHINES.glob("*.toml")))


def is_file(text: str) -> bool:
    return text.lower().endswith(".toml")


def parse(text: str) -> tuple[str, dict[str, Any]]:
    """A machine's name, "host", "cuda" or a file's path, and the facts to change in it."""
    name, *settings = (part.strip() for part in text.split(","))
    changes: dict[str, Any] = {}
    if not is_file(name):
        rest, _, system = name.rpartition("-")
        if rest and system in SYSTEMS:
            name, changes["os"] = rest, system
        name = _known(name)
    for setting in settings:
        key, equals, word = (part.strip() for part in setting.partition("="))
        table, dot, entry = key.partition(".")
        if setting.startswith(("+", "-")):
            changes.setdefault("features", []).append(setting)
        elif not equals or key in ("features", *TABLES):
            raise InvalidValue(
                f"cannot read {setting!r} in the target {text!r}. "
                "A change looks like cores=8, rates.ghz=2.5, +avx2 or -fma."
            )
        elif key == "dots":
            changes[key] = _json(unquote(word))
        elif dot and table in TABLES:
            changes.setdefault(table, {})[entry] = _number(word)
        else:
            changes[key] = unquote(word, errors="surrogatepass") if key in _WORDS else _number(word)
    return name, changes


def spelled(name: str, base: Facts, facts: Facts) -> str:
    """The text that `parse` reads as these facts, given those of the machine that has the name."""
    # A machine file's system can depend on the process that reads it, so it is always said.
    implied = facts["os"] == base["os"] and (name in _LOCAL or base["gpu"])
    parts = [name if implied else f"{name}-{facts['os']}"]
    for key, value in facts.items():
        if value == base.get(key) or key == "os":
            continue
        if key == "dots":
            parts.append(f"dots={quote(json.dumps(value, separators=(',', ':')))}")
        elif key == "features":
            parts += [f"+{feature}" for feature in value if feature not in base[key]]
            parts += [f"-{feature}" for feature in base[key] if feature not in value]
        elif key in TABLES:
            parts += [f"{key}.{k}={v!r}" for k, v in value.items() if v != base[key][k]]
        else:  # with no dot, so that it cannot pass for a file's name
            word = quote(str(value), errors="surrogatepass").replace(".", "%2E")
            parts.append(f"{key}={word}")
    return ",".join(parts)


def read(path: str) -> tuple[str | None, dict[str, Any]]:
    """The target that a machine file extends, if any, and the facts that it gives."""
    try:
        with open(path, "rb") as file:
            data = file.read(_LONGEST_FILE + 1)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InvalidValue(f"cannot read this machine file: {cause}") from None
    if len(data) > _LONGEST_FILE:
        raise InvalidValue("this is too long to be a machine file")
    try:
        facts = tomllib.loads(data.decode().removeprefix("\ufeff"))
    except UnicodeError:
        raise InvalidValue("this machine file is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise InvalidValue(f"this machine file is not valid TOML: {error}") from None
    extends = facts.pop("extends", None)
    if extends is None:
        if "arch" not in facts:
            raise InvalidValue(
                'a machine file gives every fact, or extends a target: extends = "x86-64-v3"'
            )
    elif not (isinstance(extends, str) and extends) or is_file(extends.split(",")[0].strip()):
        raise InvalidType(f'extends names a built-in target, such as "aarch64", not {extends!r}')
    return extends, {"name": Path(path).stem, **facts}


def _known(name: str) -> str:
    for arch, default in DEFAULTS.items():
        if name == arch:
            return default
    known = [*_LOCAL, *machine_names()]
    if name in known:
        return name
    refuse_foreign(name)
    if name.lower().startswith(_ARM32):
        raise Unsupported(NO_ARM32)
    close = [
        *(ours for theirs, ours in _SYNONYMS.items() if name.lower().startswith(theirs)),
        *(ours for ours in known if len(name) > 1 and ours.endswith(name.lower())),
        *difflib.get_close_matches(name.lower(), known, 1),
    ]
    raise InvalidValue(
        f"unknown target {name!r}. {f'Did you mean {close[0]!r}? ' if close else ''}"
        f"The targets are {', '.join(known)}. Add -linux, -macos or -windows for another system, "
        "or give the path of a .toml machine file."
    )


def _json(word: str) -> Any:
    """What is not JSON stays as it is, for the check of its fact to name."""
    try:
        return json.loads(word)
    except (ValueError, RecursionError):
        return word


def _number(word: str) -> int | float | str:
    """What is no number stays as it is, for the check of its fact to name."""
    for kind in (int, float):
        try:
            return kind(word)
        except ValueError:
            continue
    return word
