"""Smaller programs: a cut names a part of the syntax tree, by its number, and what takes its place.

"7"      statement 7 goes, or item 7 of the results
"7:9"    node 7 gives way to node 9 inside it: an `if` to its body, a sum to one term
"""

import ast

_SIMPLIFIED = ast.BinOp | ast.BoolOp | ast.IfExp | ast.Call | ast.UnaryOp


def _numbered(source):
    tree = ast.parse(source)
    for number, node in enumerate(ast.walk(tree)):
        node.number = number
    return tree


class _Cutter(ast.NodeTransformer):
    def __init__(self, cuts):
        self.cuts = {int(cut.partition(":")[0]): cut.partition(":")[2] for cut in cuts}

    def visit(self, node):
        kept = self.cuts.get(getattr(node, "number", None))
        if kept == "":
            return None
        inner = kept and next(x for x in ast.walk(node) if x.number == int(kept))
        self.generic_visit(node)
        if getattr(node, "body", None) == []:
            node.body = [ast.Pass()]
        return node if not kept else node.body if inner is node else self.visit(inner)


def cut(source, cuts):
    """The source after these cuts, and the cuts that could follow, the largest first."""
    tree = _Cutter(cuts).visit(_numbered(source))
    *statements, last = tree.body[0].body
    nodes = [x for s in statements for x in ast.walk(s) if hasattr(x, "number")]
    further = [
        f"{x.number}"
        for x in [*nodes, *last.value.elts]
        if x not in nodes or isinstance(x, ast.stmt)
    ]
    further += [f"{x.number}:{x.number}" for x in nodes if isinstance(x, ast.If)]
    for node in nodes:
        if isinstance(node, _SIMPLIFIED):
            parts = node.args if isinstance(node, ast.Call) else ast.iter_child_nodes(node)
            further += [f"{node.number}:{x.number}" for x in parts if isinstance(x, ast.expr)]
    return ast.unparse(tree), further


def loops_in(source):
    kinds = ast.For | ast.While | ast.comprehension
    return sum(isinstance(node, kinds) for node in ast.walk(ast.parse(source)))
