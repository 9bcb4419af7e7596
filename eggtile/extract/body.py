"""From the offers chosen for a kernel to its stages.

It takes the nodes that `choices.py` chose, and gives a `Body`: the loop nests, or *stages*, that
run in each tile. Each node is either *inlined*, that is computed within its reader's loops, or has
a stage of its own that writes to scratch. For a softmax by rows:

    stage 1    m[i] = max over j of x[i, j]
    stage 2    e[i, j] = exp(x[i, j] - m[i])     staged, as it is read twice; x - m is inlined
    stage 3    s[i] = sum over j of e[i, j]
    stage 4    y[i, j] = e[i, j] / s[i]

Where either would do, `Decisions` says which, and this module only guesses.

A *site* is a place where a node is read: a stage, and an index in that stage's variables. A first
walk, from the results down, hands each node its sites, and so settles whether it is inlined or what
box its stage covers. A second, from the operands up, builds the expressions with `elements.py`.
"""

from collections import defaultdict
from collections.abc import Container, Hashable, Sequence
from dataclasses import replace
from itertools import combinations

from eggtile.extract import bounds
from eggtile.extract.bounds import Site
from eggtile.extract.choices import Infeasible, Node, Running, Streamed, stream_axis
from eggtile.extract.decisions import Decisions
from eggtile.extract.elements import Elements
from eggtile.extract.schedule import Body, Span, Stage
from eggtile.ir import offers
from eggtile.ir import tensor as ir
from eggtile.ir.affine import Affine, variable
from eggtile.ir.dtypes import kind
from eggtile.ir.expr import Expr, Read
from eggtile.ir.indexing import Index, broadcast_index, nesting, view_index
from eggtile.ir.regions import STREAM, in_stream, loop_of, loops_of
from eggtile.ir.sized import Extent, typical
from eggtile.ir.tensor import Tensor

MAX_SITES = 2000  # in one kernel
MAX_NESTING = 4  # of digits in an index, whose length is exponential in that
MAX_EPILOGUE = 6  # operations, past which a guess is to stage a fold
MAX_PARTS = 8  # of one node, that are each computed where they are read
_WIDE = 64  # eight-byte words in a row, and columns of the product, that make a transpose wide

_FREE = offers.Load | offers.Index | offers.Generate  # these do no arithmetic
_FOLDS = offers.Fold | offers.Dot


def order_matters(t: Tensor) -> bool:
    """Whether computing `t` in two ways could give its readers different bits."""
    if isinstance(t.op, ir.Reduce | ir.Scan):
        return t.op.function in ("add", "multiply") and kind(t.dtype) == "f"
    return isinstance(t.op, ir.CustomCall) or (isinstance(t.op, ir.Matmul) and kind(t.dtype) == "f")


def derive(
    nodes: Sequence[Node],
    roots: Sequence[Node],
    stream: Extent,
    rounded: Container[Tensor],
    vector_loop: int | None,
    decisions: Decisions,
) -> Body:
    """`rounded` holds the 16-bit tensors that may not be left in float32."""
    deposit = roots[0] if isinstance(roots[0].offer, offers.Deposit) else None
    roots = deposit.operands if deposit else roots
    first = roots[0]
    axes = zip(loops_of(first.region, first.tensor.rank), first.tensor.shape, strict=True)
    loops = {loop: n for loop, n in axes if loop not in (0, STREAM)}
    if stream:
        loops[STREAM] = stream
    body = _BodyBuilder(nodes, loops, vector_loop, rounded, decisions).body(roots, deposit)
    if stream and not any(stage.streaming for stage in body.stages):
        raise Infeasible
    return body


class _BodyBuilder:
    def __init__(
        self,
        nodes: Sequence[Node],
        loops: dict[int, Extent],
        vector_loop: int | None,
        rounded: Container[Tensor],
        decisions: Decisions,
    ) -> None:
        self.decisions = decisions
        self.nodes, self.loops, self.vector_loop = nodes, loops, vector_loop
        self.sites: dict[Node, dict[Site, None]] = defaultdict(dict)  # that read each, in order
        self.staged: dict[tuple[Node, Site], Stage] = {}  # whose scratch such a read comes from
        self.reads: dict[tuple[Node, Site], list[tuple[Node, Site]]] = {}  # what each is made of
        self.computed_at: dict[Node, list[Site]] = defaultdict(list)
        self.ranges: dict[Stage, dict[str, tuple[Extent, Extent]]] = {}
        self.operations: dict[Stage, int] = defaultdict(int)
        self.sums: dict[Tensor, object] = {}  # the one way in which each may be computed
        self.rules: list[str] = []
        self.elements = Elements(self.ranges, rounded, self.rules)
        self.copyable: set[int] = set()
        self.ready: dict[Node, int] = {}  # how many passes must end before each has its value
        for node in nodes:
            start = max([self.ready[operand] for operand in node.operands], default=0)
            self.ready[node] = start + int(isinstance(node.offer, Streamed))

    def body(self, roots: Sequence[Node], deposit: Node | None) -> Body:
        """The roots are the results, or else the values and indices of the `deposit`."""
        t, region = roots[0].tensor, roots[0].region
        box = [_span(loop, n) for loop, n in zip(loops_of(region, t.rank), t.shape, strict=True)]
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
            for site in self.computed_at[node]:
                operands = [values[read] for read in self.reads[node, site]]
                values[node, site] = self.elements.express(node, site, operands)
            for site in self.sites[node]:
                if stage := self.staged.get((node, site)):
                    if not stage.values:
                        inside = next(s for s in self.computed_at[node] if s.stage is stage)
                        stage.values = (values[node, inside],)
                        stages.append(stage)
                    values[node, site] = self.elements.read_stage(node, stage, site.at)
        last.stage.values = tuple(values[end] for end in ends)
        stages = _less_repeated_leaders(stages, last.stage)
        stages.sort(key=lambda stage: (stage.sweep, stage.streaming))
        computed = [
            node.tensor
            for node in self.nodes
            if self.computed_at[node] and not isinstance(node.offer, offers.Load)
        ]
        if deposit:
            computed.append(deposit.tensor)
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
        """Compute the node at each of its sites, or else in stages that they read. `result` is the
        site that stores it, if it is a result of the kernel."""
        sites = list(self.sites[node])
        if not sites:
            return
        staged = self.sites_to_stage(node, sites, result)
        self.rules.append(node.offer.rule)
        staging = node.copy if isinstance(node.offer, offers.Load) else node.stage
        if staged and staging:
            self.rules.append(staging.rule)
        elif node.inline and sites != [result] and not isinstance(node.offer, _FREE):
            self.rules.append(node.inline.rule)
        if len(staged) < len(sites):
            for site in sites:
                if site not in staged:
                    self.compute(node, site)
        self.give_stages(node, staged)

    def sites_to_stage(self, node: Node, sites: list[Site], result: Site | None) -> list[Site]:
        """Those that are to read the node from scratch."""
        if isinstance(node.offer, offers.Load):
            copyable = (site for site in sites if self.can_copy(node, site))
            return [
                site for site in copyable if self.decisions.whether(self.wants_copy(node, site))
            ]
        if isinstance(node.offer, offers.Invoke):  # it visits each element once, in its own order
            if sites != [self.last] or node.tensor.shape != self.last.stage.tensor.shape:
                raise Infeasible
            return []
        if isinstance(node.offer, _FREE):
            return []
        can_stage = bool(node.stage) or sites == [result]
        if not self.can_inline(node, sites, result):
            if not can_stage:
                raise Infeasible
            return sites
        if not can_stage or self.gains_nothing_by_stage(node, sites, result):
            return []
        return [] if self.decisions.whether(self.wants_inlining(node, sites)) else sites

    def give_stages(self, node: Node, sites: list[Site]) -> None:
        """Sites whose boxes move together, in one pass over the stream, share a stage."""
        in_blocks, accumulates = in_stream(node.region), isinstance(node.offer, Streamed)
        groups = defaultdict(list)
        for site in sites:
            box = bounds.needed_box(site, node.region, self.ranges[site.stage])
            sweep = site.stage.sweep if in_blocks else self.ready[node] - int(accumulates)
            motion = tuple([(span.loop, span.scale) for span in box])
            groups[sweep, motion].append((site, box))
        for (sweep, _), readers in groups.items():
            boxes = [box for _, box in readers]
            box = bounds.hull(boxes)
            op = node.tensor.op
            if isinstance(op, ir.Scan) and not isinstance(node.offer, offers.Load):
                end = box[op.axis].hi  # a scan starts at 0, whatever part of it is read
                box[op.axis] = Span(0, 0, 0, max(1, end) if isinstance(end, int) else end)
            if not bounds.can_hold(box, boxes):
                raise Infeasible
            site_of_stage = self.stage(node.tensor, box, sweep, in_blocks or accumulates)
            for site, _ in readers:
                self.staged[node, site] = site_of_stage.stage
            self.compute(node, site_of_stage)

    def can_inline(self, node: Node, sites: list[Site], result: Site | None) -> bool:
        """A nest has one fold, and does it once for each element that it stores."""
        if isinstance(node.offer, Streamed | Running):
            return False
        if not (node.inline or sites == [result]):
            return False
        if not isinstance(node.offer, _FOLDS | offers.Prefix):
            return True
        site, *others = sites
        if others or not _has_room_for_fold(site):
            return False
        if isinstance(node.offer, offers.Prefix):
            return site == result
        is_reused = site != result and bounds.is_reused(site, self.ranges[site.stage])
        return not is_reused and all(map(_is_plain, site.at))

    def gains_nothing_by_stage(self, node: Node, sites: list[Site], result: Site | None) -> bool:
        """Scratch would only add a store and a load, if each element is computed once anyway and
        no product could then take the node for its epilogue."""
        site, *others = sites
        if others or (site != result and bounds.is_reused(site, self.ranges[site.stage])):
            return False
        if isinstance(node.offer, _FOLDS | offers.Prefix):
            return site == result
        products = any(isinstance(o.offer, offers.Dot) and o.inline for o in node.operands)
        return _has_room_for_fold(site) or site == result or site.folded or not products

    def wants_inlining(self, node: Node, sites: list[Site]) -> bool:
        """A guess, for a node that could be either staged or inlined."""
        if isinstance(node.offer, _FOLDS):
            return self.operations[sites[0].stage] <= MAX_EPILOGUE
        return len(sites) > 1 and self.splits(node, sites)

    def splits(self, node: Node, sites: list[Site]) -> bool:
        """Whether these sites read parts of a pointwise node that do not overlap, each once."""
        if len(sites) > MAX_PARTS:
            return False
        if any(bounds.is_reused(site, self.ranges[site.stage]) for site in sites):
            return False
        parts = [(site.at, self.ranges[site.stage]) for site in sites]
        return all(bounds.disjoint(*a, *b) for a, b in combinations(parts, 2))

    def can_copy(self, node: Node, site: Site) -> bool:
        """A copy can gain only for a load that is read many times, and is a product's factor or
        would be gathered. A constant factor is better packed once."""
        t, is_factor = node.tensor, site.stage.product and site.folded
        if not node.copy or self.vector_loop is None or not t.rank:
            return False
        if is_factor and isinstance(t.op, ir.Weight):
            return False
        if not bounds.is_reused(site, self.ranges[site.stage]):
            return False
        if not (is_factor and _is_wide_transpose(t, site)):
            self.copyable |= _strided_loops(node)
        return bool(is_factor) or self.vector_loop in _strided_loops(node)

    def wants_copy(self, node: Node, site: Site) -> bool:
        """A guess, for a load that could be copied."""
        is_turned = site.stage.product and site.folded and _is_wide_transpose(node.tensor, site)
        return is_turned or self.vector_loop in _strided_loops(node)

    def compute(self, node: Node, site: Site) -> None:
        """Have the node computed at this site, and pass on what that reads."""
        self.computed_at[node].append(site)
        reads = self.reads[node, site] = self.operand_sites(node, site)
        for operand, where in reads:
            self.sites[operand][where] = None
        if not site.folded and not isinstance(node.offer, _FREE):
            self.operations[site.stage] += 1
        if not isinstance(node.offer, offers.Load | Running) and order_matters(node.tensor):
            how = (node.region, site.at, tuple(site.stage.spans.values()))
            if self.sums.setdefault(node.tensor, how) != how:
                raise Infeasible

    def operand_sites(self, node: Node, site: Site) -> list[tuple[Node, Site]]:
        t, (stage, folded, index), operands = node.tensor, site, node.operands
        indices: list[Index]
        match node.offer, t.op:
            case offers.Load() | offers.Generate() | offers.Invoke(), _:
                return []
            case offers.Index(), _:
                indices = [view_index(t, index, self.ranges[stage])]
                if any(nesting(i) > MAX_NESTING for i in indices[0]):
                    raise Infeasible
            case offers.Pick(), ir.Gather(axis):
                indices = [index[axis : axis + t.args[1].rank]]
            case offers.Select(), ir.Update():
                inner, tests = self.elements.slice_tests(t, site)
                base = (operands[0], site)
                if tests is None:
                    return [base]
                value = (operands[1], Site(stage, folded, inner))
                return [base, value] if tests else [value]
            case offers.Apply1() | offers.Apply2() | offers.Apply3(), _:
                indices = [broadcast_index(index, t.shape, a.shape) for a in t.args]
            case _:
                sites = [Site(stage, True, i) for i in self.open_fold(node, site)]
                for read in operands[len(sites) :]:  # by a move
                    at = broadcast_index(index, t.shape, read.tensor.shape)
                    sites.append(Site(stage, False, at))
                return list(zip(operands, sites, strict=True))
        return [(o, Site(stage, folded, i)) for o, i in zip(operands, indices, strict=True)]

    def open_fold(self, node: Node, site: Site) -> list[Index]:
        """Give the site's stage the node's reduction, and return the operands' indices in it."""
        t, stage, index = node.tensor, site.stage, site.at
        x = node.operands[0]
        streamed = -1
        if isinstance(node.offer, Streamed):
            stage.kind, streamed = "stream", stream_axis(node.offer)
        elif isinstance(node.offer, Running):
            stage.kind, streamed = "running", loops_of(x.region, x.tensor.rank).index(STREAM)

        def reduced(axis: int) -> Affine:
            name, extent = f"r{axis}", x.tensor.shape[axis]
            stage.reduced[name] = _span(STREAM if axis == streamed else 0, extent)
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
                indices = [broadcast_index(i, (), a.shape) for i, a in pairs]
        return indices


def _less_repeated_leaders(stages: list[Stage], last: Stage) -> list[Stage]:
    """A stand-in ends as its leader, so those who wait for the leader can read it there."""

    def work(stage: Stage) -> Hashable:
        return stage.tensor, stage.sweep, *stage.spans.items()

    running = {work(stage): stage for stage in stages if stage.stand_in}
    plain = (stage for stage in stages if running and stage.kind == "stream" and not stage.leader)
    same = {stage: running[work(stage)] for stage in plain if work(stage) in running}

    def redirected(e: Expr) -> Expr:
        return replace(e, source=same[e.source]) if isinstance(e, Read) and e.source in same else e

    if same:
        for stage in (*stages, last):
            stage.rewrite(redirected)
    return [stage for stage in stages if stage not in same]


def _strided_loops(node: Node) -> set[int]:
    """Those that walk another axis of a load than its last."""
    t = node.tensor
    last = max((a for a, n in enumerate(t.shape) if typical(n) > 1), default=0)
    return {loop_of(node.region, a, t.rank) for a in range(last)} - {0}


def _is_wide_transpose(t: Tensor, site: Site) -> bool:
    """Whether a product reads its left factor down long rows, a few elements from each line."""
    assert site.stage.product
    rows = f"i{len(site.stage.kept) - 2}"
    words, columns = t.shape[-1] * t.dtype.itemsize // 8, site.stage.product.shape[-1]
    wide = min(typical(words), typical(columns)) >= _WIDE
    return wide and t.rank > 1 and site.at[-1].coefficient(rows) == 1


def _has_room_for_fold(site: Site) -> bool:
    return not (site.stage.reduced or site.folded or site.stage.scatter)


def _is_plain(index: Affine) -> bool:
    """Whether it is a constant, or one variable plus a constant."""
    return len(index.terms) < 2 and all(c == 1 for _, c in index.terms) and not index.digits


def _span(loop: int, extent: Extent) -> Span:
    return Span(loop, 1, 0, 0) if loop else Span(0, 0, 0, extent - 1)
