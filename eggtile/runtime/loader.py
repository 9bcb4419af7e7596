"""From compiled code to the launcher that runs it."""

from collections.abc import Callable

from eggtile.ir.calling import Callers
from eggtile.ir.serialize import constant_values
from eggtile.ir.signature import Traced
from eggtile.runtime.code import LoadedCode, load_code
from eggtile.runtime.compiled import Compiled, as_called, results_of
from eggtile.runtime.fallback import Fallback
from eggtile.runtime.launchers import Launcher
from eggtile.runtime.named import NamedLauncher
from eggtile.runtime.weights import Weights


def load(
    compiled: Compiled,
    traced: Traced,
    weights: Weights | None = None,
    unguarded: Callable[[], Launcher] | None = None,
) -> Launcher:
    """`weights` stands in for the graph's constants. Guarded code needs `unguarded`, which is
    called if a guard ever fails."""
    compiled = as_called(compiled, traced)
    held, fallback = weights or Weights(constant_values(traced.graph)), Fallback(unguarded)
    results, checks = results_of(compiled, traced.names), traced.checks
    callers = Callers(traced.graph.tensors)

    def load_variant(variant: Compiled) -> LoadedCode:
        return load_code(variant, results, checks, held, fallback, callers)

    if traced.graph.dimensions:
        return NamedLauncher(compiled, results, traced.requirements, load_variant)
    return load_variant(compiled).launcher({}, compiled.inputs, results)
