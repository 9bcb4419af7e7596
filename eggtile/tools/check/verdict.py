"""What checking says of a rule."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from eggtile.saturate.commands import Command


@dataclass(frozen=True)
class Verdict:
    rule: Command
    outcome: Literal["passed", "false", "not exercised", "mistaken"]
    lines: Sequence[str]  # of a rule that passed, one; of a mistaken one, the error of its firing
    proved: bool = False  # or else a rule that passed is only tested

    def __str__(self) -> str:
        if self.outcome == "mistaken":
            return self.lines[0]
        start = f'{self.rule.where}: rule "{self.rule.name}"'
        if self.outcome == "passed":
            return f"{start} is {'proved' if self.proved else 'tested'}: it {self.lines[0]}"
        verb = "is" if self.outcome == "false" else "was"
        return "\n  ".join([f"{start} {verb} {self.outcome}", *self.lines])


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"
