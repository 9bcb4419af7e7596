"""The pipeline: a graph in, machine code out. `Compiler.compile` is the whole of it.

Graph   --saturate-->  offers --choose-->   Graph     loops, if it has any: lifted, or tiled in time
Graph   --saturate-->  Forms  --extract-->  Graph     algebra: the cheapest equal program
Graph   --saturate-->  Space  --extract-->  Plan      fusion and tiling: its kernels
Plan    --lower-->     Module --generate--> Executable

Where the algebra's choice is close, its rivals take the second line too, and the cheapest goes on.
"""

import copy
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from eggtile.backends.backend import Backend
from eggtile.errors import OutOfMemory, located
from eggtile.extract.algebra import FormSearch, rules_used
from eggtile.extract.forcing import require_forced
from eggtile.extract.form_graph import Assembled, Finished, assemble, finish
from eggtile.extract.model import Noise
from eggtile.extract.plan import Planner
from eggtile.extract.rivals import Planned, Verdict, settle
from eggtile.extract.schedule import Plan
from eggtile.extract.tune import Tuning, tune
from eggtile.ir.forms import Forms
from eggtile.ir.graph import Graph
from eggtile.ir.offers import Space
from eggtile.ir.signature import Donated, Traced
from eggtile.ir.sized import Assumptions, typical
from eggtile.ir.strides import InputStrides
from eggtile.ir.tensor import Tensor
from eggtile.ir.weights import recipe_graph
from eggtile.loops.phase import LoopsRewritten, rewrite_loops
from eggtile.options import Options
from eggtile.process import forks
from eggtile.report import stats
from eggtile.report.derivation import derivation
from eggtile.report.describe import describe
from eggtile.runtime.compiled import Compiled, specs
from eggtile.runtime.launchers import Launcher
from eggtile.runtime.loader import load
from eggtile.runtime.memory import shortage
from eggtile.saturate.phase import Phase
from eggtile.saturate.rulebook import Rulebook, rulebook
from eggtile.saturate.sandbox.runaway import Saturated, refuse_forced, saturate
from eggtile.tiles.cpu import prefetch_between_steps
from eggtile.tiles.lower import lower
from eggtile.tiles.manager import FunctionPass, run_passes
from eggtile.tiles.program import Module
from eggtile.tiles.text import module_text


class Rewritten(NamedTuple):
    """What the algebra hands on."""

    forms: Forms  # that it was chosen from
    graph: Graph  # with one more output, if it has guards that depend on a call
    used: list[str]  # the rules that gave it that form
    misfits: list[Tensor]  # tests of the constants; if one is true, this form does not suit them
    rules: Rulebook  # less any that ran away
    phases: list[Phase]


class Chosen(NamedTuple):
    """The form whose kernels are cheapest, and the search for those."""

    rewritten: Rewritten
    space: Space
    phases: list[Phase]  # all those of saturation
    planner: Planner
    search: FormSearch
    verdicts: list[Verdict]  # on the forms that lost


class Compiler:
    """One graph's way through the pipeline. Tools and tests may take its steps one at a time."""

    def __init__(self, options: Options, backend: Backend) -> None:
        self.options, self.backend, self.watch = options, backend, stats.Stopwatch()

    def compile(self, traced: Traced, graph: Graph) -> Compiled:
        """`graph` is the traced one, with typical sizes for any named dimensions."""
        self._require_room_to_tune(graph)
        chosen = self.choose(graph, traced.donated, traced.strides)
        rewritten, space, phases, planner, search, verdicts = chosen
        self.test_users_rules(graph, rewritten)
        refuse_forced(self.options.force, phases)
        plan, tuning = self.plan(planner, traced)
        require_forced(self.options.force, rewritten.used, plan)
        self.test_users_reducers(graph, rewritten.rules, space, plan)
        compiled = self.emit(plan, traced.graph)

        guarded = len(compiled.outputs) > len(graph.outputs)
        figures = stats.gather(plan, rewritten.used, phases, tuning, self.watch)
        report = describe(plan, rewritten.used, self.options.target, figures, guarded)
        report = replace(report, derivation=derivation(search.selection, verdicts, plan.seconds))
        misfits = rewritten.misfits
        tests = recipe_graph(misfits, traced.graph.constants) if misfits else None
        return replace(compiled, report=report, guarded=guarded, misfits=tests)

    def rewrite_loops(
        self, graph: Graph, assumed: Assumptions | None = None, book: Rulebook | None = None
    ) -> LoopsRewritten:
        """Its names have no sizes yet. `assumed` has those of the names that a call binds."""
        rules, estimates = book or self.rules(), self.backend.estimates(self.options.target)
        unforced = copy.copy(self.options)
        unforced.force, unforced.schedule = (), {}

        def plans(part: Graph, donated: Donated, is_tiled: bool) -> Planner:
            options = unforced.fusing_all() if is_tiled else unforced
            space, model = (
                saturate("schedule", part, rules, unforced).result,
                self.backend.cost_model,
            )
            found = [Planner(space, options, model)]
            if donated:
                found.append(Planner(space, options, model, None, found[0], donated))
            return min(found, key=lambda planner: planner.seconds)

        with self.watch.step("loops"):
            return rewrite_loops(graph, rules, self.options, estimates, plans, assumed)

    def choose(self, written: Graph, donated: Donated = (), strides: InputStrides = ()) -> Chosen:
        """`rewrite`, `offer` and `planner`, with the price of kernels to settle close forms."""
        found, search = self._search_forms(written)
        # A forced schedule has no say in the form. Nor has a forced form in the search for kernels,
        # which prunes nothing if it is forced.
        scheduling = {rule.name for rule in found.rules.scheduling}
        forced = tuple(name for name in self.options.force if name in scheduling)
        options = copy.copy(self.options)
        options.force = () if search.selection.open else forced
        offers: dict[Graph, Saturated] = {}

        def plan_for(assembled: Assembled, within: Planner | None) -> Planned:
            finished = self._finish(assembled)
            with self.watch.step("schedule_saturation"):
                offered = saturate("schedule", finished.graph, found.rules, self.options)
            if not within:
                offers[finished.graph] = offered
            with self.watch.step("search"):
                space, model = offered.result, self.backend.cost_model
                is_whole = assembled.inputs is found.result.inputs  # a part has other inputs
                memory = (donated, strides) if is_whole else ((), ())
                return Planned(finished, Planner(space, options, model, None, within, *memory))

        with self.watch.step("algebra_extraction"):
            (finished, planner), verdicts = settle(search, plan_for)
        offered = offers[finished.graph]
        if options.force != forced:
            with self.watch.step("search"):
                planner = self.planner(offered.result, None, donated, strides)
        rewritten, phases = _rewritten(found, search, finished), [*found.phases, *offered.phases]
        return Chosen(rewritten, offered.result, phases, planner, search, verdicts)

    def rewrite(self, written: Graph) -> Rewritten:
        """By the rough estimate alone."""
        found, search = self._search_forms(written)
        selection = search.selection
        finished = self._finish(assemble(selection, selection.chosen, selection.outputs))
        return _rewritten(found, search, finished)

    def offer(self, rewritten: Rewritten) -> tuple[Space, list[Phase]]:
        """Every schedule on offer, and all the phases of saturation so far."""
        with self.watch.step("schedule_saturation"):
            found = saturate("schedule", rewritten.graph, rewritten.rules, self.options)
        return found.result, [*rewritten.phases, *found.phases]

    def planner(
        self,
        space: Space,
        noise: Noise | None = None,
        donated: Donated = (),
        strides: InputStrides = (),
    ) -> Planner:
        return Planner(space, self.options, self.backend.cost_model, noise, None, donated, strides)

    def lower(self, plan: Plan, verify: bool = False) -> Module:
        target = self.options.target
        passes = list(self.backend.passes(target))
        if self.options.fuses_all and not self.backend.on_device:
            fetch = partial(prefetch_between_steps, target.line)
            passes.append(FunctionPass("prefetch-between-steps", fetch))
        with self.watch.step("lowering"):
            return run_passes(lower(plan, target), passes, verify)

    def emit(self, plan: Plan, written: Graph) -> Compiled:
        """Code, with no report."""
        module = self.lower(plan)
        with self.watch.step("code_generation"):
            executable, tiles = self.backend.generate(module), module_text(module)
        weights = recipe_graph([b.recipe for b in module.weights if b.recipe], written.constants)
        guard = plan.graph.outputs[len(written.outputs) :]
        inputs, outputs = specs(written.inputs), specs([*written.outputs, *guard])
        target, threads = self.options.target, self.options.threads
        compiled = Compiled(target, threads, inputs, outputs, executable, weights, tiles)
        return replace(compiled, donated=plan.donated, strides=plan.strides)

    def rules(self) -> Rulebook:
        o = self.options
        return rulebook(o.rules, o.disable, o.math, o.operations, o.force)

    def _search_forms(self, written: Graph) -> tuple[Saturated, FormSearch]:
        options = self.options
        with self.watch.step("algebra_saturation"):
            found = saturate("algebra", written.numbered(), self.rules(), options)
        with self.watch.step("algebra_extraction"):
            estimates = self.backend.estimates(options.target)
            return found, FormSearch(found.result, estimates, options.force, options.guards)

    def _finish(self, assembled: Assembled) -> Finished:
        return finish(assembled, self.options, self.backend.keeps_weights_narrow)

    def test_users_rules(self, written: Graph, rewritten: Rewritten) -> None:
        theirs = any(rule.name and not rule.built_in for rule in rewritten.rules.algebra)
        if self.options.trust_rules or not (theirs and rewritten.used):
            return
        with forks.barrier:  # it loads egglog, which a program from the cache does without
            from eggtile.claims.used import require_true
        with self.watch.step("algebra_extraction"):
            require_true(rewritten.forms, rewritten.used, written, rewritten.rules, self.options)

    def test_users_loop_rules(
        self, written: Graph, assumed: Assumptions, found: LoopsRewritten
    ) -> None:
        if self.options.trust_rules or not (self.options.rules and found.used):
            return
        rules = self.rules()
        theirs = {rule.name for rule in rules.loops if not rule.built_in}
        if not any(phase.matches.get(name) for phase in found.phases for name in theirs):
            return
        with forks.barrier:
            from eggtile.claims.used_on_loops import require_true_on_loops

        def rewrite(graph: Graph, book: Rulebook, options: Options) -> LoopsRewritten:
            return Compiler(options, self.backend).rewrite_loops(graph, None, book)

        with self.watch.step("loops"):
            require_true_on_loops(written, assumed, found, rules, self.options, rewrite)

    def test_users_reducers(
        self, written: Graph, rules: Rulebook, space: Space, plan: Plan
    ) -> None:
        theirs = {c.name: c.where for c in rules.scheduling if c.name and not c.built_in}
        if theirs and not self.options.trust_rules:
            with forks.barrier:
                from eggtile.claims.reducers import require_true_reducers
            require_true_reducers(plan, space, theirs, self.options.math, written)

    def plan(self, planner: Planner, traced: Traced) -> tuple[Plan, Tuning]:
        with self.watch.step("search"):
            if not self.options.tune:
                return planner.plan(), Tuning()
            return tune(planner, partial(self._load_to_time, traced), self.options.tune)

    def _load_to_time(self, traced: Traced, plan: Plan) -> Launcher:
        """Its checks are results like any other, as random inputs may fail them."""
        names = tuple(map(str, range(len(plan.graph.outputs))))
        unchecked = replace(traced, names=names, checks=(), requirements=())
        return load(Compiler(self.options, self.backend).emit(plan, traced.graph), unchecked)

    def _require_room_to_tune(self, graph: Graph) -> None:
        samples = (*graph.inputs, *graph.outputs)
        if self.options.tune and (lack := shortage(sum(typical(t.nbytes) for t in samples))):
            raise OutOfMemory(located(f"cannot tune, which runs the program: {lack}"))


def _rewritten(found: Saturated, search: FormSearch, finished: Finished) -> Rewritten:
    used = rules_used(search.selection)
    return Rewritten(
        found.result, finished.graph, used, finished.misfits, found.rules, found.phases
    )
