"""What an integer input holds: indices, lengths, offsets or data. The reference's graph tells."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from oracle.declare.inputs import Array, Derived, Offsets
from oracle.envelope.rules import moves
from oracle.graph import Graph, Node, needed_for

from .draft import Guess
from .examples import Examples

# Steps that leave an index as it is, or mend one that is negative or a sentinel.
_KEEPING = {*moves.RULES, "convert_element_type", "select_n", "max", "min", "clamp", "gather"}
_KEEPING -= {"iota"}
LEAST_PACKED = 2**24  # an example with an integer so large holds bits, and any will do
_ORDERINGS = "lt", "le", "gt", "ge"


@dataclass
class Uses:
    """How a reference uses one integer input."""

    indexed: set[int] = field(default_factory=set)  # the lengths of the axes that it indexes
    counted: set[int] = field(default_factory=set)  # those of the counts that it is compared with
    reached: set[int] = field(default_factory=set)  # those that it indexes after some arithmetic
    is_written_by: bool = False  # a scatter that sets elements
    is_read: bool = False  # by Python
    is_seed: bool = False


def uses_in(graph: Graph, reads: Graph | None) -> Mapping[str, Uses]:
    uses = defaultdict[str, Uses](Uses)
    for node in graph.every_node:
        for index, length in _indices_of(node):
            direct = _kept_from(index)
            for name in direct:
                uses[name].indexed.add(length)
                uses[name].is_written_by |= node.primitive == "scatter"
            for name in _integers_under(index) - direct:
                uses[name].reached.add(length)
        if node.primitive in (*_ORDERINGS, "eq"):
            for bound, other in node.operands, node.operands[::-1]:
                if (count := other.origin(_KEEPING)).primitive == "iota":
                    length = count.shape[count.params["dimension"]]
                    for own in (uses[name] for name in _kept_from(bound)):
                        (own.indexed if node.primitive == "eq" else own.counted).add(length)
    for node in reads.outputs.values() if reads else ():
        for name in _integers_under(node):
            uses[name].is_read = True
    return uses


@dataclass(frozen=True)
class Integers:
    """The guess at one integer input, and what follows from it."""

    guess: Guess
    bounding: set[int] = field(default_factory=set)  # the sizes that bound its values
    fixed: set[str] = field(default_factory=set)  # axes that must keep the examples' sizes
    unchecked: list[str] = field(default_factory=list)


def guess_integers(examples: Examples, name: str, uses: Uses) -> Integers:
    values, shape = examples.values(name), examples.shape(name)
    plain, is_data = Guess(Array, (shape, [values.dtype.name])), uses == Uses()
    if uses.is_seed:
        return _seeds(examples, name, plain)
    if is_data and values.itemsize < 4:
        return Integers(plain)
    if found := _by_pattern(examples, name, uses):
        is_full = found[0].options.get("empty") is False
        why = f"empty groups in {name}, since the example has none"
        return Integers(*found, unchecked=[why] if is_full else [])
    low, high = int(values.min(initial=0)), int(values.max(initial=0))
    beyond = f"{name} outside {{}} to {high}, as far as the example goes; see ranges="
    if is_data and max(-low, high) >= LEAST_PACKED:
        return Integers(plain)
    if is_data:  # a kernel may take positions or counts to be small, and not negative
        return Integers(plain.with_options(range=(low, high)), unchecked=[beyond.format(low)])
    reached = uses.indexed | uses.reached | uses.counted
    fixed = {axis for axis, own in examples.sizes.items() if uses.is_read or max(own) in reached}
    sizes = f"other sizes of the axes that {name} may bear on, since its meaning is not clear"
    if "len" in name.lower() and low == 0 and not uses.indexed:  # any shorter one is a length too
        low = min(int(values.min(initial=1)), 1)
        lengths = plain.with_options(range=(low, high))
        return Integers(lengths, set(), fixed, [beyond.format(low), sizes])
    same = Guess(Derived, (" ".join(map(str, values.shape)), lambda rng, dims: values))
    unchecked = [f"other values of {name} than the example's; see inputs=", sizes]
    return Integers(same, set(), fixed | {*examples.axes[name]}, unchecked)


def _seeds(examples: Examples, name: str, plain: Guess) -> Integers:
    """The reference need not use them, so only the sizes tell whether each row has its own."""
    own, sizes = set(examples.axes[name]), {axis: max(x) for axis, x in examples.sizes.items()}
    shared = {sizes[axis] for axis in own} & {n for axis, n in sizes.items() if axis not in own}
    guess = plain.with_options(range=(0, min(np.iinfo(examples.dtype(name)).max, 2**31 - 1)))
    return Integers(guess, shared, {axis for axis in own if sizes[axis] not in shared})


def _by_pattern(examples: Examples, name: str, uses: Uses) -> tuple[Guess, set[int]] | None:
    """An integer input's declaration, and the sizes that bound it. None if it fits no pattern."""
    values, axes = examples.values(name), examples.axes[name]
    shape, dtype = examples.shape(name), values.dtype.name
    values = values.astype(np.int64)
    known = {max(own): axis for axis, own in reversed([*examples.sizes.items()])}
    least, most = int(values.min(initial=2**62)), int(values.max(initial=0))

    def size(length: int) -> str:
        return f"{{{known[length]}}}" if length in known else str(length)

    def array(**options: object) -> Guess:
        return Guess(Array, (shape, [dtype]), options)

    count, limits = min(uses.indexed, default=0), [n for n in uses.counted if n >= most]
    if values.ndim == 1 and len(values) > 1 and most in known and _are_ends(values, name):
        is_empty = bool((np.diff(values) == 0).any())
        options = {"dtype": dtype, "from_zero": least == 0, "empty": is_empty}
        if count not in range(1, most):
            return Guess(Offsets, (shape, size(most)), options), {most}
    if uses.reached:
        return None
    if count and len(outside := np.unique(values[(values < 0) | (values >= count)])) <= 1:
        guess, inside = array(index_of=size(count)), values[~np.isin(values, outside)]
        if uses.is_written_by and len(np.unique(inside)) == len(inside):
            guess = guess.with_options(unique=True)
        elif uses.is_written_by and _is_unique_in_rows(values):
            guess = guess.with_options(unique="last_axis")
        return guess.with_options(sentinel=int(outside[0])) if len(outside) else guess, uses.indexed
    if uses.is_read and not limits and "len" in name.lower():  # as in `x[row, : lengths[row]]`
        limits = [n for n, axis in known.items() if n >= most and axis not in axes][:2]
        limits = limits if len(limits) == 1 or most in limits else []
    if limits and least >= 0 and not count:
        return array(range=(min(least, 1), size(min(limits)))), {min(limits)}
    return None


def _are_ends(values: np.ndarray, name: str) -> bool:
    """Whether they rise from 0, or rise and are named as offsets are."""
    is_named = re.search("off|cu_|ends|ptr", name.lower()) is not None
    return (values[0] == 0 or (values[0] > 0 and is_named)) and bool((np.diff(values) >= 0).all())


def _is_unique_in_rows(values: np.ndarray) -> bool:
    return values.ndim > 1 and bool((np.diff(np.sort(values), axis=-1) > 0).all())


def _indices_of(node: Node) -> Iterator[tuple[Node, int]]:
    """Each array of indices that a step takes, with the length of the axis that they count."""
    if node.primitive in ("dynamic_slice", "dynamic_update_slice"):
        shape = node.operands[0].shape
        yield from zip(node.operands[len(node.operands) - len(shape) :], shape, strict=True)
    elif node.primitive == "gather" or node.primitive.startswith("scatter"):
        numbers, (table, indices, *_) = node.params["dimension_numbers"], node.operands
        is_read = node.primitive == "gather"
        axes = numbers.start_index_map if is_read else numbers.scatter_dims_to_operand_dims
        parts = indices.operands if indices.primitive == "concatenate" and len(axes) > 1 else ()
        for place, axis in enumerate(axes):
            yield parts[place] if len(parts) == len(axes) else indices, table.shape[axis]


def _kept_from(node: Node) -> set[str]:
    """The integer inputs whose elements a node holds, as they are."""
    if node.primitive == "input":
        return _integers_in([node])
    if node.primitive not in _KEEPING:
        return set()
    operands = node.operands[:1] if node.primitive == "gather" else node.operands
    return {name for x in operands if x.dtype != np.bool_ for name in _kept_from(x)}


def _integers_under(node: Node) -> set[str]:
    """The integer inputs that a node is worked out from, but for those that only pick or index."""
    if node.primitive == "gather":
        return _integers_under(node.operands[0])
    if node.primitive in _KEEPING:
        return {n for x in node.operands if x.dtype != np.bool_ for n in _integers_under(x)}
    return _integers_in(needed_for([node]))


def _integers_in(nodes: Collection[Node]) -> set[str]:
    return {x.params["name"] for x in nodes if x.primitive == "input" and x.dtype.kind in "iu"}
