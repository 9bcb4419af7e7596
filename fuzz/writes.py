"""Random functions that write to their arguments many times, from what they have just written.

python -m fuzz.writes [--seed FIRST] [--count N] [--only BACK_END ...]

The arithmetic is exact, so all must agree with NumPy to the bit. Some cases take the main fuzzer's
back ends and odd schedules. The rest call `jit` as a user does, and then again with an index out of
range, which must change nothing.
"""

import argparse
import collections
import contextlib
import random
import sys
import traceback
from dataclasses import replace
from functools import partial

import numpy as np

import eggtile as et
from fuzz.backends import any_size_strided, compiling, options_of
from fuzz.cases import BACK_ENDS, NATIVE, draw
from fuzz.programs.generator import with_gaps

# {x} and {y} are arrays, {p} and {q} parts of one shape, {v} a value for those, {w} a whole one.
STATEMENTS = [
    "{p} = {v}", "{p} = {v}", "{p} += {v}", "{p} += {v}", "{p} *= 3", "{p} = 7",
    "{p}, {q} = {q}.copy(), {p}.copy()", "{x}[...] = {w}", "{x} += {w}", "{x} -= {w}",
    "{x}[{row}] += {y}[{row}]", "{x}[:, {column}] = {y}[:, {column}] + 1", "{x}[k] += {y}[{row}]",
    "{x}[k] = {y}[at[0]]", "{x}[at] += {y}[:3]", "{x}[at] = {y}[at[::-1]]", "{x}[k, 1] = {y}[1, 0]",
    "np.add.at({x}, at, {y}[-3:])", "{x}.reshape(-1)[2:9] += {y}.reshape(-1)[1:8]",
    "{x}[{y} > 0] = 1", "{x}[...] = ({y} + 1).ravel()[::-1].reshape({y}.shape)",
    "kept.append({x}[at, at])", "kept.append({x}.ravel()[at])", "{x}[at, at] += 1",
    "{x}[{y}[0, 0] % 3] -= 1", "{x}[at, 1] += {y}[{y}[1, :3] % 3, 0]",
    "kept.append({v})", "kept.append({p}.copy())", "kept.append(({w}).max(0))",
    "kept.append({x}.copy())", "old = {x}.copy()", "old = {w}", "old = {x} * 2",
    "{x}[1:-1, 1:-1] = {y}[2:, 1:-1] - {y}[1:-1, :-2]", "{x}[:2], {x}[2:] = 0, {y}[2:] + 1",
    "{x}[{row}, :4] = {x}[:4, {column}]", "{x}[k, :4] = {x}[:4, at[1] + 4]",
    "{x}[3::-1, k - 1] = {x}[{row}, 3::-1]", "{x}[k, :3:2] = {x}[1, :2]",
    "np.copyto({x}[:4, {column}], {x}[k, :4], where={y}[0, :4] > 0)",
]  # fmt: skip
VALUES = ["{q}", "{q} + 1", "{q} - {r}", "{p} * 2 + {q}", "{q} + {y}.max()", "{q} * {y}[0, 0]"]
WHOLES = [
    "{y}", "old", "{y} + old", "{y}[::-1]", "{y}[:, ::-1] - {y}", "{y} * 3", "{y} - {y}[1]",
    "{y} - {y}.max(1, keepdims=True)", "{y} + {y}.sum(0, dtype={y}.dtype)", "np.roll({y}, 1, 0)",
    "{y} @ {y}.T @ {y}", "{y} @ {y}[:3].T @ {y}[:3]", "{y}.cumsum(1, dtype={y}.dtype)",
    "np.pad({y}[1:], ((1, 0), (0, 0)))",
]  # fmt: skip
LAYOUTS = [*[np.copy] * 7, np.asfortranarray, *(partial(with_gaps, number=n) for n in range(7))]


class _Fields(dict):
    """Fills each {field} of one statement. {x}, {p} and {q} are the same throughout it."""

    def __init__(self, rng, shape, named):
        self.rng, self.shape, self.named = rng, shape, named
        self.lengths = [rng.choice([1, 2, n // 2, n - 2, n - 1, n]) for n in shape]

    def __missing__(self, field):
        rng = self.rng
        if field in ("v", "w"):
            return rng.choice(VALUES if field == "v" else WHOLES).format_map(self)
        if field in ("row", "column"):
            return rng.randrange(-3, 3)
        text = rng.choice("aaabbc")
        if field in "pqr":
            text += f"[{', '.join(map(self.part, range(2)))}]"
        return self.setdefault(field, text) if field in "xpq" else text

    def part(self, axis):
        n, length, rng = self.shape[axis], self.lengths[axis], self.rng
        if self.named and axis == 0 and length > 2:
            start = rng.randint(0, gap := min(n - length, 2))
            return f"{start}:{start - gap or ''}"
        n = 4 if self.named and axis == 0 else n
        step = rng.choice([1, 1, 2, -1]) if 2 * length <= n else rng.choice([1, 1, 1, -1])
        span = abs(step) * (length - 1)
        start = rng.randint(0, n - 1 - span)
        if step < 0:
            return f"{start + span}:{start - 1 if start else ''}:-1"
        return f"{start}:{start + span + 1}:{step}"


def random_function(rng, shape, named):
    body = [
        rng.choice(STATEMENTS).format_map(_Fields(rng, shape, named))
        for _ in range(rng.randint(1, 6))
    ]
    result = rng.choice(["kept", "kept", "[*kept, a[1:]]", "[*kept, old]", "[*kept, b + a]"])
    lines = ["def fn(a, b, c, at, k):", "kept, old = [], c.copy()", *body, f"return {result}"]
    return "\n    ".join(lines)


def try_case(seed, only=()):
    """Gives its back end, or says that it was refused. It raises if the case fails."""
    rng, setup = random.Random(seed), draw(seed, only).setup
    setup = setup if setup.back_end != "graph" else replace(setup, back_end="host")
    as_user = setup.back_end in NATIVE and rng.random() < 0.5
    named = rng.random() < 0.2 and "tiles" not in setup.back_end
    shape = rng.choice([4, 5, 9, 16, 37]), rng.choice([4, 7, 16, 33, 70])
    source, scope = random_function(rng, shape, named), {"np": np}
    exec(compile(source, "writes.py", "exec"), scope)
    dtype, layouts = rng.choice(["int32", "int32", "int64", "int8"]), rng.choices(LAYOUTS, k=3)
    is_twice, is_woven = rng.random() < 0.1, rng.random() < 0.1

    def arguments(rows, last):
        data = np.random.default_rng(seed).integers(-9, 9, (3, rows, shape[1]), dtype)
        a, b, c = (layout(x) for layout, x in zip(layouts, data, strict=True))
        if is_woven:
            a, b = np.stack([a, b], -1).transpose(2, 0, 1)
        return [a, a if is_twice else b, c, np.array([1, -1, last]), np.int64(last)]

    dims = dict.fromkeys("abc", ("n", None)) if named else None
    try:
        with any_size_strided() if as_user else compiling(setup):
            jitted = et.jit(scope["fn"], dims=dims, **options_of(setup))
            for rows in (shape[0], 50) if named else shape[:1]:
                for last in (1, rows) if as_user else (2,):
                    _compare(jitted, scope["fn"], *(arguments(rows, last) for _ in range(3)))
    except et.Error as error:
        if not isinstance(error, et.errors.Unsupported) and "Add .copy()" not in str(error):
            raise
        return "refused"
    except Exception as error:
        error.add_note(f"{source}\n{dtype}{shape}, dims={dims}, as_user={as_user}, {setup}")
        raise
    return setup.back_end


def _compare(jitted, plain, ours, theirs, before):
    try:
        wanted = [*plain(*theirs), *theirs]
    except IndexError:
        with contextlib.suppress(IndexError):
            jitted(*ours)
            raise AssertionError("an index out of range went unnoticed") from None
        got, wanted = ours, before
    else:
        got = [*jitted(*ours), *ours]
    for x, y in zip(got, wanted, strict=True):
        np.testing.assert_array_equal(x, y, strict=True)
    for x, y in zip(ours, wanted[-len(ours) :], strict=True):
        np.testing.assert_array_equal(x.base, y.base, "a gap was written to")


def main():
    parser = argparse.ArgumentParser(prog="python -m fuzz.writes")
    parser.add_argument("--seed", type=int, default=0, help="of the first case")
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--only", nargs="+", choices=BACK_ENDS, default=[])
    flags = parser.parse_args()
    totals = collections.Counter()
    for seed in range(flags.seed, flags.seed + flags.count):
        try:
            totals[try_case(seed, flags.only)] += 1
        except Exception:
            totals["faults"] += 1
            print(f"seed {seed}\n{traceback.format_exc(-4)}", flush=True)
    print(f"{flags.count} cases:", ", ".join(f"{n} {what}" for what, n in totals.items()))
    return bool(totals["faults"])


if __name__ == "__main__":
    sys.exit(main())
