"""Rows that run side by side give the results of rows that run in turn."""

import random

import numpy as np
import pytest

import eggtile as et

ROWS, COLUMNS, MARGIN = 11, 40, 7


def sweep(seed):
    """Its cells read some neighbours, and its rows may begin and end with a write."""
    r = random.Random(seed)

    def near(j):
        return f"u[i + {r.randint(-2, 2)}, {j}]"

    def edge():
        return near(r.choice([0, MARGIN, COLUMNS + MARGIN - 1, -1]))

    def cell():
        return near(f"j + {r.choice([-1, 0, 1, r.randint(-MARGIN, MARGIN)])}")

    columns, last = f"range({MARGIN}, {COLUMNS + MARGIN})", "j - 1"
    if r.random() < 0.3:
        columns, last = f"reversed({columns})", "j + 1"
    value = f"(u[i, {last}] * 3 ^ {cell()} + t * i) % 1009"
    lines = [
        "def sweep(u):",
        f"  for i in range(2, {r.choice([ROWS, ROWS - 3]) + 2}):",
        f"    t = {edge() if r.random() < 0.3 else 'u[0, 0] * 0 + 5'}",
        *[f"    {edge()} = i"] * (r.random() < 0.3),
        f"    for j in {columns}:",
        f"      u[i, j] = {value}",
        *[f"      t = t // 2 + {cell()}"] * (r.random() < 0.5),
        *[f"      if u[i, j] % 3: {cell()} += 1"] * (r.random() < 0.3),
        *[f"    {edge()} = t"] * (r.random() < 0.3),
    ]
    exec("\n".join(lines).replace("u[0, 0] * 0 + 5", "np.int64(5)"), names := {"np": np})
    return names["sweep"]


def is_skewed(seed):
    """Either way it is right."""
    function = sweep(seed)
    u = np.random.default_rng(seed).integers(0, 99, (ROWS + 4, COLUMNS + 2 * MARGIN))
    program = et.jit(function).program(u)
    (found,) = program(u=u)
    function(u)
    np.testing.assert_array_equal(found, u, f"seed {seed}")
    return "skew-rows" in program.explain()


def test_sweeps_are_skewed_only_where_that_keeps_their_order():
    assert {is_skewed(seed) for seed in range(6)} == {False, True}


@pytest.mark.parametrize(("option", "verdict"), [("force", "used once"), ("disable", "disabled")])
def test_it_has_a_name(option, verdict):
    def distances(d):
        for i in range(1, len(d)):
            for j in range(1, len(d)):
                d[i, j] += min(d[i - 1, j], d[i, j - 1])

    program = et.jit(distances, **{option: "skew-rows"}).program(np.ones((50, 50)))
    assert verdict in program.explain("skew-rows")


def test_a_table_of_named_sizes_is_skewed_if_it_is_large():
    def sweep(u):
        def row(i, u):
            def cell(j, u):
                u[i + 1, j + 1] = (u[i + 1, j] * 3 ^ u[i, j + 2] + u[i, j]) % 1009
                return u

            return et.loop(u.shape[1] - 2, cell, u)

        return et.loop(u.shape[0] - 1, row, u)

    program = et.optimize(sweep(et.tensor("u", ("n", "m"), "int64")))
    assert "skew-rows" in program.explain()
    for shape in ((1, 50), (4, 50), (5, 34), (12, 33), (9, 2), (11, 45)):
        u = np.random.default_rng(0).integers(0, 99, shape)
        np.testing.assert_array_equal(program(u=u), sweep(u.copy()))
