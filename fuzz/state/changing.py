"""Random functions of ints and shapes, and sequences of calls in which those keep changing.

Most calls are ordinary. The rest go where a general trace may not hold: to sizes of 0 and 1, past
the ends of an axis, below zero, and beyond 64 bits.
"""

import random

MODULE = """
state = types.SimpleNamespace(t=0, at=1, cache=np.zeros((3, 12)), seen=np.zeros(0), last=None)
table, fixed = np.arange(36.0).reshape(12, 3), constant(np.arange(24.0).reshape(12, 2))

def data(*shape, dtype="float64"):
    return (np.arange(math.prod(shape)) * 7 % 11 - 3).reshape(shape).astype(dtype)

@jit{options}
def step(x, w, whole, n, k):
    y = x * 1
{body}
"""
# `x` and `w` are vectors, as a rule of one length. `whole` is a vector of integers or bools.
INTS = [
    "n", "n", "n", "k", "k", "state.t", "state.at", "len(x)", "x.shape[0]", "w.size", "({i} + 1)",
    "({i} - {i})", "(2 * {i})", "-{i}", "({i} // 2)", "({i} % 5)", "min({i}, 6)", "abs({i})",
]  # fmt: skip
SIZES = ["{i} % 9", "min({i}, 20)", "min(n, 30)", "len(x)", "min(k, 20) + 1"]  # which fit in memory
VECTORS = [
    "y * {i}", "{i} - y", "y / ({i} + 0.5)", "y * 0.9 ** ({i} % 50)", "y + w", "y * (w > {i})",
    "np.where(y > 0, {i}, y)", "np.clip(y, -1, {i})", "np.maximum(y, {i})", "np.roll(y, {i})",
    "y + np.arange(len(y))", "y + np.ones(x.shape)", "y - y.mean()", "np.full_like(y, {i})",
    "y * y[{i}]", "y + table[{i}].sum()", "y + table[{i}, k % 3]", "y if {c} else -y",
    "y * math.sqrt(len(x))", "np.cumsum(y)[::-1]", "y * np.arange(20)[{i}]", "abs(y) ** ({i} % 7)",
    "y / np.prod(x.shape)", "y * float({i})", "y * isinstance({i}, int)", "y * ({c})",
]  # fmt: skip
VALUES = [
    "{v}", "{v}", "{i}", "x.shape", "y[: {i}]", "x[{i} :]", "x[{i} : {i}]", "x[n : n + 3] * 2",
    "table[k : k + 2].sum(0)", "table[{i}]", "fixed[{i}]", "fixed[: {i}]", "x[: {i}].sum()",
    "x[{i} :: -1]", "np.zeros({s})", "np.ones(({s}, 2), 'int8')", "np.arange({s})", "np.eye({s})",
    "np.full(2, {i})", "np.array([{i}, 1])", "np.array([{i}, 0.5])", "np.linspace(0, 1, {s})",
    "y.reshape(-1, 2)", "y[2:].reshape(len(y) - 2, -1)", "y.reshape({i}, -1)", "np.tile(y, {s})",
    "np.repeat(y, {s})", "np.pad(y, {s})", "np.tril(np.outer(x, w), {i})", "y[:, None] * w",
    "y[: {i}].max()", "y[1:] - w[:-1]", "y[:n] + w[:k]", "y[:, None].squeeze()",
    "np.diff(y, k % 3)", "np.outer(y, w).T * 2", "np.ones({s}).reshape({s}, -1)", "[*x]",
    "whole ^ {i}", "whole + {i}", "whole // {i}", "whole < {i}", "{i} == whole", "whole / {i}",
    "whole ** ({i} % 9 - 1)", "whole << ({i} % 70)", "np.where(whole > 0, whole, {i})",
    "np.clip(whole, 0, {i})", "np.logical_and(whole, {i})", "np.take(y, {i})", "f'{{{i}}}'",
    "table.sum(axis={i} % 2)", "[1, 2, 3][{i} % 3]", "table[{i}, [0, 2]]", "np.var(y, ddof=k % 2)",
    "np.concatenate([y, w])[{i}]", "np.sum([{i}, 2])", "np.add(y, {i}, dtype='float32')",
    "np.result_type(whole, {i}).name", "np.split(y, [{i}])", "y.sum() * {i}", "np.round(y, k % 3)",
]  # fmt: skip
CONDITIONS = ["{i} > 4", "{i} % 2 == 0", "x.shape == w.shape", "{i} in (1, 7)", "bool({i})"]
STATEMENTS = [
    "y = {v}", "y = {v}", "y = {v}", "state.last = {e}", "state.last = {e}", "state.t += 1",
    "state.at = (state.at + 5) % 12", "state.cache[:, {i}] = y.sum()", "table[{i}] += 1",
    "y[{i} :] = 0", "y[{i}] = {i}", "whole[0] = {i}", "state.cache[0, :n] += 1", "print({i})",
    "state.seen = np.concatenate([state.seen, y[:2]])", "for _ in range({i} % 3): y = y * 0.5",
    "try: y = {v}\nexcept (IndexError, ValueError): y = y + 100",
    "try: state.last = {e}\nexcept (ArithmeticError, IndexError, ValueError): state.last = 0",
]  # fmt: skip
EDGES = [0, 1, -1, -3, 12, -13, 127, 128, 300, 70000, 2**31, 2**63 - 1, 2**63, -(2**63) - 1, 10**30]
WHOLE = ["int64", "int64", "int32", "int8", "uint8", "uint64", "bool"]
_CHOICES = {"i": INTS, "s": SIZES, "v": VECTORS, "e": VALUES, "c": CONDITIONS}


class _Fields(dict):
    """Fills each {field} of a template with another random choice."""

    def __init__(self, rng):
        self.rng = rng

    def __missing__(self, field):
        return self.rng.choice(_CHOICES[field]).format_map(self)


def changing_case(seed):
    """The text of a module, and steps to take in it."""
    rng = random.Random(seed)
    fields = _Fields(rng)
    body = [rng.choice(STATEMENTS).format_map(fields) for _ in range(rng.randint(0, 2))]
    body.append(f"return y, {fields['e']}")
    lines = "\n".join("    " + line for line in "\n".join(body).split("\n"))
    options = "(dims={'x': ['m'], 'w': ['m']})" if "len(" not in lines and seed % 8 == 7 else ""
    dtype, whole, resized = (
        rng.choice(["float32", "float64"]),
        rng.choice(WHOLE),
        rng.random() < 0.6,
    )
    steps = []
    for call in range(12):
        odd = 0.25 * (call > 3)
        n, k = (rng.choice(EDGES) if rng.random() < odd else rng.randint(2, 8) for _ in "nk")
        length = rng.randint(9, 16) if resized else 10
        length = rng.randint(0, 3) if rng.random() < odd else length
        other = rng.choice([1, 5]) if rng.random() < odd / 2 and not options else length
        arrays = f"data({length}, dtype='{dtype}'), data({other}), data(4, dtype='{whole}')"
        steps.append(f"result = step({arrays}, {n}, {k})")
    return MODULE.format(options=options, body=lines), steps
