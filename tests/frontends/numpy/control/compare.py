"""Run a function on arguments chosen by its parameters' names, as it is and as it is traced."""

import inspect
import warnings

import numpy as np

from eggtile.frontends.numpy.outside.trees import tree_leaves
from eggtile.ir import tensor as ir
from tests.programs import interpret, run

_RAISED = LookupError, ValueError, ZeroDivisionError, AssertionError, NameError, TypeError


def arguments(fn, seed=0):
    rng = np.random.default_rng(seed)
    given = {
        "x": rng.integers(-8, 9, 20) / 4,
        "y": rng.integers(-8, 9, 20) / 4,
        "h": (rng.integers(-8, 9, 20) / 4).astype("float32"),
        "a": rng.integers(-4, 5, (12, 12)) / 2,
        "b": rng.integers(-4, 5, (12, 12)) / 2,
        "k": rng.integers(0, 20, 20),
        "signed": rng.integers(-20, 20, 20),
        "small": rng.integers(0, 200, 20).astype("uint8"),
        "starts": np.sort(rng.integers(0, 21, 9)),
        "n": 10,
        "rate": 0.25,
        "z": (rng.integers(-8, 9, 40) / 4).view(complex),
        "c": (rng.integers(-4, 5, (12, 24)) / 4).astype("float32").view("complex64"),
        "turn": 0.5 + 0.75j,
    }
    return [given[name] for name in inspect.signature(fn).parameters]


def outcome(call, args):
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return call(), args
    except _RAISED as error:
        return error, args


def check(fn, seeds=(0, 1, 2), execute=interpret):
    """It gives the number of loops and of branches in the last graph."""
    graphs = []

    def noting(traced, inputs):
        graphs.append(traced.graph)
        return execute(traced, inputs)

    for seed in seeds:
        theirs, ours = arguments(fn, seed), arguments(fn, seed)
        wanted, _ = outcome(lambda: fn(*theirs), theirs)  # noqa: B023
        got, _ = outcome(lambda: run(fn, ours, noting), ours)  # noqa: B023
        if isinstance(got, Exception) and not isinstance(wanted, Exception):
            raise got
        if isinstance(wanted, Exception):
            assert isinstance(got, type(wanted)), got
            got, wanted, theirs = None, None, arguments(fn, seed)
        assert_same([got, ours], [wanted, theirs])
        assert [got is x for x in ours] == [wanted is x for x in theirs] or np.isscalar(wanted)
    ops = [type(t.op) for t in graphs[-1].tensors] if graphs else []
    return ops.count(ir.Loop), ops.count(ir.If)


def assert_same(got, wanted):
    """A Python number may have become a NumPy scalar of the same value."""
    for ours, theirs in zip(tree_leaves(got), tree_leaves(wanted), strict=True):
        if type(theirs) not in (bool, int, float, complex):
            assert type(ours) is type(theirs)
        if isinstance(theirs, np.ndarray | np.generic):
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if theirs is None or isinstance(theirs, str):
            assert ours == theirs
        else:
            np.testing.assert_allclose(ours, theirs, 1e-6, 1e-12)


def functions_of(cls):
    return [value for name, value in vars(cls).items() if not name.startswith("_")]
