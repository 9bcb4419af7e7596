"""What the engine tells a supervisor while it runs."""

from collections.abc import Sequence

from eggtile.saturate.commands import Command


class Watch:
    """This one does nothing. Each of `rules` runs in a step of its own; the others run as None."""

    rules: Sequence[Command] = ()

    def phase(self, name: str) -> None:
        """A phase with a budget starts, or with no name, ends."""

    def begin(self, rule: Command | None) -> None:
        """A step starts."""

    def changed(self, rule: Command | None, rows: int, limit: str) -> None:
        """The step changed the e-graph. `limit` is the one that has been passed, if any."""
