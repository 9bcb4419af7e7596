"""SciPy's and scikit-learn's own Python, traced. Their checks of the data act as ever."""

import os
import re
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import integrate, stats
from sklearn import (
    decomposition,
    discriminant_analysis,
    linear_model,
    metrics,
    neighbors,
    preprocessing,
    tree,
)
from sklearn.pipeline import make_pipeline

import eggtile as et
from eggtile.frontends.numpy.outside.trees import map_result
from eggtile.ir import tensor as ir
from tests.frontends.numpy.oracle import lines
from tests.programs import interpret, run

_RNG = np.random.default_rng(0)
A, B = _RNG.uniform(0.1, 1, (2, 20, 4))
ARRAYS = {"a": A, "b": B.astype("float32"), "x": A[:, 0].copy(), "y": np.sort(B[:, 0])}
ARRAYS |= {"c": (CLASSES := _RNG.integers(0, 3, 20)), "d": _RNG.integers(0, 3, 20)}
SCOPE = {
    **{"np": np, "pd": pd, "xr": xr, "stats": stats, "integrate": integrate},
    **{"metrics": metrics, "pairwise": metrics.pairwise, "preprocessing": preprocessing},
    "scaler": preprocessing.StandardScaler().fit(A),
    "pca": decomposition.PCA(2, whiten=True).fit(A),
    "lda": discriminant_analysis.LinearDiscriminantAnalysis().fit(A, CLASSES),
    "logistic": linear_model.LogisticRegression().fit(A, CLASSES),
    "glm": linear_model.PoissonRegressor().fit(A, B[:, 0]),
    "nearest": neighbors.NearestNeighbors().fit(A),
    "named": linear_model.RidgeClassifier().fit(A, np.array(["u", "v", "w"])[CLASSES]),
    "forest": make_pipeline(preprocessing.MinMaxScaler(), tree.DecisionTreeRegressor()),
}
SCOPE["forest"].fit(A, B[:, 0])

# With the library steps that ordinary data is to take.
CALLS = {
    "stats.zscore(a), stats.zscore(x, ddof=1), stats.zmap(b, a, axis=None)": "",
    "stats.skew(a, bias=False), stats.kurtosis(x), stats.moment(b, 3, axis=1, keepdims=True)": "",
    "stats.skew(a, nan_policy='omit'), stats.variation(x), stats.tmean(x, (0.2, 0.9))": "",
    "stats.entropy(x), stats.entropy(a, b, base=2), stats.describe(a, nan_policy='omit')": "",
    "stats.sem(x, nan_policy='raise')": "",
    "stats.pearsonr(x, y), stats.pearsonr(a, b, axis=1).correlation": "betaincc",
    "stats.ttest_ind(x, y), stats.linregress(y, x)": "stdtr",
    "integrate.simpson(a, dx=0.5, axis=0), integrate.simpson(x, x=y)": "",
    "integrate.cumulative_trapezoid(x, y, initial=0)": "",
    "stats.shapiro(x)": "shapiro",
    "stats.kendalltau(x, y)": "kendalltau",
    "metrics.mean_squared_error(x, y), metrics.r2_score(a, b)": "",
    "pairwise.rbf_kernel(a), pairwise.cosine_similarity(a, b), preprocessing.normalize(a)": "",
    "scaler.transform(a), pca.transform(a), lda.decision_function(a), logistic.predict(a)": "",
    "metrics.accuracy_score(c, d)": "accuracy_score",
    "metrics.roc_auc_score(c == 1, x)": "roc_auc_score",
    "nearest.kneighbors(a)": "kneighbors",
    "forest.predict(a), glm.predict(a)": "predict",
}


def function_of(text):
    names = [name for name in ARRAYS if re.search(rf"(?<![\w.']){name}(?![\w'=])", text)]
    exec(
        compile(f"def fn({', '.join(names)}): return {text}", "user.py", "exec"), scope := {**SCOPE}
    )
    return scope["fn"], [ARRAYS[name].copy() for name in names]


def outcome(call, *args):
    """Its result or its error, and its warnings but for NumPy's and our own."""
    with warnings.catch_warnings(record=True, action="always") as caught, np.errstate(all="ignore"):
        try:
            result = call(*args)
        except ValueError as error:
            result = error
    return result, {str(each.message) for each in caught if "plain Python" not in str(each.message)}


def assert_alike(got, wanted):
    (got, warned), (wanted, warnings_wanted) = got, wanted
    assert warned == warnings_wanted
    if isinstance(wanted, ValueError):
        assert isinstance(got, ValueError) and str(wanted) in str(got)
        return
    ours, theirs = [], []
    assert map_result(ours.append, got) == map_result(theirs.append, wanted)
    for x, y in zip(ours, theirs, strict=True):
        assert type(x) is type(y)
        if isinstance(y, np.ndarray | np.generic | float):
            np.testing.assert_allclose(x, y, 1e-4, 1e-6, strict=True)
        else:
            assert x == y


def usual_steps(graph):
    """Those on no branch's second side, which is for data that is out of the ordinary."""
    seconds = (t.args[2] for t in graph.tensors if isinstance(t.op, ir.If))
    unusual = {statement for side in seconds for statement in side.args}
    steps = (t for t in graph.tensors if isinstance(t.op, ir.Library) and t not in unusual)
    return " ".join({t.op.call.label.rpartition(".")[2] for t in steps})


@pytest.mark.parametrize(("text", "steps"), CALLS.items())
def test_a_library_is_traced_and_gives_its_own_answers(text, steps):
    graphs = []

    def noting(traced, inputs):
        graphs.append(traced.graph)
        return interpret(traced, inputs)

    fn, args = function_of(text)
    assert_alike(outcome(run, fn, args, noting), outcome(fn, *args))
    assert usual_steps(graphs[0]) == steps


@pytest.mark.parametrize(
    "text",
    lines("""
    stats.zscore(x), stats.pearsonr(x, y)
    stats.skew(a), stats.describe(x, nan_policy='omit').nobs
    scaler.transform(a), stats.sem(x, nan_policy='raise')
    metrics.mean_squared_error(x, y)
    """),
)
def test_one_program_serves_data_that_is_out_of_the_ordinary(text):
    fn, args = function_of(text)
    jitted = et.jit(fn)
    for index, value in [((), None), (0, np.nan), (0, np.inf), (..., 0.1), ((), None)]:
        for n in range(len(args)):
            given = [x.copy() for x in args]
            if value is not None:
                given[n][index] = value
            assert_alike(outcome(jitted, *given), outcome(fn, *given))


def test_a_nan_that_changes_a_dtype_leaves_ordinary_calls_compiled():
    fn, (x,) = function_of("stats.ttest_1samp(x, 0.5).confidence_interval()")
    jitted = et.jit(fn)
    for _ in range(2):
        with warnings.catch_warnings(action="error"):
            np.testing.assert_allclose(jitted(x), fn(x))
        assert_alike(outcome(jitted, x * np.nan), outcome(fn, x * np.nan))


def test_a_warning_that_is_made_an_error_is_raised():
    def guarded(x):
        with warnings.catch_warnings(action="error"):
            try:
                return stats.skew(x)
            except RuntimeWarning:
                return np.float64(-9)

    x, flat = ARRAYS["x"], ARRAYS["x"] * 1e-16 + 1
    with warnings.catch_warnings(action="error"), pytest.raises(RuntimeWarning, match="Precision"):
        run(lambda x: stats.skew(x), [flat])
    for given in x, flat:
        assert_alike(outcome(run, guarded, [given]), outcome(guarded, given))


def test_a_library_warns_as_the_data_decides():
    fn, _ = function_of("preprocessing.scale(x)")
    x = ARRAYS["x"] * 1e5 + 1e18
    assert_alike(outcome(run, fn, [x]), wanted := outcome(fn, x))
    assert wanted[1]


def test_a_librarys_error_may_be_caught():
    def fn(x, y):
        try:
            return metrics.mean_absolute_error(x, y)
        except ValueError:
            return -1.0

    with pytest.warns(RuntimeWarning, match=r"test_libraries.py:\d+: .*contains NaN"):
        assert run(fn, [ARRAYS["x"] * np.nan, ARRAYS["y"]]) == -1


def test_a_model_that_is_fitted_again_is_read_again(counts):
    model = linear_model.Ridge()
    predict = et.jit(lambda a: model.predict(a) * 2)
    for y in B.T:
        model.fit(A, y)
        np.testing.assert_allclose(predict(A), model.predict(A) * 2)
    assert counts["compiles"] == 1


def test_scipy_in_a_loop_and_at_any_size():
    def fn(a):
        total = 0.0
        for row in a:
            if row[0] > 0.3:
                total += stats.skew(row) + integrate.simpson(row)
        return total, stats.zscore(a), stats.pearsonr(a[:, 0], a[:, 1]).confidence_interval()

    assert_alike(outcome(run, fn, [A]), outcome(fn, A))
    program = et.jit(lambda a: stats.zscore(a), dims={"a": ("n", None)}).program(A)
    np.testing.assert_allclose(program(a=A[:7]), stats.zscore(A[:7]))


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("pd.DataFrame({'x': x})", "make the Series or the DataFrame outside"),
        ("pd.Series([x[0], x[1]]).sum()", "make the Series or the DataFrame outside"),
        ("xr.DataArray(x).mean().values", "with `.data`"),
        ("named.predict(a)", "dtype <U1 is not supported"),
        ("preprocessing.StandardScaler().fit_transform(a)", "Fit outside"),
        ("x.flags.c_contiguous", "ascontiguousarray"),
        ("np.shares_memory(x[1:], x[:-1])", "cannot tell"),
    ],
)
def test_what_cannot_work_is_refused_at_the_users_line(text, advice):
    with pytest.raises(et.Error, match=rf"^user\.py:1: .*{advice}"):
        run(*function_of(text))


def test_a_library_that_wants_values_points_an_expression_to_jit():
    x = et.tensor("x", A.shape, A.dtype)
    for function in stats.zscore, preprocessing.normalize:
        with pytest.raises(et.Error, match=r"^test_libraries\.py:\d+: .*in a jitted function"):
            function(x)
    np.testing.assert_allclose(
        et.optimize(et.jit(lambda x: stats.zscore(x))(x))(x=A), stats.zscore(A)
    )


_WITH_DISPATCH = """
import numpy as np, sklearn, eggtile as et
from scipy import integrate, special, stats
from sklearn import metrics, preprocessing
from eggtile.frontends.numpy.tracing.expressions import trace_expression
from tests.programs import interpret, run

def of_scipy(a):
    r = *stats.pearsonr(a[0], a[1]), special.erf(a)
    return stats.zscore(a), stats.skew(a), stats.entropy(a), *r

def of_both(a):
    return *of_scipy(a), integrate.simpson(a), scaler.transform(a), metrics.pairwise.rbf_kernel(a)

sklearn.set_config(array_api_dispatch=True)
a = np.random.default_rng(0).random((6, 5))
scaler = preprocessing.StandardScaler().fit(a)
by_expression = interpret(trace_expression(of_scipy(et.tensor("a", a.shape, a.dtype))), [a])
for got, wanted in (run(of_both, [a]), of_both(a)), (by_expression, of_scipy(a)):
    for x, y in zip(got, wanted, strict=True):
        np.testing.assert_allclose(x, y, strict=True)
"""


def test_with_the_libraries_own_switches_on(pytestconfig):
    environment = os.environ | {"SCIPY_ARRAY_API": "1"}
    command = [sys.executable, "-c", _WITH_DISPATCH]
    subprocess.run(command, cwd=pytestconfig.rootpath, env=environment, check=True)
