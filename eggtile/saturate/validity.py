"""Checking that each offer suits the tensors that its rule matched.

`goals.py` checks what can be seen in a rule's text. This takes the `Space`, and one offer in it,
and gives the reason why no right code could be made for that, if there is one. For `t = a @ b`:

    (Dot t r (Use a ...) (Use b ...))    suits it
    (Dot t r (Use b ...) (Use a ...))    its goals must be of the operands of matmul, in order
    (Fold t r (Use a ...))               Fold cannot compute matmul
    (Mirror t)                           it is not seen to be symmetric
"""

from collections.abc import Sequence
from typing import get_args

from eggtile.ir import expr as ex
from eggtile.ir import formula, offers
from eggtile.ir import tensor as ir
from eggtile.ir.build import is_reshape
from eggtile.ir.dtypes import INT64, carrier
from eggtile.ir.indexmap import axes_in
from eggtile.ir.offers import Goal, Offer, Space, tensor_of
from eggtile.ir.ops import IMPLEMENTATIONS
from eggtile.ir.regions import STREAM, in_stream, loops_of
from eggtile.ir.tensor import Tensor
from eggtile.options import Options
from eggtile.saturate.symmetry import is_symmetric
from eggtile.targets import Target
from eggtile.targets.facts import Arch, built_in_dots

# The operations that each offer can compute, and which of their operands its goals are for.
_ALL, _LAST, _NONE = slice(None), slice(-1, None), slice(0)
_COMPUTES: dict[type[Offer], tuple[tuple[type, ...], slice]] = {
    offers.Generate: ((ir.Scalar, ir.Iota, ir.Size, ir.Blank), _NONE),
    offers.Invoke: ((ir.CustomCall,), _NONE),
    offers.Apply1: ((ir.Map, ir.Cast), _ALL),
    offers.Apply2: ((ir.Map,), _ALL),
    offers.Apply3: ((ir.Map,), _ALL),
    offers.Index: ((ir.View, ir.Reshape), _ALL),
    offers.Select: ((ir.Update,), _ALL),
    offers.Pick: ((ir.Gather,), _LAST),
    offers.Fold: ((ir.Reduce,), _ALL),
    offers.Prefix: ((ir.Scan,), _ALL),
    offers.Dot: ((ir.Matmul,), _ALL),
    offers.StandIn: ((ir.Reduce,), _ALL),
    offers.Deposit: ((ir.Scatter,), slice(2, 0, -1)),
    offers.Alias: ((ir.View, ir.Reshape), _ALL),
}


def objection(space: Space, offer: Offer, options: Options) -> str:
    """Empty, if there is none."""
    t = tensor_of(offer)
    if t is None:
        return ""
    if type(offer) in _COMPUTES:
        operations, which = _COMPUTES[type(offer)]
        if not isinstance(t.op, operations):
            return f"{offer.term} cannot compute {t.name}"
        if not _are_for(space, offer.goals, t.args[which]):
            return f"the goals of {offer.term} must be of the operands of {t.name}, in order"
    match offer:
        case offers.Alias() if not is_reshape(t):
            return "an Alias must have all of its operand's elements, in their order"
        case offers.Overwrite() if not isinstance(t.op, ir.Update | ir.Scatter):
            return f"Overwrite cannot compute {t.name}"
        case offers.Select() if isinstance(t.op, ir.Update) and set(t.op.steps) - {1}:
            return "the slice of a Select may skip no element"
        case offers.Implementation() if t.op != ir.Map(IMPLEMENTATIONS[offer.name]):
            return f"{offer.name} is not code for {t.name}"
        case offers.Prepack() if not isinstance(t.op, ir.Weight):
            return "only a constant can be packed when compiling"
        case offers.Mirror() if t.rank < 2 or t.shape[-1] != t.shape[-2]:
            return f"only square matrices have a Mirror, and not {t.type}"
        case offers.Mirror() if not (options.trust_rules or is_symmetric(t)):
            return (
                f"only symmetric matrices have a Mirror, and this {t.name}, {t.type}, is not seen "
                "to be one. If you know that it is, pass trust_rules=True."
            )
        case offers.ByInstruction():
            return _of_instruction(offer.name, options.target)
        case offers.Grid():
            return _of_grid(space, offer)
        case offers.Stream() | offers.Carry():
            return _of_stream(space, offer)
        case offers.StandIn():
            return _of_formulas([offer.start or formula.LEADER, offer.value], t, t, [])
        case offers.Tally():
            operand = space.meeting(offer.operand, offers.Use)[0].tensor
            if operand.shape != t.args[0].shape:
                return f"its tally is of a {operand.type}, and its follower of a {t.args[0].type}"
            return _of_formulas([offer.reduced], t, t, [], operand) or _of_move(space, offer)
    return ""


def _are_for(space: Space, goals: Sequence[Goal], tensors: Sequence[Tensor]) -> bool:
    if len(goals) != len(tensors):
        return False
    pairs = zip(goals, tensors, strict=True)
    return all(tensor_of(o) is t for goal, t in pairs for o in space.offers.get(goal, ()))


def _of_instruction(name: str, target: Target) -> str:
    """One that only other machines have is passed over, so that a rule can serve several."""
    known = [dot for arch in get_args(Arch) for dot in built_in_dots(arch)]
    names = sorted({dot.name for dot in (*known, *target.dots)})
    return "" if name in names else f'no dot instruction is named "{name}"; use {", ".join(names)}'


def _of_grid(space: Space, grid: offers.Grid) -> str:
    t, loops = grid.tensor, [loop for loop in loops_of(grid.region, grid.tensor.rank) if loop]
    if len(set(loops)) < len(loops) or (in_stream(grid.region) and STREAM not in loops):
        return f"each loop of a Grid must walk one axis of {t.name}, {t.type}"
    inner = (offer for goal in grid.goals for offer in space.meeting(goal, offers.Offer))
    if any((tensor_of(o), getattr(o, "region", None)) != (t, grid.region) for o in inner):
        return "a Grid must end with the Use and the Def of its own tensor and region"
    return ""


def _of_stream(space: Space, offer: offers.Stream | offers.Carry) -> str:
    t, blocks = offer.tensor, space.offers.get(offer.block, ())
    if (
        not blocks
        or not isinstance(blocks[0], offers.Fold | offers.Dot)
        or blocks[0].tensor is not t
    ):
        return f"{offer.term} must end with a Fold or a Dot of its own tensor"
    if not isinstance(t.op, ir.Reduce | ir.Matmul):
        return f"{offer.term} cannot compute {t.name}"
    rank = t.args[0].rank
    axes, reduced = axes_in(offer.axes, rank), getattr(t.op, "axes", (rank - 1,))
    if len(axes) != 1 or axes[0] not in reduced:
        return f"a stream must run along one axis that {t.name} reduces"
    if in_stream(offer.region):
        return "a kernel has one stream, so its region must be outside-stream"
    if not in_stream(blocks[0].region):
        return "the stream must walk its block, whose region is (partial r)"
    if isinstance(offer, offers.Carry):
        return _of_formulas([offer.finish], t, t, []) or _of_move(space, offer)
    return ""


def _of_move(space: Space, offer: offers.Carry | offers.Tally) -> str:
    t = offer.tensor
    if stand_in := space.stand_in(offer):
        givens = [space.meeting(goal, offers.Use)[0].tensor for goal in space.against(offer)[1:]]
        for read in (stand_in.tensor, *givens):
            ends = zip(reversed(read.shape), reversed(t.shape), strict=False)
            if read.rank > t.rank or any(n not in (1, own) for n, own in ends):
                return f"its move reads {read.type}, which does not broadcast to {t.type}"
        return _of_formulas([offer.move], stand_in.tensor, t, givens)
    return ""


def _of_formulas(
    texts: Sequence[str],
    leader: Tensor,
    t: Tensor,
    givens: Sequence[Tensor],
    tallied: Tensor | None = None,
) -> str:
    """Whether they have types, as values for `t`."""

    def element(t: Tensor) -> ex.Expr:
        return ex.Folded(carrier(t.dtype))

    known = formula.of_leader(element(leader), element(leader), *[ex.Folded(INT64)] * 2)
    known |= {formula.NEW: element(leader), formula.TOTAL: element(t)}
    known |= {formula.ELEMENT: element(tallied or t)}
    known |= {formula.given(n): element(given) for n, given in enumerate(givens)}
    try:
        for text in texts:
            formula.express(formula.parse(text), known, carrier(t.dtype))
    except formula.IllTyped as error:
        return str(error)
    return ""
