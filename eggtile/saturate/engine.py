"""An egglog e-graph, run an iteration at a time under a budget."""

import itertools
import re
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from egglog import bindings

from eggtile.errors import RuleError, printable
from eggtile.options import Budget
from eggtile.saturate.commands import RULESETS, Command
from eggtile.saturate.phase import Iteration, Phase
from eggtile.saturate.watch import Watch

_BATCH = 16  # egglog 13.2 takes time quadratic in the size of one text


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
        yield number, float(amount) * {"": 1, "m": 1e-3, "n": 1e-9}.get(unit, 1e-6)


class Engine:
    """`transcript` has all that changed the e-graph: text, or a position in `commands`."""

    def __init__(self, commands: Sequence[Command], watch: Watch | None = None) -> None:
        self.commands = commands
        self.transcript: list[str | int] = []
        self._egraph = bindings.EGraph()
        self._batches = itertools.count()
        self._watch = watch or Watch()
        self._frozen: dict[str, Any] | None = None
        self._sizes: dict[str, int] | None = None
        # A watched rule has a ruleset of its own, so that its time and its rows are known.
        self._apart = {rule: f"{rule.ruleset}.{n}" for n, rule in enumerate(self._watch.rules)}
        for ruleset in (*RULESETS, *self._apart.values()):
            self._change(f"(ruleset {ruleset})")
        for number, command in enumerate(commands):
            rule = f': rule "{command.name}"' if command.name else ""
            self._execute(self.spell(command, str(number)), printable(command.where + rule))
            self.transcript.append(number)

    def spell(self, command: Command, name: str) -> str:
        """The command in egglog, under this name if it is a rule."""
        if not command.name:
            return command.text
        ruleset = self._apart.get(command, command.ruleset) if self._apart else command.ruleset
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

        `between` says if it added rows, and `classes` counts e-classes, which egglog does not.
        """
        start, first, watch = time.perf_counter(), self.size(), self._watch
        matches: Counter[str] = Counter()
        rulesets = list(rulesets)
        times = {str(n): 0.0 for n, rule in enumerate(self.commands) if rule.ruleset in rulesets}
        history: list[Iteration] = []

        def spent() -> str:
            if budget and self.size() - first > budget.nodes:
                return "node limit"
            return "time limit" if budget and time.perf_counter() - start > budget.seconds else ""

        steps, stop = self._steps(rulesets), ""
        watch.phase(name if budget else "")
        while not stop:
            began, updated = time.perf_counter(), False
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
        seconds = time.perf_counter() - start
        return Phase(
            name, stop, len(history), self.size(), seconds, found, self._by_name(times), (*history,)
        )

    def _steps(self, rulesets: list[str]) -> list[tuple[Command | None, str]]:
        """An iteration's commands. Each runs one watched rule, or some rulesets."""
        runs: list[tuple[Command | None, str]] = []
        for ruleset in rulesets:
            runs.append((None, ruleset))
            runs += [(rule, own) for rule, own in self._apart.items() if rule.ruleset == ruleset]
        return [
            (rule, f"(run-schedule {' '.join(f'(run {ruleset})' for _, ruleset in group)})")
            for rule, group in itertools.groupby(runs, lambda run: run[0])
        ]

    def _by_name(self, by_number: dict[str, Any]) -> dict[str, Any]:
        named: dict[str, Any] = defaultdict(int)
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

    def rows(self, tables: Iterable[str]) -> Iterator[tuple[str, list[Any], Any]]:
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
