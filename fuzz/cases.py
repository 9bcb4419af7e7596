"""A case: which program, how it is compiled, and how far it has been shrunk."""

import json
import random
from dataclasses import asdict, dataclass, field, replace
from functools import cache

from eggtile import Target
from eggtile.options import MATH
from eggtile.saturate.rulebook import GROUPS, catalogue, is_optional
from eggtile.targets.target import obstacle
from fuzz.programs.generator import MAX_SIZE
from tests.backends.llvm.arm.emulator import MACHINES

# The weights keep the slow ones to a modest share of the time.
FRONT_ENDS = {
    "jit": 48,
    "expression": 33,
    "accuracy": 15,
    "onnx": 13,
    "torch": 6,
    "loops": 20,
    "complex": 8,
    "sizes": 10,
}
AS_SOURCE = ("loops", "sizes")  # those that `loops/` draws
NATIVE = {"host": 52, "x86-64-v2": 5, "x86-64-v3": 1, "x86-64-v4": 3}
EMULATED = {"aarch64": 1, "n1": 0.7, "v1": 0.7, "m1": 0.5, "x86-32": 0.6}
GPUS = {"cuda-sm80": 0.8, "cuda-sm90": 1.2}
INTERPRETED = {"tiles": 25, "gpu-tiles": 8, "graph": 40}
BACK_ENDS = NATIVE | EMULATED | GPUS | INTERPRETED
TRACED = "traced"  # for `AS_SOURCE` alone: the graph's interpreter, with nothing compiled


@dataclass(frozen=True)
class Setup:
    """How a program is compiled and run. The defaults are the plainest."""

    back_end: str = "host"
    math: str = "exact"
    threads: int = 1
    machine: int | None = (
        None  # the seed of odd facts, with which small programs get every schedule
    )
    noise: int | None = None  # the seed of errors in the cost model, which pick another schedule
    disable: tuple[str, ...] = ()
    prefer: tuple[str, ...] = ()  # rules to use whatever they cost, where they match
    variant: int = 0  # which range of the named dimensions serves all the sizes that it admits
    distrust: bool = False  # whether the algebra's rules are tested where used, as a user's are


@dataclass(frozen=True)
class Case:
    front_end: str
    seed: int
    setup: Setup = Setup()
    drawing: dict = field(default_factory=dict)  # options of the generator
    attempts: tuple[int, ...] | None = None  # the generator's only ones
    smaller: tuple[tuple[int, int], ...] = ()  # extents, and what stands in for each
    results: tuple[str, ...] = ()
    cuts: tuple[str, ...] = ()  # values that are inputs, or else as in `loops/cutting.py`

    def __str__(self):
        def unusual(record, plain):
            return {key: value for key, value in record.items() if value != plain[key]}

        record = unusual(asdict(self), asdict(Case("", -1)))
        return json.dumps(record | {"setup": unusual(asdict(self.setup), asdict(Setup()))})

    @classmethod
    def parse(cls, text):
        def frozen(x):
            return tuple(map(frozen, x)) if isinstance(x, list) else x

        record = json.loads(text, object_hook=lambda d: {k: frozen(v) for k, v in d.items()})
        return cls(**record | {"setup": Setup(**record["setup"])})


@cache
def runnable(back_end):
    if back_end in EMULATED:
        return not MACHINES[back_end].missing()
    return back_end not in NATIVE or not obstacle(Target(back_end))


@cache
def rulesets():
    """The names of the rules that can be disabled, and the ruleset of each."""
    return {rule.name: rule.ruleset for rule in catalogue([]) if is_optional(rule)}


def draw(seed, only=(), steps=None):
    """`only` has names of front ends, back ends and classes of `math`, or "named"."""
    rng = random.Random(f"case {seed}")

    def weighted(weights):
        names = [name for name in weights if name in only] or list(weights)
        return rng.choices(names, [weights[name] for name in names])[0]

    def sometimes(p):
        return seed if rng.random() < p else None

    front_end = weighted(FRONT_ENDS)
    back_end = weighted(BACK_ENDS)
    back_end = back_end if runnable(back_end) else "host"
    math = weighted({"exact": 4, "reorder": 4, "fast": 2})
    math = "reorder" if front_end == "accuracy" else math
    named = rng.random() < (0.06 if front_end == "torch" else 0.2) or "named" in only
    drawing = {
        "special": math == "exact" and rng.random() < 0.7 and front_end in ("jit", "expression"),
        "fast": math == "fast",
        "steps": steps,
        "named": named and "tiles" not in back_end,  # which knows only the typical sizes
        "max_size": (400_000 if rng.random() < 0.05 else MAX_SIZE)
        if back_end in NATIVE
        else 12_000,
    }
    on_gpu = back_end in (*GPUS, "gpu-tiles")
    if front_end in ("jit", "expression") and rng.random() < (0.4 if on_gpu else 0.08):
        dtypes = ("float16", "bfloat16") if on_gpu else ("float16", "float32", "float64")
        drawing |= {
            "products": True,
            "dtypes": (*dtypes, "float32") if rng.random() < 0.4 or not on_gpu else dtypes,
        }
    near = random.Random(seed // 100)  # neighbours share rules, and so e-graphs that have read them
    groups, rules = near.sample([*GROUPS], near.choice([1, 1, 2])), near.sample([*rulesets()], 20)
    (disable,) = rng.choices([[], groups, rules], [82, 8, 10])
    odds = dict.fromkeys(MATH[: MATH.index(math) + 1], 0.6)
    if rng.random() < 0.2:  # the search then prices every way, which is slow
        odds |= {"fusion": 0.2, "tiling": 0.1}
    off = {ruleset for name in disable for ruleset in GROUPS.get(name, ())}
    prefer = [
        name
        for name, ruleset in rulesets().items()
        if rng.random() < odds.get(ruleset, 0) and name not in disable and ruleset not in off
    ]
    setup = Setup(
        back_end,
        math,
        threads=rng.choice([1, 2, 2, 3, 4, 7]),
        machine=sometimes(0.75),
        noise=sometimes(0.75),
        disable=(*disable,),
        prefer=(*prefer,) if rng.random() < 0.45 else (),
        variant=rng.randrange(5),
        distrust=back_end == "graph" and rng.random() < 0.15,
    )
    if front_end in AS_SOURCE or TRACED in only:
        return Case("sizes" if front_end == "sizes" else "loops", seed, _for_loops(setup, only))
    return Case(front_end, seed, setup, {key: value for key, value in drawing.items() if value})


def _for_loops(setup, only):
    """They are compiled as a user's are, unless another back end is asked for. Of the rules that
    are preferred, only those on loops count."""
    if TRACED in only:
        return Setup(TRACED)
    if setup.back_end in NATIVE or setup.back_end not in only:
        back_end = setup.back_end if setup.back_end in NATIVE else "host"
        return replace(setup, back_end=back_end, noise=None, distrust=False)
    return setup
