"""The open questions in deriving a kernel's body, and one set of answers to them.

Wherever several offers meet one goal, the code that derives a body asks `Decisions` which to take,
and lists its own guess first. So a body is named by its *answers*, in the order that they were
asked for, and with none it is the body of all the guesses. For a softmax by rows:

    question                            answer 0    answer 1
    exp(x - m), which is read twice     stage it    inline it in both readers

`kernels.py` prices the other answers, and keeps each that is cheaper.
"""

from collections.abc import Sequence
from typing import TypeAlias, TypeVar

T = TypeVar("T")

Answers: TypeAlias = tuple[int, ...]


class Decisions:
    def __init__(self, answers: Answers = (), asked: Sequence[int] = ()) -> None:
        self.answers = answers
        self.asked = list(asked)  # how many options each question has had

    def pick(self, options: Sequence[T]) -> T:
        if len(options) == 1:
            return options[0]
        number = len(self.asked)
        self.asked.append(len(options))
        return options[self.answers[number] % len(options) if number < len(self.answers) else 0]

    def whether(self, guess: bool) -> bool:
        return self.pick([guess, not guess])

    def continued(self) -> "Decisions":
        """A copy, to go on from here more than once."""
        return Decisions(self.answers, self.asked)
