"""How deep a graph is: its products, which of them feed others, and where sums are long.

Each search goes through scans, from an operand into the body and from one turn into the next.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from weakref import WeakKeyDictionary

from oracle.graph import Graph, Node

from .rules import matmul, moves
from .rules.casts import narrows
from .rules.sorting import CHOOSERS

LONG_SUM = 256  # terms, from which on the worst case is far from what really happens
LEAST_PART = 8  # terms. cuBLAS takes a product of 9 as one of 8 and one of 1.

SUMS = {"reduce_sum", "cumsum", "reduce_window_sum", "scatter-add", *matmul.RULES}
# The steps by which a gradient finds a maximum, each with the operands whose values vie for it.
WINNERS = {"wins": (0,), "wins_scatter": (0, 2), "select_and_scatter_add": (1,)}
# The steps of a backward pass that only move or weigh a gradient, and add nothing to it.
WEIGHING = {*moves.OF_ONE_OPERAND, "pad", "select_n", "mul", "div", "neg", "convert_element_type"}
_PASSING = {*moves.RULES, "convert_element_type", "input", "result"}
_LINEAR = {*_PASSING, *SUMS, "mul", "div", "add", "add_any", "sub", "neg", "select_n"}

_known: WeakKeyDictionary[Graph, "Depth"] = WeakKeyDictionary()


def depth_of(graph: Graph) -> "Depth":
    if graph not in _known:
        _known[graph] = Depth(graph)
    return _known[graph]


def terms_of(node: Node) -> int:
    """The most terms that one element of a sum has."""
    match node.primitive, node.operands:
        case "dot_general", (left, _):
            own = math.prod(left.shape[a] for a in node.params["dimension_numbers"][0][0])
        case "conv_general_dilated", (_, kernel):
            own = math.prod(kernel.shape[a] for a in node.params["dimension_numbers"].rhs_spec[1:])
        case "reduce_sum", (x,):
            own = math.prod(x.shape[axis] for axis in node.params["axes"])
        case "cumsum", _:
            own = node.shape[node.params["axis"]]
        case "scatter-add", (_, indices, _):
            own = math.prod(indices.shape[:-1])
        case _:
            own = math.prod(node.params.get("window_dimensions", ()))
    return max(own, node.summed)


def may_be_split(node: Node) -> bool:
    """Whether it is a product that a library may take in parts, and is rounded to 16 bits."""
    if node.primitive not in matmul.RULES or terms_of(node) <= LEAST_PART:
        return False
    users = [user for user in node.uses(moves.RULES) if user.primitive not in moves.RULES]
    return node.float_bits == 16 or (
        bool(users) and all(narrows(x) and x.float_bits == 16 for x in users)
    )


class Depth:
    """Sets of a graph's nodes, each worked out when it is first asked for."""

    def __init__(self, graph: Graph) -> None:
        self._turns = graph.every_node
        self._scans = [node for node in self._turns if node.primitive == "scan"]

    @cached_property
    def in_loops(self) -> set[Node]:
        return {node for scan in self._scans for node in scan.params["body"].every_node}

    @cached_property
    def products(self) -> set[Node]:
        """The steps that a kernel may hand to a matrix unit."""
        return {node for node in self._turns if node.float_bits and self._is_product(node)}

    @cached_property
    def after_products(self) -> set[Node]:
        return self.after(self.products)

    @cached_property
    def deep(self) -> set[Node]:
        """All that depends on a product of which a factor depends on a product."""
        chained = (x for x in self.products if self.after_products & set(x.operands))
        return self.after(chained) | self.regroupable

    @cached_property
    def bars_noise(self) -> bool:
        """Whether it has a while loop or random numbers, which the noise model cannot run."""
        return any(node.primitive in ("while", "draw") for node in self._turns)

    @cached_property
    def for_noise(self) -> set[Node]:
        """All whose envelope may be loose: what is deep, or depends on a long sum or on a loop."""
        sums = [x for x in self._turns if x.primitive in SUMS and x.float_bits]
        long = [x for x in sums if terms_of(x) >= LONG_SUM or may_be_split(x)]
        if not (long or self._scans) and all(x.primitive == "reduce_sum" for x in sums):
            return set()  # as in most small cases, which have no product to search for
        return set() if self.bars_noise else self.deep | self.after([*long, *self.in_loops])

    @cached_property
    def after_choices(self) -> set[Node]:
        """All that depends on which of many values is the largest."""
        return self.after(x for x in self._turns if x.primitive in (*CHOOSERS, *WINNERS))

    @cached_property
    def after_splits(self) -> set[Node]:
        """The forward pass, from where a product that may be split has entered it."""
        splits = (x for x in self.products if x.phase == "forward" and may_be_split(x))
        return self.after(splits, lambda node: node.phase == "forward")

    @cached_property
    def after_long_products(self) -> set[Node]:
        return self.after(x for x in self.products if terms_of(x) >= LONG_SUM)

    @cached_property
    def regroupable(self) -> set[Node]:
        """All that depends on products that may be taken in another order, as in (ab)c = a(bc).

        A chunked scan does so. It rounds other values than the reference has, so no interval of
        the reference's values bounds it, nor its backward pass.
        """
        forward = {node for node in self.products if node.phase != "backward"}
        linear = self.after(forward, lambda x: x.primitive in _LINEAR and not narrows(x))
        if not (chained := [node for node in forward if linear & set(node.operands)]):
            return set()
        return self.after([*chained, *(node for node in self._turns if node.phase == "backward")])

    @cached_property
    def regrouped(self) -> set[Node]:
        """The products among those, to whose factors a kernel may add a scale or a decay."""
        return {node for node in self.regroupable & self.products if node.phase != "residual"}

    @cached_property
    def after_feedback(self) -> set[Node]:
        """All that depends on a state that feeds itself through a product, as a delta rule's."""
        has_one = any(node.phase == "forward" for node in self.regrouped & self.carried)
        return self.regroupable if has_one else set()

    @cached_property
    def carried(self) -> set[Node]:
        """The steps of each loop that lead to the state for its next turn."""
        found: set[Node] = set()
        for scan in self._scans:
            body = scan.params["body"]
            state = [*body.outputs.values()][: scan.params["carried"]]
            found |= _reached(state, {x: x.operands for x in body.nodes})
        return found

    @cached_property
    def decay_gradients(self) -> set[Node]:
        """The steps that give the gradient of g, where exp(g) scales a state made of products."""
        scalings = (x for x in self.carried & self.after_products if x.primitive == "mul")
        factors = self.before(
            (x for node in scalings if node.phase != "backward" for x in node.operands), _passes
        )
        decays = self.after((x for x in factors if x.primitive == "exp"), _passes)
        slopes = (x for x in self._turns if x.phase == "backward" and x.primitive == "mul")
        return {x for x in slopes if decays & set(x.operands)} - self.carried

    @cached_property
    def softmax_axes(self) -> dict[Node, tuple[int, ...]]:
        """The exp of each softmax or logsumexp, with the axes along which it is summed."""
        return {
            exp: total.params["axes"]
            for exp in self._turns
            if exp.primitive in ("exp", "exp2") and exp.phase == "forward"
            for total in exp.uses({"select_n", "mul", "convert_element_type"})
            if total.primitive == "reduce_sum" and total.phase == "forward"
            if total.operands[0].shape == exp.shape and _normalizes(total)
        }

    @cached_property
    def softmax_sums(self) -> dict[Node, Node]:
        """Each Σ p·dp in the gradient of attention's softmax, with the matmul that gives its dp."""
        exps = (x for x in self.after_products if x.primitive in ("exp", "exp2"))
        shifted = (x for x in exps if x.operands[0].origin(["mul"]).primitive == "sub")
        weights = self.after(
            shifted, lambda x: x.phase != "backward" and (_passes(x) or x.primitive in WEIGHING)
        )
        return {
            total: product
            for product in (self.products if weights else ())
            if product.primitive == "dot_general" and product.phase == "backward"
            for term in product.uses(WEIGHING)
            if term.primitive == "mul" and not weights.isdisjoint(term.operands)
            for total in term.uses(WEIGHING)
            if total.primitive == "reduce_sum"
        }

    @cached_property
    def vectors(self) -> set[Node]:
        """The values whose rows meet in products. A gate or a scale, which only weighs, is none."""

        def whole_operands(node: Node) -> Sequence[Node]:
            if node.primitive in ("exp", "exp2") or _is_repeated(node, node):
                return ()
            is_elementwise = node.primitive in ("mul", "div") and node not in self.products
            return [x for x in self._sources[node] if not is_elementwise or x.shape == node.shape]

        factors = (x.origin(["broadcast_in_dim"]) for node in self.products for x in node.operands)
        return _reached(factors, {x: whole_operands(x) for x in self._turns})

    def after(
        self, nodes: Iterable[Node], through: Callable[[Node], bool] = lambda _: True
    ) -> set[Node]:
        """These nodes, and those that they lead to by way of nodes that fit `through`."""
        if not (nodes := set(nodes)):
            return set()
        users = {x: [user for user in own if through(user)] for x, own in self._users.items()}
        return _reached(nodes, users)

    def before(
        self, nodes: Iterable[Node], through: Callable[[Node], bool] = lambda _: True
    ) -> set[Node]:
        """These nodes and what they depend on, looking behind only those that fit `through`."""
        return _reached(nodes, self._sources, through)

    @cached_property
    def _sources(self) -> dict[Node, Sequence[Node]]:
        """Each node's operands, or for a scan's inputs and results what they stand for."""
        sources: dict[Node, Sequence[Node]] = {node: node.operands for node in self._turns}
        for scan in self._scans:
            body, fixed, carried = (scan.params[key] for key in ("body", "fixed", "carried"))
            results = [*body.outputs.values()]
            for node in (node for node in body.nodes if node.primitive == "input"):
                index = int(node.params["name"])
                earlier = [results[index - fixed]] if fixed <= index < fixed + carried else []
                sources[node] = [scan.operands[index], *earlier]
            sources |= {x: [results[x.params["index"]]] for x in scan.users if x in sources}
        return sources

    @cached_property
    def _users(self) -> Mapping[Node, list[Node]]:
        users = defaultdict(list)
        for node, sources in self._sources.items():
            for source in sources:
                users[source].append(node)
        return users

    def _is_product(self, node: Node) -> bool:
        """Whether it is a matmul, or a multiplication that spells one out for a running state."""
        if node.primitive != "mul":
            return node.primitive in matmul.RULES
        if any(x.origin(moves.OF_ONE_OPERAND).primitive == "constant" for x in node.operands):
            return False
        repeated, users = [_is_repeated(x, node) for x in node.operands], node.users
        if node not in self.in_loops:
            return all(repeated) and any(user.primitive == "cumsum" for user in users)
        is_summed = bool(users) and all(user.primitive == "reduce_sum" for user in users)
        return all(repeated) or (any(repeated) and is_summed)


def _passes(node: Node) -> bool:
    return node.primitive in _PASSING


def _is_repeated(operand: Node, node: Node) -> bool:
    """Whether an operand's elements are repeated to fill the node's shape."""
    return math.prod(operand.origin(["broadcast_in_dim"]).shape) < math.prod(node.shape)


def _reached(
    starts: Iterable[Node],
    links: Mapping[Node, Sequence[Node]],
    goes_on: Callable[[Node], bool] = lambda _: True,
) -> set[Node]:
    pending = list(found := set(starts))
    while pending:
        if goes_on(node := pending.pop()):
            fresh = set(links.get(node, ())) - found
            found |= fresh
            pending += fresh
    return found


def _normalizes(total: Node) -> bool:
    """Whether something is divided by this sum, or its logarithm is taken."""
    on_the_way = {*moves.OF_ONE_OPERAND, "add", "max", "abs", "select_n", "convert_element_type"}
    uses = {total, *total.uses(on_the_way)}
    return any(
        x.primitive in ("div", "integer_pow", "log", "log2") and x.operands[-1] in uses
        for x in uses
    )
