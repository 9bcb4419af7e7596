"""The node tests that the onnx package generates."""

import random
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from bench.onnx_nodes import cases, outcome
from eggtile import Error, onnx_backend
from eggtile.frontends.onnx.known import NeedsInputs
from eggtile.frontends.onnx.model import Model
from tests.frontends.onnx.models import interpreted


@dataclass
class Interpreted:
    model: Model

    def run(self, arrays):
        given = dict(zip(self.model.inputs, map(np.asarray, arrays), strict=True))
        with suppress(Error):
            return self.attempt(given, by_value=False)
        return self.attempt(given, by_value=True)

    def attempt(self, given, by_value):
        shapes, fixed = {name: x.shape for name, x in given.items()}, {}
        while True:
            try:
                outputs = self.model.trace_with(shapes, fixed, by_value)
                return interpreted(outputs, given)
            except NeedsInputs as need:
                fixed |= {name: given[name] for name in need.inputs}


def test_each_case_passes_or_is_refused(pytestconfig):
    every = cases()
    if not pytestconfig.getoption("sweep"):  # an expanded case is another, in simpler operators
        every = [c for n, c in enumerate(every) if "expanded" not in c.name or n % 7 == 0]
    found = {c.name: outcome(c, lambda proto: Interpreted(Model(proto))) for c in every}
    assert {name: o for name, o in found.items() if o[0] in ("wrong", "crashed")} == {}
    passed = [case for case in every if found[case.name][0] == "passed"]
    assert len(passed) > 0.8 * len(every)

    sample = random.Random(0).sample([c for c in passed if len(c.model.graph.node) == 1], 10)
    assert Counter(outcome(case, onnx_backend.prepare) for case in sample) == {("passed", ""): 10}
