"""Reading the saturated algebra out of the engine, as `Forms`.

E-classes are numbered by age, and each form is credited to the rules that put it there. The rules
noted that as they fired: a row of `made-Map2` has a rule and the `Map2` that it made, and a row of
`joined` has a rule and an e-class that it added to.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

from eggtile.ir.forms import Form, Forms
from eggtile.ir.graph import Graph
from eggtile.ir.tensor import Tensor
from eggtile.saturate.credit import with_stepping_stones
from eggtile.saturate.engine import EClassId, Engine
from eggtile.saturate.enodes import members
from eggtile.saturate.terms import Head, Terms

_Key: TypeAlias = tuple[Head, tuple[int, ...]]  # an e-node, with the numbers of its operands


def read_forms(
    engine: Engine, terms: Terms, graph: Graph, math: str, iteration_of: Callable[[Tensor], int]
) -> Forms:
    tensors_in = members(engine, terms)
    numbers = {eclass: n for n, eclass in enumerate(tensors_in)}
    class_of = {t: numbers[eclass] for eclass, tensors in tensors_in.items() for t in tensors}
    made_by = _made_by(engine, terms, numbers)
    joined_by = defaultdict(set)
    for _, (rule, eclass), _ in engine.rows(["joined"]):
        joined_by[numbers[eclass]].add(rule)

    written = set(graph.tensors)
    classes = []
    for n, tensors in enumerate(tensors_in.values()):
        forms: dict[_Key, Form] = {}
        for t in tensors:
            operands = tuple(class_of[a] for a in t.args)
            key = (terms.head(t), operands)
            rules = (made_by[key],) if key in made_by else ()
            forms.setdefault(key, Form(t, operands, t in written, rules))
        classes.append(_with_other_rules(n, list(forms.values()), joined_by[n]))
    outputs = tuple(class_of[t] for t in graph.outputs)
    return Forms(with_stepping_stones(classes, iteration_of), outputs, graph.inputs, math)


def _made_by(engine: Engine, terms: Terms, numbers: Mapping[EClassId, int]) -> dict[_Key, str]:
    """The rule that made each e-node. Of several, the first by name."""
    made_by: dict[_Key, str] = {}
    for constructor, count in terms.constructors.items():
        for _, (rule, *fields), _ in engine.rows([f"made-{constructor}"]):
            head = Head(constructor, tuple(fields[:count]))
            key = (head, tuple(numbers[eclass] for eclass in fields[count:]))
            made_by[key] = min(rule, made_by.get(key, rule))
    return made_by


def _with_other_rules(eclass: int, forms: Sequence[Form], joined_by: set[str]) -> list[Form]:
    """Credit each form that has no rule to those that added to its e-class and have no form.

    Their right side was a variable or an index term, or came down to this form as 0 + x does to x.
    """
    with_a_form = {rule for form in forms if eclass not in form.operands for rule in form.rules}
    others = tuple(sorted(joined_by - with_a_form))
    credited = []
    for form in forms:
        began_the_class = form is forms[0] and not form.written
        credited.append(form if form.rules or began_the_class else replace(form, rules=others))
    return credited
