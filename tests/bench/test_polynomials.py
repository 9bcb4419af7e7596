"""The declarations of the math polynomials agree with the tables, and the fits with both."""

import numpy as np
import pytest
from mpmath import mp

from bench.fit.polynomials import APPROXIMATIONS, fit, in_tree, main, source, worst_error
from bench.fit.remez import Sample, minimax
from eggtile.backends.scalar import coefficients
from eggtile.ir.dtypes import FLOAT32, FLOAT64

TABLES = {
    name: table
    for name, table in vars(coefficients).items()
    if name.isupper() and isinstance(table, dict)
}
CASES = [(name, dtype) for name, table in TABLES.items() for dtype in table]
POINTS = 200


def pasted(text):
    names = {"Fit": coefficients.Fit, "FLOAT32": FLOAT32, "FLOAT64": FLOAT64}
    exec(text, names)
    return names


def test_every_table_is_declared():
    declared = {(name, dtype) for name, a in APPROXIMATIONS.items() for dtype in a.sizes}
    assert declared == set(CASES)


@pytest.mark.parametrize(("name", "dtype"), CASES, ids=str)
def test_a_table_has_its_declared_degree_and_error(name, dtype):
    size, f = APPROXIMATIONS[name].sizes[dtype], in_tree(name, dtype)
    assert (len(f.numerator), len(f.denominator)) == (size.degree + 1, size.denominator_degree + 1)
    assert size.error / 2 < worst_error(APPROXIMATIONS[name], dtype, f, POINTS) <= size.error


@pytest.mark.sampled(1)
@pytest.mark.parametrize(("name", "dtype"), [("EXP", FLOAT32), ("ERF", FLOAT64)], ids=str)
def test_a_new_fit_is_as_good(name, dtype):
    approximation = APPROXIMATIONS[name]
    new = worst_error(approximation, dtype, fit(approximation, dtype), POINTS)
    assert new <= 1.01 * worst_error(approximation, dtype, in_tree(name, dtype), POINTS)


def test_the_best_parabola_for_a_cubic_is_chebyshevs():
    points = [-mp.cospi(mp.mpf(i) / 60) for i in range(61)]
    best = minimax([Sample(t, t**3, mp.mpf(1)) for t in points], degree=2)
    np.testing.assert_allclose(list(map(float, best.numerator)), [0, 0.75, 0], atol=1e-12)


@pytest.mark.parametrize("name", TABLES)
def test_source_gives_the_table_back(name):
    text = source(name, {dtype: in_tree(name, dtype) for dtype in TABLES[name]})
    assert pasted(text)[name] == TABLES[name]


def test_the_command_prints_a_table_to_paste(capsys):
    main(["TANH", "--source"])
    assert pasted(capsys.readouterr().out)["TANH"][FLOAT32] == coefficients.TANH[FLOAT32]


def test_the_command_reports_each_dtype(capsys):
    main(["LOG_TAIL"])
    _, _, row = capsys.readouterr().out.splitlines()
    assert row.startswith("| LOG_TAIL | float64 | 7 |")


def test_an_unknown_name_is_refused(capsys):
    with pytest.raises(SystemExit):
        main(["GAMMA"])
    assert "there is no table GAMMA; choose from EXP, " in capsys.readouterr().err
