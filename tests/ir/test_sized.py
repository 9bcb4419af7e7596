"""A named extent inside the compiler is no int, to Python or to mypy."""

import math
import pickle
import re

import numpy as np
import pytest

from eggtile.ir.dims import named
from eggtile.ir.sized import Assumptions, fixed, most, provably, typical
from tests import ROOT

ASSUMED = Assumptions({"m": 8, "n": 8}, {"m": (0, math.inf), "n": (1, 64)})
m, n = ASSUMED.of(named("m")), ASSUMED.of(named("n"))

ALLOWED = ["n + 1", "2 * n - n", "-n // 4", "9 % n", "n == 8", "range(typical(n))"]
REFUSED = [
    "range(n)", "min(n, 9)", "n <= 8", "8 < n", "n > n", "n / 2", "n * 0.5", "abs(n)", "int(n)",
    "float(n)", "math.gcd(n, 4)", "'-' * n",
]  # fmt: skip


@pytest.mark.parametrize("text", [*REFUSED, "np.zeros(n)", "np.arange(3) * n", "fixed(n)"])
def test_what_would_take_the_typical_value_raises(text):
    with pytest.raises(TypeError):
        eval(text, {"n": n, "math": math, "np": np, "fixed": fixed})


def test_mypy_refuses_it_too(tmp_path, monkeypatch):
    api = pytest.importorskip("mypy.api")
    head = ["import math", "from eggtile.ir.sized import Extent, typical", "def f(n: Extent):"]
    body = [*ALLOWED, *REFUSED, "plain: int = n"]
    lines = [*head, *(f"    {text}" for text in body)]
    monkeypatch.setenv("MYPYPATH", str(ROOT))
    flags = ["--config-file=", "--follow-imports=silent", "--no-site-packages"]
    report, _, _ = api.run([*flags, f"--cache-dir={tmp_path}", "-c", "\n".join(lines)])
    faulty = {int(line) for line in re.findall(r"^<string>:(\d+): error", report, re.MULTILINE)}
    assert [lines[line - 1].strip() for line in sorted(faulty)] == body[len(ALLOWED) :]


def test_each_question_has_its_own_answer():
    assert (typical(n), most(n), most(m), typical(5), most(5), fixed(5)) == (
        8,
        64,
        math.inf,
        5,
        5,
        5,
    )
    assert provably(n, 64) and provably(1, n) and provably(n, n + m)
    assert not provably(n, 8) and not provably(8, n) and not provably(m, n)


def test_only_the_same_expression_is_equal():
    assert n != 8 and n != m
    assert len({n + m, m + n, pickle.loads(pickle.dumps(m + n))}) == 1
    assert np.int64(2) * n == n * np.int64(2) == n + n


def test_it_is_true_if_it_may_be_non_zero():
    assert n % 4 and m - n
    assert not 4 * n % 4
