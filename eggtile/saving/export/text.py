"""Users' names as C: identifiers, and text that can end neither a comment nor a string."""

import re
import unicodedata
from collections.abc import Iterable

from eggtile.errors import InvalidType, InvalidValue, located

BANNER = "/* Written by eggtile."  # how each text file starts, by which we know it for ours

_LONGEST = 48
_NAME = re.compile(r"[A-Za-z](_?[A-Za-z0-9])*")
# Our own prefix, headers that the generated code includes, and what Windows takes for devices.
_TAKEN = re.compile(r"eggtile(_.*)?|stddef|stdint|stdlib|cuda|con|prn|aux|nul|(com|lpt)\d", re.I)
_HAZARD = re.compile(r"""["\\]|(?<=\?)\?|(?<=\*)/|(?<=/)\*|[^ -~]""")
_SHORT = {'"': '\\"', "\\": "\\\\", "?": "\\?", "\n": "\\n", "\t": "\\t"}


def checked_name(name: object) -> str:
    """A program's name starts its files' names and its symbols."""
    if not isinstance(name, str):
        raise InvalidType(located(f"an export's name is a string, not {name!r}"))
    if len(name) > _LONGEST or not _NAME.fullmatch(name):
        rule = f"up to {_LONGEST} ASCII letters and digits, with single underscores between them"
        raise InvalidValue(located(f"{name!r} cannot name an export; use {rule}, a letter first"))
    if _TAKEN.fullmatch(name):
        raise InvalidValue(located(f"the name {name!r} is reserved; export under another"))
    return name


def identifiers(prefix: str, names: Iterable[str]) -> list[str]:
    """They differ even in upper case, and the prefix keeps them from being keywords."""
    found: dict[str, str] = {}
    for position, name in enumerate(names):
        bare = "".join(
            c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c)
        )
        words = re.findall("[A-Za-z0-9]+", bare[:_LONGEST]) or [str(position)]
        word = "_".join([prefix, *words])
        while word.upper() in found:
            word += f"_{position}"
        found[word.upper()] = word
    return [*found.values()]


def literal(text: str) -> str:
    """A string in ASCII, whose value is the text in UTF-8."""
    return '"' + _HAZARD.sub(lambda match: _escape(match[0]), text) + '"'


def harmless(text: str) -> str:
    """For a comment: as in a string, except that letters of any script stay legible."""
    return _HAZARD.sub(lambda match: match[0] if match[0].isalnum() else _escape(match[0]), text)


def _escape(character: str) -> str:
    octets = character.encode("utf-8", "surrogatepass")
    return _SHORT.get(character) or "".join(f"\\{octet:03o}" for octet in octets)


def block(head: str, lines: Iterable[str], tail: str = "") -> str:
    body = (f"  {line}" for text in lines for line in text.splitlines())
    return "\n".join([f"{head} {{", *body, f"}}{tail}"])
