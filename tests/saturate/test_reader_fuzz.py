"""Whatever a rule file holds, it loads or is refused at a line.

EGGTILE_FUZZ_RULES=5000 tries more files.
"""

import os
import random
import re
from pathlib import Path

import pytest

import eggtile as et
from eggtile.errors import RuleError
from eggtile.saturate.engine import Engine
from eggtile.saturate.rulebook import rulebook

CASES = int(os.environ.get("EGGTILE_FUZZ_RULES", "150"))
SEEDS = [
    *(
        re.sub(r";.*", "", path.read_text("utf-8")).replace("no-peak", "floating").strip()
        for name in ("identities", "layout", "scales", "taps", "registers", "stages", "grids")
        for path in Path(et.__file__).parent.rglob(f"{name}.egg")
    ),
    """(datatype Sign (Plus) (Both Sign Sign)) (function least (Tensor) f64 :merge (max old new))
    (rule ((= t (Exp x))) ((set (least t) 0.0) (Both (Plus) (Plus))) :name "a" :ruleset analyse)
    (birewrite (Absolute x) (Sqrt (Multiply x x)) :when ((> (least x) 0.0)) :name "b" :ruleset fast)
    """,
]
ODD = [
    "(", ")", "()", "_", "x", "t", "0", "-1", "0xF", "1e400", "nan", "-0.0", "9223372036854775807",
    '"', '""', '"float32"', '"\0"', '"é>: "', "true", "é", "?0", "\r", "\\", ";", ":when", ":merge",
    "=", "!=", "+", "^", "set", "let", "union", "Output", "Elementwise", "Number", "Tensor", "i64",
    "old", "define", "sort", "function", "tiling", "exact", "include", "py-exec", "panic", "Step",
]  # fmt: skip
GRAMMAR = {
    "T": ["x", "x", "y", "(Exp T)", "(Add T T)", "(Add T F)", "(Sum I T)", "(Map1 S T)"],
    "I": ["-1", "n", "(size T)", "(axis I)", "(+ I I)", "(% I I)", "(to-i64 F)", "(abs I)"],
    "F": ["0.5", "nan", "-inf", "(value T)", "(neg F)", "(^ F F)", "(min F F)", "(own T)"],
    "S": ['"exp"', "(dtype T)", "(+ S S)"],
    "Q": ["(= T T)", "(= I I)", "(< F F)", "(!= S S)", "(floating T)", "(= g G)", "(seen I)"],
    "G": ["(Loop I)", "(Step I I)", "(Use T I)", "(Inline T I G)", "g"],
    "A": ["(union T T)", "(let z T)", "(set (own T) F)", "(seen I)", "(union G G)", "T"],
    "R": ["exact", "exact", "analyse", "fusion", "tiling"],
    "FILE": [
        '(rewrite (Add x y) T :when (Q) :name "r" :ruleset exact)',
        '(rule ((= y (Exp x)) (seen n)\n Q) (A\n A) :name "r" :ruleset R)',
        '(define (d x) T) (rewrite (d y) (d T) :name "r" :ruleset R)',
    ],
}


def mutated(rng):
    tokens = re.findall(r"[()\n]|[^\s()]+", rng.choice(SEEDS))
    for _ in range(rng.randint(1, 2)):
        i = rng.randrange(len(tokens))
        new = rng.choice(rng.choice([ODD, tokens]))
        tokens[i : i + 1] = rng.choice([[], [new], [new], [new, tokens[i]], ["(", tokens[i], ")"]])
    return " ".join(tokens)


def generated(rng):
    def grow(symbol, depth):
        if rng.random() < 0.02:
            return rng.choice(ODD) if rng.random() < 0.5 else grow(rng.choice("TIFSQGA"), depth)
        choice = rng.choice(GRAMMAR[symbol][: 1 if depth > 4 else None])
        return re.sub(r"\b[A-Z]\b", lambda match: grow(match[0], depth + 1), choice)

    return "(relation seen (i64)) (function own (Tensor) f64)\n" + grow("FILE", 0)


@pytest.mark.parametrize("make", [mutated, generated])
def test_a_file_loads_or_is_refused_at_a_line(make):
    loaded = 0
    for seed in range(CASES):
        text = make(random.Random(seed))
        try:
            rules = rulebook([("f.egg", text)], (), "fast")
        except RuleError as error:
            place = re.match(r"f\.egg:(\d+): ", str(error))
            assert place and 1 <= int(place[1]) <= len(text.splitlines()), (text, error)
            continue
        # What the reader lets through, egglog takes: its own errors would be of text never seen.
        commands = dict.fromkeys((*rules.algebra, *rules.scheduling))
        try:
            Engine([c for c in commands if not (c.built_in and c.name)])
        except RuleError as error:
            pytest.fail(f"seed {seed}: {error}")
        loaded += 1
    assert CASES // 50 < loaded < CASES
