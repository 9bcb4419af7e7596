"""Choices that the user makes in the cost model's place."""

from collections.abc import Collection, Sequence

from eggtile.errors import NotForced, located
from eggtile.extract.schedule import Plan


def require_forced(force: Collection[str], algebra: Sequence[str], plan: Plan) -> None:
    """A timing would mislead if a rule were silently left out."""
    used = {*algebra, *(rule for launch in plan.launches for rule in launch.kernel.rules)}
    for rule in sorted(set(force) - used):
        advice = f'Without `force`, .explain("{rule}") says why.'
        raise NotForced(
            located(f'rule "{rule}" offers nothing that this program can use. {advice}')
        )
