"""Running many cases, shrinking those that fail, and counting."""

import shlex
import textwrap
import threading
import time
from collections import Counter, defaultdict

from fuzz import coverage
from fuzz.cases import AS_SOURCE
from fuzz.shrink import shrink

_SHRUNK = 3  # findings with one cause, after which the rest are only listed
_CAUSE = 70  # characters of a refusal, by which it is told from others


def finding(case, outcome):
    replay = f"python -m fuzz --replay {shlex.quote(str(case))}"
    return f"== {outcome.verdict}: {outcome.detail.strip()}\n{outcome.outline.source}\n{replay}\n"


class Campaign:
    """It ends when `programs` have been compared, `seconds` have passed or the cases run out."""

    def __init__(self, cases, programs, seconds):
        self.cases, self.programs, self.deadline = cases, programs, time.monotonic() + seconds
        self.lock = threading.Lock()
        self.counts, self.refusals = defaultdict(Counter), defaultdict(list)
        self.rows, self.seeds, self.findings = set(), [], []
        self.compared = self.calls = self.seconds = 0

    def stop(self):
        self.deadline = 0

    def work(self, worker):
        """Each job's thread calls this."""
        while self.compared < self.programs and time.monotonic() < self.deadline:
            with self.lock:
                if (case := next(self.cases, None)) is None:
                    return
            outcome = worker(case)
            with self.lock:
                self._count(case, outcome)
            if outcome.failed and self.deadline:
                if outcome.verdict != "hang" and not self._is_common(outcome):
                    case, outcome = shrink(case, outcome, worker)
                self.findings.append((case, outcome))
                print(finding(case, outcome), flush=True)

    def _is_common(self, outcome):
        same = [known for _, known in self.findings if known.detail == outcome.detail]
        return outcome.verdict != "crash" and len(same) >= _SHRUNK

    def _count(self, case, outcome):
        self.seeds.append(case.seed)
        self.seconds += outcome.seconds
        self.counts["verdicts"][outcome.verdict] += 1
        if outcome.verdict == "refused" and case.front_end in AS_SOURCE:
            self.refusals[outcome.detail[:_CAUSE]].append(case.seed)
        if outcome.verdict in ("refused", "empty"):
            return
        if outcome.counts:
            self.counts["control"].update(outcome.counts)
        self.compared, self.calls = self.compared + 1, self.calls + outcome.calls
        self.rows |= outcome.rows
        setup = case.setup
        self.counts["front ends"][case.front_end] += 1
        self.counts["back ends"][setup.back_end] += 1
        self.counts["math"][setup.math] += 1
        traits = {
            "special values": case.drawing.get("special"),
            "named dimensions": case.drawing.get("named"),
            "random schedule": setup.noise is not None,
            "several threads": setup.threads > 1,
            "rules disabled": setup.disable,
            "rules preferred": setup.prefer,
        }
        self.counts["with"].update(name for name, holds in traits.items() if holds)

    def summary(self):
        seeds = f"seeds {min(self.seeds, default=0)} to {max(self.seeds, default=0)}"
        totals = f"{self.compared} programs, {self.calls} calls, {len(self.findings)} findings"
        lines = [f"{totals}; {seeds}; {self.seconds:.0f} s of CPU"]
        for title, counts in self.counts.items():
            lines.append(f"{title}: {', '.join(f'{k} {n}' for k, n in counts.most_common())}")
        for cause, seeds in sorted(self.refusals.items(), key=lambda item: -len(item[1])):
            lines.append(f"refused {len(seeds)}, as seed {seeds[0]}: {cause}")
        for title, rows in coverage.tables({title for title, _ in self.rows}).items():
            unused = sorted(row for row in rows if (title, row) not in self.rows)
            used = f"{title}: {len(rows) - len(unused)} of {len(rows)} used"
            if len(unused) < len(rows):
                lines.append(used + f"; never {' '.join(unused)}" * bool(unused))
        return "\n".join(
            textwrap.fill(line, 100, subsequent_indent="    ", break_on_hyphens=False)
            for line in lines
        )
