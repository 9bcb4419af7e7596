"""What the engine tells a supervisor while it runs."""

from collections.abc import Sequence

from eggtile.saturate.commands import Command


class Watch:
    """The base class, which hears all and does nothing.

    An iteration is run in steps. Each of `rules` has a step of its own, so that its time and its
    rows are known. For a step that runs any other rules, `rule` is None.
    """

    rules: Sequence[Command] = ()

    def phase(self, name: str) -> None:
        """A phase with a budget starts, or with no name, ends."""

    def begin(self, rule: Command | None) -> None:
        """A step starts."""

    def changed(self, rule: Command | None, rows: int, limit: str) -> None:
        """The step changed the e-graph. `limit` is the one that has been passed, if any."""
