"""An egglog e-graph, run an iteration at a time under a budget."""

import itertools
import re
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from egglog import bindings

from eggtile.errors import RuleError
from eggtile.options import Budget
from eggtile.saturate.phase import Phase
from eggtile.saturate.reader import RULESETS, Command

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


class Engine:
    def __init__(self, commands: Sequence[Command]) -> None:
        self._egraph = bindings.EGraph()
        self._batches = itertools.count()
        self._commands = commands
        for ruleset in RULESETS:
            self._execute(f"(ruleset {ruleset})")
        for number, command in enumerate(commands):
            ending = f' :name "{number}" :ruleset {command.ruleset})' if command.name else ""
            rule = f': rule "{command.name}"' if command.name else ""
            self._execute(command.text + ending, command.where + rule)

    def _execute(self, text: str, where: str = "a rule failed") -> list[Any]:
        try:
            return self._egraph.run_program(*self._egraph.parse_program(text, f"<{where}>"))
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # a panic in egglog is no Exception
            raise _reworded(str(error), where) from None

    def state(self, facts: Sequence[str]) -> None:
        """Carry out actions. As rules they load three times quicker than as commands."""
        if not facts:
            return
        ruleset = f"facts{next(self._batches)}"
        self._execute(f"(ruleset {ruleset})")
        for i in range(0, len(facts), _BATCH):
            actions = " ".join(facts[i : i + _BATCH])
            self._execute(f'(rule () ({actions}) :name "{ruleset}.{i}" :ruleset {ruleset})')
        self._execute(f"(run {ruleset} 1)")

    def size(self) -> int:
        """The number of rows: e-nodes and facts."""
        return sum(count for _, count in self._execute("(print-size)")[0].sizes)

    def run(
        self,
        name: str,
        rulesets: Iterable[str],
        budget: Budget | None,
        iterations: float = float("inf"),
        between: Callable[[], bool] = lambda: False,
    ) -> Phase:
        """Run to a fixed point, or until the budget is spent. `between` says if it added rows."""
        start, first, count = time.perf_counter(), self.size(), 0
        matches: Counter[str] = Counter()
        schedule = f"(run-schedule {' '.join(f'(run {ruleset})' for ruleset in rulesets)})"
        stop = ""
        while not stop:
            report = self._execute(schedule)[0].report
            matches.update(report.num_matches_per_rule)
            count += 1
            if not (between() or report.updated):
                stop = "saturated"
            elif budget and self.size() - first > budget.nodes:
                stop = "node limit"
            elif budget and time.perf_counter() - start > budget.seconds:
                stop = "time limit"
            elif count >= iterations:
                stop = "iteration limit"
        named: Counter[str] = Counter()
        for number, found in matches.items():
            named[self._commands[int(number)].name] += found
        seconds = time.perf_counter() - start
        return Phase(name, stop, count, self.size(), seconds, dict(sorted((+named).items())))

    def rows(self, tables: Iterable[str]) -> Iterator[tuple[str, list[Any], Any]]:
        """Each row's table, arguments and e-class, with strings and integers decoded."""
        egraph = self._egraph
        frozen = egraph.freeze().functions
        decoders = {"i64": egraph.value_to_i64, "String": egraph.value_to_string}
        for name in tables:
            table = frozen[name]
            literals = [(i, decoders[s]) for i, s in enumerate(table.input_sorts) if s in decoders]
            for row in table.rows:
                args: list[Any] = row.inputs
                for i, decode in literals:
                    args[i] = decode(args[i])
                yield name, args, row.output
