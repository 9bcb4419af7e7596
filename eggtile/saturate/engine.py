"""An egglog e-graph, run an iteration at a time under a budget.

An `Engine` takes commands, and then facts. `run` applies some rulesets until they find nothing new
or the budget is spent, and gives a `Phase` that says which. What was found is read from *tables*:
egglog keeps one for each constructor, relation and function, with a *row* for each e-node or fact.

    >>> from eggtile.saturate.reader import read
    >>> text = '''(relation even (i64))
    ...     (rule ((even n) (< n 4)) ((even (+ n 2))) :name "next" :ruleset analyse)'''
    >>> engine = Engine(list(read(text, "even.egg", {}, "")))
    >>> engine.state(["(even 0)"])
    >>> engine.run("count", ["analyse"], budget=None).stop
    'saturated'
    >>> sorted(n for _, (n,), _ in engine.rows(["even"]))
    [0, 2, 4]
"""

import functools
import itertools
import re
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias, TypeVar

from egglog import bindings

from eggtile.errors import RuleError, printable
from eggtile.options import Budget
from eggtile.saturate.commands import ALGEBRA, RULESETS, Command
from eggtile.saturate.phase import Iteration, Phase
from eggtile.saturate.watch import Watch

_BATCH = 16  # egglog 13.2 takes time quadratic in the size of one text
_SECONDS = {"": 1, "m": 1e-3, "n": 1e-9}  # by a unit's prefix; the one that is left is micro

EClassId: TypeAlias = Hashable  # egglog's handle, good until the e-graph next changes
_Amount = TypeVar("_Amount", int, float)


class _EngineStep(NamedTuple):
    """One call to egglog. It runs one watched rule, or else some rulesets."""

    watched: Command | None
    schedule: str


def _reworded(message: str, where: str) -> RuleError:
    """egglog's error, less its positions, which are in text that the user never saw."""
    if action := re.search(r"Panic: In \S+ of <(.*?)>: (.*)", message):
        where, message = action.groups()
    elif "All alternative definitions" in message:
        message = "it mixes sorts in arithmetic or a comparison; an f64 is written 0.0, an i64 0"
    lines = [line.strip() for line in message.splitlines()]
    cause = " ".join(line for line in lines if not line.startswith("In "))
    return RuleError(f"{where}: " + re.sub(r"\?|user\d+\.", "", cause))


def _rule_seconds(report: Any) -> Iterator[tuple[str, float]]:
    """From the report's text, as egglog 13.2's field passes milliseconds off as microseconds."""
    text = str(report).partition("search_and_apply_time_per_rule: {")[2].partition("}")[0]
    for number, amount, unit in re.findall(r'"(\d+)": ([\d.]+)(\D?)s', text):
        yield number, float(amount) * _SECONDS.get(unit, 1e-6)


@functools.lru_cache(4096)
def heads(text: str) -> frozenset[str]:
    """The tables and primitives that some egglog mentions."""
    return frozenset(re.findall(r"\(([^ ()]+)", text))


def _schedule(rulesets: Iterable[str]) -> str:
    """The command that runs each once, in order."""
    runs = " ".join(f"(run {ruleset})" for ruleset in rulesets)
    return f"(run-schedule {runs})"


class Engine:
    """`transcript` has all that changed the e-graph: text, or a position in `commands`."""

    def __init__(self, commands: Sequence[Command], watch: Watch | None = None) -> None:
        self.commands = commands
        self.transcript: list[str | int] = []
        self._egraph = bindings.EGraph()
        self._batches = itertools.count()
        self._watch = watch or Watch()
        self._frozen: dict[str, Any] | None = None  # the tables, as of the last change
        self._sizes: dict[str, int] | None = None
        # A watched rule has a ruleset of its own, so that its time and its rows are known.
        self._watched = {rule: f"{rule.ruleset}.{n}" for n, rule in enumerate(self._watch.rules)}
        for ruleset in (*RULESETS, *self._watched.values()):
            self._change(f"(ruleset {ruleset})")
        # Loading a rule takes longer than running it, so most built-in ones wait to be needed.
        self._dormant = frozenset(
            n
            for n, rule in enumerate(commands)
            if rule.built_in and rule.ruleset in (*ALGEBRA, "kernels", "fusion", "grids")
        )
        self._fillable: frozenset[str] = (
            frozenset()
        )  # the tables that loaded rules may begin to fill
        for number in range(len(commands)):
            if number not in self._dormant:
                self._load(number)

    @contextmanager
    def undone(self) -> Iterator[None]:
        """All that is done within is forgotten after. An error leaves the engine of no use."""
        dormant, fillable, told = self._dormant, self._fillable, len(self.transcript)
        self._execute("(push)")
        yield
        self._change("(pop)")
        self._dormant, self._fillable, self._batches = dormant, fillable, itertools.count()
        del self.transcript[told:]

    def _load(self, number: int) -> None:
        """In egglog a rule's name is its number."""
        command = self.commands[number]
        rule = f': rule "{command.name}"' if command.name else ""
        self._execute(self.spell(command, str(number)), printable(command.where + rule))
        self.transcript.append(number)
        if command.name:
            self._fillable |= heads(command.text) - heads(command.query)

    def _wake(self, rulesets: Sequence[str]) -> None:
        """Load the dormant rules that may match: each table that they read has rows, or may get
        some from a rule that is loaded. Fusion runs to its fixed point, so can wait for rows."""
        while True:
            empty = {table for table, rows in self.sizes().items() if not rows}
            if "fusion" not in rulesets:
                empty -= self._fillable
            rules = {n: self.commands[n] for n in sorted(self._dormant)}
            woken = [
                n
                for n, rule in rules.items()
                if rule.ruleset in rulesets and empty.isdisjoint(heads(rule.query))
            ]
            if not woken:
                return
            self._dormant = self._dormant.difference(woken)
            for number in woken:
                self._load(number)

    def spell(self, command: Command, name: str) -> str:
        """The command in egglog, under this name if it is a rule."""
        if not command.name:
            return command.text
        ruleset = command.ruleset
        if self._watched:  # a command is slow to hash
            ruleset = self._watched.get(command, ruleset)
        return f'{command.text} :name "{name}" :ruleset {ruleset})'

    def _execute(self, text: str, where: str = "a rule failed") -> list[Any]:
        try:
            return self._egraph.run_program(*self._egraph.parse_program(text, f"<{where}>"))
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # a panic in egglog is no Exception
            raise _reworded(str(error), where) from None

    def _change(self, text: str) -> list[Any]:
        self.transcript.append(text)
        self._frozen = self._sizes = None
        return self._execute(text)

    def state(self, facts: Sequence[str]) -> None:
        """Carry out actions. As rules they load three times quicker than as commands."""
        if not facts:
            return
        ruleset = f"facts{next(self._batches)}"
        self._change(f"(ruleset {ruleset})")
        for i in range(0, len(facts), _BATCH):
            actions = " ".join(facts[i : i + _BATCH])
            self._change(f'(rule () ({actions}) :name "{ruleset}.{i}" :ruleset {ruleset})')
        self._change(f"(run {ruleset} 1)")

    def sizes(self) -> dict[str, int]:
        """The number of rows in each table."""
        if self._sizes is None:
            self._sizes = dict(self._execute("(print-size)")[0].sizes)
        return self._sizes

    def size(self) -> int:
        """The number of rows: e-nodes and facts."""
        return sum(self.sizes().values())

    def run(
        self,
        name: str,
        rulesets: Iterable[str],
        budget: Budget | None,
        iterations: float = float("inf"),
        between: Callable[[], bool] = lambda: False,
        classes: Callable[[], int] = lambda: 0,
    ) -> Phase:
        """Run to a fixed point, or until the budget is spent.

        `between` is called after each iteration, and says whether it added rows. `classes` counts
        the e-classes, which egglog does not.
        """
        start, size_at_start, watch = time.perf_counter(), self.size(), self._watch
        matches: Counter[str] = Counter()
        rulesets = list(rulesets)
        times = {str(n): 0.0 for n, rule in enumerate(self.commands) if rule.ruleset in rulesets}
        history: list[Iteration] = []

        def spent() -> str:
            """The limit that has been passed, if any."""
            if budget and self.size() - size_at_start > budget.nodes:
                return "node limit"
            if budget and time.perf_counter() - start > budget.seconds:
                return "time limit"
            return ""

        steps, stop = self._steps(rulesets), ""
        watch.phase(name if budget else "")
        while not stop:
            began, updated = time.perf_counter(), False
            self._wake(rulesets)
            for rule, schedule in steps:
                before = self.size()
                watch.begin(rule)
                report = self._change(schedule)[0].report
                matches.update(report.num_matches_per_rule)
                for number, took in _rule_seconds(report):
                    times[number] += took
                if report.updated:
                    updated = True
                    watch.changed(rule, self.size() - before, spent())
            watch.begin(None)
            if between() or updated:
                stop = spent()
                watch.changed(None, 0, stop)
                if not stop and len(history) + 1 >= iterations:
                    stop = "iteration limit"
            else:
                stop = "saturated"
            history.append(Iteration(self.size(), classes(), time.perf_counter() - began))
        watch.phase("")
        found = {rule: count for rule, count in self._by_name(matches).items() if count}
        return Phase(
            name=name,
            stop=stop,
            iterations=len(history),
            nodes=self.size(),
            seconds=time.perf_counter() - start,
            matches=found,
            rule_seconds=self._by_name(times),
            history=tuple(history),
        )

    def _steps(self, rulesets: list[str]) -> list[_EngineStep]:
        """The steps of one iteration. Rulesets that no watched rule parts share a step."""
        steps: list[_EngineStep] = []
        pending: list[str] = []
        for ruleset in rulesets:
            pending.append(ruleset)
            for rule, alone in self._watched.items():
                if rule.ruleset == ruleset:
                    if pending:
                        steps.append(_EngineStep(None, _schedule(pending)))
                        pending = []
                    steps.append(_EngineStep(rule, _schedule([alone])))
        if pending:
            steps.append(_EngineStep(None, _schedule(pending)))
        return steps

    def _by_name(self, by_number: Mapping[str, _Amount]) -> dict[str, _Amount]:
        named: dict[str, _Amount] = defaultdict(int)
        for number, amount in by_number.items():
            named[self.commands[int(number)].name] += amount
        return dict(sorted(named.items()))

    def _table(self, name: str) -> Any:
        if self._frozen is None:
            self._frozen = self._egraph.freeze().functions
        return self._frozen[name]

    def classes(self, table: str) -> int:
        """How many e-classes have a row of this constructor."""
        return len({row.output for row in self._table(table).rows})

    def rows(self, tables: Iterable[str]) -> Iterator[tuple[str, list[Any], EClassId]]:
        """Each row's table, arguments and e-class, with strings and integers decoded."""
        decoders = {"i64": self._egraph.value_to_i64, "String": self._egraph.value_to_string}
        for name in tables:
            table = self._table(name)
            literals = [(i, decoders[s]) for i, s in enumerate(table.input_sorts) if s in decoders]
            for row in table.rows:
                args: list[Any] = row.inputs
                for i, decode in literals:
                    args[i] = decode(args[i])
                yield name, args, row.output

    def cells(self, table: str) -> Iterator[list[tuple[str, Any]]]:
        """Each row's arguments and then its result: the sort of each, and egglog's value."""
        frozen = self._table(table)
        sorts = (*frozen.input_sorts, frozen.output_sort)
        for row in frozen.rows:
            yield list(zip(sorts, (*row.inputs, row.output), strict=True))

    def decode(self, sort: str, value: Any) -> Any:
        """egglog's value of an `i64`, `f64`, `String` or `bool`, as Python's."""
        return getattr(self._egraph, f"value_to_{sort.lower()}")(value)
