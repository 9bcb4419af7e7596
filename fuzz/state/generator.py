"""Random methods over a module full of state, and random changes to it between their calls."""

import random

MODULE = """
Pair = collections.namedtuple("Pair", "a f")

class Base:
    shared, rate, calls = np.array([0.5, 1.5, 2.5]), 0.25, 0
    def shifted(self, v):
        return v + self.rate

class Part(Base):
    __slots__ = ("w", "t")
    def __init__(self, w, t=0.5):
        self.w, self.t = w, t
    @property
    def doubled(self):
        return self.w * 2
    def __mul__(self, v):
        return Part(self.w * v, self.t + gain)
    def shifted(self, v):
        return super().shifted(v) - self.t

def helper(v, by=[1.5]):
    return v * by[0]

gain, count, flag, table, grid = 2.0, 1, True, np.arange(3.0), np.arange(6.0).reshape(2, 3)
config = {{"w": np.ones(3), "f": 0.75, "n": 2, "inner": [np.full(3, 2.0), 1.25]}}
history, recent, pair = [np.zeros(3)], collections.deque([1.0], 3), Pair(np.full(3, 3.0), 0.1)
draws, legacy = np.random.default_rng(0), np.random.RandomState(1)

def make():
    cell, scale = np.array([3.0, 1.0, 2.0]), 1.5
    def change(new):
        nonlocal cell
        cell = new
    class Model(Base):
        def __init__(self):
            self.u, self.last, self.t, self.n, self.on = np.ones(3), np.zeros(3), 0.0, 0, False
            self.parts = [Part(np.full(3, 0.5)), Part(np.full(3, -1.0))]
            self.part = self.parts[0]
        @jit
        def step(self, x, given, f):
            global gain, count, table
            nonlocal cell, scale
            y = x + 1
{body}
    return Model, change

Model, change = make()
model, other, x, given = Model(), Model(), X.copy(), {{"w": X * 2, "items": [0.5]}}
"""
# Each can be read and assigned to, in the method and (with `model` for `self`) outside it.
ARRAYS = [
    "self.u", "self.last", "self.part.w", "self.parts[1].w", "self.parts[0].w", "Base.shared",
    "self.shared", "table", "config['w']", "config['inner'][0]", "history[-1]", "given['w']",
]  # fmt: skip
FLOATS = [
    "self.t", "self.part.t", "self.parts[-1].t", "Base.rate", "self.rate", "gain", "config['f']",
    "config['inner'][1]", "recent[-1]", "given['items'][0]",
]  # fmt: skip
INTS = ["self.n", "count", "config['n']", "Base.calls"]
VALUES = [
    "y + {a}", "{a} * {f}", "{a} - {a}", "{a}", "{a}[::-1]", "{a}.copy()", "grid[1]",
    "grid.T[:, 0]", "pair.a * pair.f", "np.tanh({a})", "helper({a})", "self.shifted({a})",
    "self.part.shifted(y)", "self.part.doubled", "(self.part * {f}).w", "{a} / ({i} + 1)",
    "np.roll({a}, {i})", "{a} if {c} else y", "np.sort(table) + y", "sum(p.w for p in self.parts)",
    "np.full(3, {f})", "np.where({c}, {a}, y)", "y * len(history)", "y + np.mean(list(recent))",
    "y[:]", "y", "copy.deepcopy(self.part).w", "y * math.cos({f})", "config.get('absent', y)",
    "np.sort({a})", "y + draws.normal(size=3)", "legacy.permutation({a})",
]  # fmt: skip
CONDITIONS = [
    "flag", "self.on", "{f} > 1", "{i} % 2 == 0", "{a} is {a}", "pair.a.sum() > 8",
    "self.part is self.parts[0]", "hasattr(self, 'extra')", "'absent' in config",
]  # fmt: skip
STATEMENTS = [
    "y = {v}", "y = {v}", "{A} = {v}", "{A} = {v}", "{A} += {v}", "{a}[1:] *= 0.5", "{a}[0] = {f}",
    "{F} = {f} * 0.5 + 0.25", "{F} += 0.125", "{F} = float(({v}).mean())", "{I} += 1",
    "history.append({v})", "recent.append({f})", "self.on = not self.on", "self.extra = {v}",
    "self.part = self.part * {f}", "self.parts.reverse()", "config['absent'] = {v}",
    "config.pop('absent', None)", "cell = {v}", "scale += 0.5", "if {c}: y = {v}",
    "if {c}: {A} = {v}", "print({i}, {f} > 1)", "vars(self)['last'] = {v}",
    "self.parts[1] = self.part", "{a}.sort()", "draws.shuffle({a})", "{F} = legacy.rand()",
]  # fmt: skip
RESULTS = ["{v}", "{v}, {f}", "{{'y': y, 'part': self.part}}", "[y, y, {a}]", "None", "{i}, y[1:]"]
CHANGES = [
    "{A} = np.array([{r}, 1.0, {r}])", "{A}[1] = {r}", "{A} *= 0.5", "{A} = {A}", "{A} = {A}[::-1]",
    "{A} = {A}.astype('float32')", "{F} = {r}", "{F} = np.float64({r})", "{F} = 1", "{I} += 1",
    "flag = not flag", "model.on = not model.on", "helper = lambda v: v - {r}", "x = {A}",
    "x = X * {r}", "change({A})", "Base.shifted = lambda self, v: v * self.rate", "grid[1] += 1",
    "model, other = other, model", "model.part = model.parts[1]", "model.parts.append(Part(X + 1))",
    "config = dict(config)", "given = dict(given, w=X * {r})", "pair = Pair(X * {r}, {r})",
    "config['absent'] = X * 3", "history.append(X * {r})", "other.part = model.part",
    "draws.random()", "draws = np.random.default_rng(2)", "legacy.seed(3)",
]  # fmt: skip


class _Fields(dict):
    """Fills each {field} of a template with another random choice."""

    def __init__(self, rng, inside):
        self.rng, self.inside = rng, inside

    def __missing__(self, field):
        if field == "r":
            return round(self.rng.uniform(-2, 2), 2)
        choices = {
            "A": ARRAYS,
            "F": FLOATS,
            "I": INTS,
            "a": [*ARRAYS, "x", "x", "cell", "pair.a"],
            "f": [*FLOATS, "f", "scale"],
            "i": INTS,
            "v": VALUES,
            "c": CONDITIONS,
        }[field]
        return self.fill(self.rng.choice(choices))

    def fill(self, template):
        text = template.format_map(self)
        return (
            text
            if self.inside
            else text.replace("self.", "model.").replace("v * model.", "v * self.")
        )


def random_case(seed):
    """The text of a module, and steps to take in it."""
    rng = random.Random(seed)
    inside, outside = _Fields(rng, True), _Fields(rng, False)
    body = [inside.fill(rng.choice(STATEMENTS)) for _ in range(rng.randint(1, 6))]
    body.append(f"return {inside.fill(rng.choice(RESULTS))}")
    steps = []
    for _ in range(6):
        steps += [outside.fill(rng.choice(CHANGES)) for _ in range(rng.randint(0, 3))]
        steps.append(outside.fill("result = model.step(x, given, {r})"))
    return MODULE.format(body="\n".join(" " * 12 + line for line in body)), steps
