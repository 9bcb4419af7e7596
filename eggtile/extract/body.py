"""From the offers chosen for a kernel to its stages.

A first walk, from the results down, hands each node the sites that read it, and so settles whether
it joins its reader's loops or gets a stage and a box. A second, from the operands up, builds the
expressions with `elements.py`.
"""

from collections import defaultdict
from collections.abc import Container, Sequence
from itertools import combinations

from eggtile.extract import bounds
from eggtile.extract.bounds import Index, Site
from eggtile.extract.choices import STREAMS, Infeasible, Node, stream_axis
from eggtile.extract.elements import Elements
from eggtile.extract.schedule import Body, Span, Stage
from eggtile.ir import tensor as ir
from eggtile.ir.affine import Affine, variable
from eggtile.ir.dtypes import HALVES, kind
from eggtile.ir.expr import Expr
from eggtile.ir.offers import STREAM, in_stream, loop_of
from eggtile.ir.sized import varies
from eggtile.ir.tensor import Tensor

MAX_SITES = 2000  # in one kernel
MAX_NESTING = 4  # of digits in an index, whose length is exponential in that
MAX_EPILOGUE = 6  # operations; each is unrolled over a whole block of registers

_FREE = ("Load", "Index", "Generate")
_FOLDS = ("Fold", "Dot")


def order_matters(t: Tensor) -> bool:
    """Whether computing `t` in two ways could give its readers different bits."""
    if isinstance(t.op, ir.Reduce | ir.Scan):
        return t.op.function in ("add", "multiply") and kind(t.dtype) == "f"
    return isinstance(t.op, ir.CustomCall) or (isinstance(t.op, ir.Matmul) and kind(t.dtype) == "f")


def derive(
    nodes: Sequence[Node],
    roots: Sequence[Node],
    stream: int,
    rounded: Container[Tensor],
    vector_loop: int | None,
) -> Body:
    """`rounded` holds the 16-bit tensors that may not be left in float32."""
    deposit = roots[0] if roots[0].offer.kind == "Deposit" else None
    roots = deposit.operands if deposit else roots
    first = roots[0]
    rank = first.tensor.rank
    loops = {loop_of(first.region, a, rank): n for a, n in enumerate(first.tensor.shape)}
    loops = {loop: n for loop, n in loops.items() if loop not in (0, STREAM)}
    builder = _Builder(nodes, loops | ({STREAM: stream} if stream else {}), vector_loop, rounded)
    return builder.body(roots, deposit)


class _Builder:
    def __init__(
        self,
        nodes: Sequence[Node],
        loops: dict[int, int],
        vector_loop: int | None,
        rounded: Container[Tensor],
    ) -> None:
        self.nodes, self.loops, self.vector_loop = nodes, loops, vector_loop
        self.sites: dict[Node, dict[Site, None]] = defaultdict(dict)
        self.staged: dict[tuple[Node, Site], Stage] = {}
        self.reads: dict[tuple[Node, Site], list[tuple[Node, Site]]] = {}  # what each is made of
        self.own: dict[Node, list[Site]] = defaultdict(list)  # the sites where each is computed
        self.ranges: dict[Stage, dict[str, tuple[int, int]]] = {}
        self.operations: dict[Stage, int] = defaultdict(int)
        self.sums: dict[Tensor, object] = {}
        self.rules: list[str] = []
        self.elements = Elements(self.ranges, rounded, self.rules)
        self.copyable: set[int] = set()
        self.ready: dict[Node, int] = {}  # how many passes must end before each has its value
        for node in nodes:
            start = max([self.ready[operand] for operand in node.operands], default=0)
            self.ready[node] = start + (node.offer.kind in STREAMS)

    def body(self, roots: Sequence[Node], deposit: Node | None) -> Body:
        """The roots are the results, or else the values and indices of the `deposit`."""
        t, region = roots[0].tensor, roots[0].region
        walked = (loop_of(region, a, t.rank) for a in range(t.rank))
        box = [_span(loop, n) for loop, n in zip(walked, t.shape, strict=True)]
        sweep = max(self.ready[root] for root in roots)
        last = self.last = self.stage(t, box, sweep, in_stream(region))
        sites = self.deposited(deposit) if deposit else [last] * len(roots)
        ends = list(zip(roots, sites, strict=True))
        for root, site in ends:
            self.sites[root][site] = None
        for node in reversed(self.nodes):
            self.place(node, last if node in roots and not deposit else None)
            if len(self.reads) > MAX_SITES:
                raise Infeasible

        values: dict[tuple[Node, Site], Expr] = {}
        stages = []
        for node in self.nodes:
            for site in self.own[node]:
                operands = [values[read] for read in self.reads[node, site]]
                values[node, site] = self.elements.express(node, site, operands)
            for site in self.sites[node]:
                if stage := self.staged.get((node, site)):
                    if not stage.values:
                        own = next(s for s in self.own[node] if s.stage is stage)
                        stage.values = (values[node, own],)
                        stages.append(stage)
                    values[node, site] = self.elements.read_stage(node, stage, site.at)
        last.stage.values = tuple(values[end] for end in ends)
        stages.sort(key=lambda stage: (stage.sweep, stage.streaming))
        computed = [n.tensor for n in self.nodes if n.offer.kind != "Load" and self.own[n]]
        computed += [deposit.tensor] if deposit else []
        return Body(
            (t,) if deposit else tuple(root.tensor for root in roots),
            region,
            self.loops,
            (*stages, last.stage),
            tuple(dict.fromkeys(computed)),
            tuple(self.rules),
            frozenset(self.copyable),
        )

    def deposited(self, deposit: Node) -> tuple[Site, Site]:
        """Make the last stage a scatter's, and return the sites of its values and its indices."""
        t, (stage, _, index) = deposit.tensor, self.last
        stage.scatter = t
        if [node.tensor for node in deposit.operands] != [t.args[2], t.args[1]]:
            raise Infeasible
        if any(stage.kept[name].loop for name in stage.ordered):  # tiles would race
            raise Infeasible
        return self.last, Site(stage, False, tuple(index[axis] for axis in t.index_axes))

    def stage(self, t: Tensor, box: Sequence[Span], sweep: int, streaming: bool) -> Site:
        """A new stage, and the site of its own elements."""
        kept = {f"i{axis}": span for axis, span in enumerate(box)}
        stage = Stage(t, "plain", kept, sweep, streaming)
        self.ranges[stage] = {name: span.bounds(self.loops) for name, span in kept.items()}
        index = (Affine(span.lo) if span.single else variable(n) for n, span in kept.items())
        return Site(stage, False, tuple(index))

    def place(self, node: Node, result: Site | None) -> None:
        """Compute the node at each of its sites, or else in stages that they read."""
        sites = list(self.sites[node])
        way = node.offer.kind
        if way == "Load":
            apart = [site for site in sites if self.wants_copy(node, site)]
        elif way == "Invoke":  # it visits each of its elements once, in an order of its own
            if sites != [self.last] or node.tensor.shape != self.last.stage.tensor.shape:
                raise Infeasible
            apart = []
        elif way in _FREE or self.joins_reader(node, sites, result):
            apart = []
        elif "Stage" in node.access or sites == [result]:
            apart = sites
        elif "Inline" in node.access and way not in (*_FOLDS, *STREAMS):
            apart = []
        else:
            raise Infeasible
        if sites:
            self.rules.append(node.offer.rule)
        if apart and (offer := node.access.get("Copy" if way == "Load" else "Stage")):
            self.rules.append(offer.rule)
        elif sites and sites != [result] and way not in _FREE and "Inline" in node.access:
            self.rules.append(node.access["Inline"].rule)
        for site in sites if len(apart) < len(sites) else ():
            if site not in apart:
                self.compute(node, site)

        streaming = in_stream(node.region)
        groups = defaultdict(list)
        for site in apart:
            box = bounds.needed_box(site, node.region, self.ranges[site.stage])
            sweep = site.stage.sweep if streaming else self.ready[node] - (way in STREAMS)
            groups[sweep, tuple([span[:2] for span in box])].append((site, box))
        for (sweep, _), readers in groups.items():
            box = bounds.hull([box for _, box in readers])
            if isinstance(op := node.tensor.op, ir.Scan) and way != "Load":
                end = box[op.axis].hi
                box[op.axis] = Span(0, 0, 0, end if varies(end) else max(1, end))
            if not bounds.can_hold(box, [box for _, box in readers]):
                raise Infeasible
            own = self.stage(node.tensor, box, sweep, streaming or way in STREAMS)
            self.staged.update(((node, site), own.stage) for site, _ in readers)
            self.compute(node, own)

    def joins_reader(self, node: Node, sites: list[Site], result: Site | None) -> bool:
        """What is read at one site, and once there, gains nothing from scratch."""
        if node.offer.kind in (*STREAMS, "Peak"):
            return False
        if len(sites) != 1:
            return self.splits(node, sites)
        site = sites[0]
        free = not (site.stage.reduced or site.folded or site.stage.scatter)
        if node.offer.kind == "Prefix":
            return site == result and free
        if site != result and (
            "Inline" not in node.access or bounds.is_reused(site, self.ranges[site.stage])
        ):
            return False
        if node.offer.kind not in _FOLDS:
            # A nest has one fold, so in a sum of products each addition takes a nest of its own.
            products = any(o.offer.kind == "Dot" and "Inline" in o.access for o in node.operands)
            return free or site == result or site.folded or not products
        plain = all(len(i.terms) < 2 and all(c == 1 for _, c in i.terms) for i in site.at)
        simple = not any(index.digits for index in site.at)
        return free and plain and simple and self.operations[site.stage] <= MAX_EPILOGUE

    def splits(self, node: Node, sites: list[Site]) -> bool:
        """Whether these sites read parts of a pointwise node that do not overlap, each once."""
        if "Inline" not in node.access or node.offer.kind in _FOLDS or len(sites) > 8:
            return False
        if any(bounds.is_reused(site, self.ranges[site.stage]) for site in sites):
            return False
        parts = [(site.at, self.ranges[site.stage]) for site in sites]
        return all(bounds.disjoint(*a, *b) for a, b in combinations(parts, 2))

    def wants_copy(self, node: Node, site: Site) -> bool:
        """Whether a load is read many times, and would be gathered or converted each time."""
        t = node.tensor
        if (
            "Copy" not in node.access
            or self.vector_loop is None
            or not t.rank
            or not bounds.is_reused(site, self.ranges[site.stage])
        ):
            return False
        if site.stage.product and site.folded:
            if isinstance(t.op, ir.Weight):
                return False
            if t.dtype in HALVES or _is_wide_transpose(t, site):
                return True
        last = max((a for a, n in enumerate(t.shape) if n > 1), default=0)
        strided = {loop_of(node.region, a, t.rank) for a in range(last)} - {0}
        self.copyable |= strided
        return self.vector_loop in strided

    def compute(self, node: Node, site: Site) -> None:
        """Have the node computed at this site, and pass on what that reads."""
        self.own[node].append(site)
        reads = self.reads[node, site] = self.operand_sites(node, site)
        for operand, where in reads:
            self.sites[operand][where] = None
        if not site.folded and node.offer.kind not in _FREE:
            self.operations[site.stage] += 1
        if node.offer.kind != "Load" and order_matters(node.tensor):
            how = (node.region, site.at, tuple(site.stage.spans.values()))
            if self.sums.setdefault(node.tensor, how) != how:
                raise Infeasible

    def operand_sites(self, node: Node, site: Site) -> list[tuple[Node, Site]]:
        t, (stage, folded, index), operands = node.tensor, site, node.operands
        indices: list[Index]
        match node.offer.kind, t.op:
            case "Load" | "Generate" | "Invoke", _:
                return []
            case "Index", _:
                indices = [bounds.view_index(t, index, self.ranges[stage])]
                if any(bounds.nesting(i) > MAX_NESTING for i in indices[0]):
                    raise Infeasible
            case "Pick", ir.Gather(axis):
                indices = [index[axis : axis + t.args[1].rank]]
            case "Select", ir.Update():
                inner, tests = self.elements.slice_tests(t, site)
                base = (operands[0], site)
                if tests is None:
                    return [base]
                value = (operands[1], Site(stage, folded, inner))
                return [base, value] if tests else [value]
            case "Apply1" | "Apply2" | "Apply3", _:
                indices = [bounds.broadcast_index(index, t.shape, a.shape) for a in t.args]
            case _:
                folded, indices = True, self.open_fold(node, site)
        return [(o, Site(stage, folded, i)) for o, i in zip(operands, indices, strict=True)]

    def open_fold(self, node: Node, site: Site) -> list[Index]:
        """Give the site's stage the node's reduction, and return the operands' indices in it."""
        t, stage, index, way = node.tensor, site.stage, site.at, node.offer.kind
        x = node.operands[0]
        streamed = -1
        if way in STREAMS:
            stage.kind, streamed = "stream", stream_axis(node.offer)
        elif way == "Peak":
            assert isinstance(t.op, ir.Reduce)
            stage.kind, streamed = "peak", t.op.axes[0]

        def reduced(axis: int) -> Affine:
            name, extent = f"r{axis}", x.tensor.shape[axis]
            stage.reduced[name] = _span(STREAM * (axis == streamed), extent)
            self.ranges[stage][name] = (0, extent - 1)
            return variable(name)

        match t.op:
            case ir.Scan(function, axis):
                stage.function = function
                stage.kind, stage.reduced = "scan", {f"i{axis}": stage.kept[f"i{axis}"]}
                return [index]
            case ir.Reduce(function, axes):
                stage.function = function
                indices = [tuple(reduced(a) if a in axes else i for a, i in enumerate(index))]
            case _:
                stage.function, stage.product, k = "add", t, reduced(x.tensor.rank - 1)
                wanted = ((*index[:-1], k), (*index[:-2], k, index[-1]))
                pairs = zip(wanted, t.args, strict=True)
                indices = [bounds.broadcast_index(i, (), a.shape) for i, a in pairs]
        if way == "Rescale":
            indices.append(bounds.broadcast_index(index, (), node.operands[-1].tensor.shape))
        return indices


def _is_wide_transpose(t: Tensor, site: Site) -> bool:
    """Whether a product reads its left factor down long rows, a few elements from each line."""
    assert site.stage.product
    rows = f"i{len(site.stage.kept) - 2}"
    wide = min(t.shape[-1] * t.dtype.itemsize // 8, site.stage.product.shape[-1]) >= 64
    return wide and t.rank > 1 and site.at[-1].coefficient(rows) == 1


def _span(loop: int, extent: int) -> Span:
    return Span(loop, 1, 0, 0) if loop else Span(0, 0, 0, extent - 1)
