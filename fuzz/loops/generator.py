"""Drawing a function's source from `grammar.py`, and the arguments of its calls."""

import functools
import random
import re
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from fuzz.loops import grammar, sizes
from fuzz.programs.generator import with_gaps

_STARTS = {"loops": "top", "sizes": "sizing"}
_FIELD = re.compile(r"<([a-z_]+)(:\d)?>")
_WEIGHT = re.compile(r"(wild|[\d.]+)\* ")
_DEEPEST = 10  # rules within rules, after which these give their plainest alternatives
_RECURSIVE = ("statement", "value", "condition", "some", "mask")
_MOST_LOOPS = 2  # around a <loop>
_LONGEST = 14  # lines, without the prelude


class _Stuck(Exception):
    """An alternative needs what is not in scope."""


@functools.cache
def _rules(is_float):
    """For each rule, its alternatives with their weights."""

    def weighted(text):
        found = _WEIGHT.match(text := text.strip())
        return (found[1], text[found.end() :]) if found else ("1", text)

    typed = grammar.OF_FLOATS if is_float else grammar.OF_INTEGERS
    inline, blocks = grammar.EXPRESSIONS | sizes.EXPRESSIONS | typed, grammar.BLOCKS | sizes.BLOCKS
    split = {name: re.split(r"\s\|\s", text) for name, text in inline.items()}
    split |= {name: text.strip().split("\n\n") for name, text in blocks.items()}
    return {name: [*map(weighted, texts)] for name, texts in split.items()}


class _Writer:
    """A scope is a tuple of (kind, name), the innermost last."""

    def __init__(self, rng, is_float, is_wild):
        self.rng, self.rules, self.is_wild = rng, _rules(is_float), is_wild
        self.names = Counter()

    def expand(self, rule, scope=(), depth=0):
        if rule not in self.rules:
            names = [name for kind, name in scope if kind == rule]
            if not names:
                raise _Stuck
            return names[-1] if self.rng.random() < 0.4 else self.rng.choice(names)
        if rule == "loop" and sum(kind == "block" for kind, _ in scope) >= _MOST_LOOPS:
            raise _Stuck
        weights, texts = zip(*self.rules[rule], strict=True)
        weights = [0.4 * self.is_wild if w == "wild" else float(w) for w in weights]
        is_deep = depth > _DEEPEST and rule in _RECURSIVE
        for text in [*self.rng.choices(texts, weights, k=0 if is_deep else 6), texts[0]]:
            try:
                return self.fill(text, scope, depth + 1)
            except _Stuck:
                continue
        raise _Stuck

    def fill(self, template, scope=(), depth=0):
        new_name, labelled = functools.cache(self._new_name), {}
        template = re.sub(r"\$([a-z])", lambda found: new_name(found[1]), template)

        def field(scope, found):
            if found[2] and found[0] in labelled:
                return labelled[found[0]]
            labelled[found[0]] = text = self.expand(found[1], scope, depth)
            return text

        lines, declared = [], []  # the least indent at which each holds, its kind and its name
        for line in template.split("\n"):
            code, _, comment = line.partition("  # ")
            indent, opens = len(code) - len(code.lstrip()), code.endswith(":") and "\n" in template
            declared = [entry for entry in declared if entry[0] <= indent]
            own = [(indent + opens, *item.split()) for item in comment.split(", ") if item]
            if code.lstrip().startswith(("for ", "while ", "def ")):
                own.append((indent + 1, "block", ""))
            # A comprehension's names are in scope on its own line.
            visible = declared + own * (not opens and " for " in code)
            inner = (*scope, *(entry[1:] for entry in visible))
            text = _FIELD.sub(functools.partial(field, inner), code)
            if code != "pass":
                lines.append(text.replace("\n", "\n" + " " * indent))
            declared += own
        return "\n".join(lines)

    def _new_name(self, letter):
        self.names[letter] += 1
        return f"{letter}{self.names[letter]}"


def _mentions(text, name):
    return re.search(rf"(?<![\w.]){name}\b", text)


def _source(rng, start, is_float, is_wild):
    writer = _Writer(rng, is_float, is_wild)
    body = "\n".join(writer.expand(start) for _ in range(rng.choice([1, 1, 1, 2])))
    lacks_loop = start == "top" and not re.search(r"\b(for|while) ", body)
    if body.count("\n") >= _LONGEST or lacks_loop:
        return _source(rng, start, is_float, is_wild)
    variables = [name for name in grammar.PRELUDE if _mentions(body, name)]
    prelude = [writer.fill(grammar.PRELUDE[name]) for name in variables]
    results = [grammar.RETURNED.get(name, name) for name in variables]
    results += re.findall(r"(?m)^(r\d+) = ", body)
    results += re.findall(r"(?m)^ +([xa]), \w+ = ", body)[:1]  # which of two that swap it now is
    text = "\n".join([*prelude, body, "return RESULTS"])
    text = text.replace("RESULTS", f"[{', '.join(results)}]")
    arguments = [name for name in grammar.ARGUMENTS if name == "x" or _mentions(text, name)]
    lines = [f"def program({', '.join(arguments)}):", "n = len(x)", *text.split("\n")]
    return "\n    ".join(lines)


@dataclass(frozen=True)
class Call:
    """Its data are small whole numbers, whatever their dtype, but for any NaN."""

    seed: int
    dtype: str
    n: int
    k: int
    layouts: tuple[int | None, ...]  # of x, y, a and b: None is dense, and -1 is Fortran's
    is_stray: bool = False  # whether one of `idx` is out of range
    is_twice: bool = False  # whether `y` is `x`
    has_nan: bool = False

    def arguments(self, names, dtype=None):
        rng, n = np.random.default_rng(self.seed), self.n
        made = {}
        for name, layout in zip("xyab", self.layouts, strict=True):
            array = rng.integers(-4, 5, (n,) * (1 + (name in "ab"))).astype(dtype or self.dtype)
            if self.has_nan:
                array.flat[rng.integers(array.size)] = np.nan
            if layout is not None:
                array = np.asfortranarray(array) if layout < 0 else with_gaps(array, layout)
            made[name] = array
        made["y"] = made["x" if self.is_twice else "y"]
        made["w"] = rng.integers(-2, 3, 3).astype(dtype or self.dtype)
        made["idx"], made["starts"] = rng.integers(0, n, n), np.sort(rng.integers(0, n + 1, n + 1))
        if self.is_stray:
            made["idx"][rng.integers(n)] = rng.choice([n, n + 5, -n - 1, -1])
        made["k"] = self.k
        made["alpha"] = float(rng.choice([0.5, -2])) if "float" in self.dtype else 2
        return [made[name] for name in names]


def drafts(seed, front_end):
    """Sources, each with its calls. The first that is fit to be compared is the seed's program."""
    rng = random.Random(f"{front_end} {seed}")
    while True:
        dtype = rng.choice(["float64", "float64", "float32", "int64", "int64", "int32"])
        is_wild = rng.random() < 0.25
        source = _source(rng, _STARTS[front_end], "float" in dtype, is_wild)
        n = rng.choice([9, 10, 11, 12, 13, 16, 17, 21, 35])
        layouts = tuple(rng.choice([*[None] * 30, -1, -1, *range(7)]) for _ in range(4))
        lengths, ks = [n] * 3, [rng.randrange(n)] * 3
        if _mentions(source, "k") and rng.random() < 0.3:
            lengths, ks = [n] * 6, rng.sample(range(n), 6)
        elif rng.random() < 0.04:
            lengths, ks = [n, n + 1, n + 3, n + 2, 4], [3] * 5
        is_twice = rng.random() < 0.05
        calls = [
            Call(rng.randrange(10**6), dtype, n, k, layouts, is_twice=is_twice)
            for n, k in zip(lengths, ks, strict=True)
        ]
        calls[1] = replace(calls[1], is_stray=is_wild)
        calls.append(replace(calls[0], has_nan="float" in dtype))
        yield source, calls
