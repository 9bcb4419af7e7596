"""The claims that one rule makes of some terms, with no other rule equating anything."""

from collections.abc import Sequence

from eggtile.claims.limits import limited
from eggtile.claims.patterns import RuleIndex, is_of_language
from eggtile.ir.tensor import Tensor
from eggtile.options import Options
from eggtile.saturate.commands import Command
from eggtile.saturate.probe import CLAIMED, ProbeResult, probe, with_actions
from eggtile.saturate.rulebook import Rulebook, refused_classes


def claims_of(
    rule: Command, roots: Sequence[Tensor], rules: Rulebook, index: RuleIndex, options: Options
) -> ProbeResult:
    """The rules that it needs state their facts and equate nothing, and it only claims."""
    commands = [c for c in rules.algebra if not c.name or is_of_language(c)]
    for other in index.needs(rule):
        if other.ruleset not in refused_classes(options.math):
            actions = zip(other.actions, index.unions(other), strict=True)
            facts = [action for action, equates in actions if not equates]
            commands.append(with_actions(other, facts, "analyse"))
    claiming = [
        action.replace("union", CLAIMED, 1) if equates else action
        for action, equates in zip(rule.actions, index.unions(rule), strict=True)
    ]
    commands.append(with_actions(rule, claiming, "exact"))
    return limited(commands, probe, roots, commands, rules.operations, options)
