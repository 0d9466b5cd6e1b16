"""One step of the reference in all runs at once.

Every array has a first axis for the runs: the centre and then the samples, or just one where they
cannot differ. Floats are float64, and integers int64. A primitive with no entry in `PRIMITIVES` is
worked out on the host, a run at a time, by its rule.
"""

import numpy as np

from oracle.graph import Node
from oracle.model.dtypes import is_float
from oracle.model.folding import strip_of

from ..rules import RULES
from ..rules.sorting import in_order
from .libraries import Array, Library
from .perturbations import PERTURBATIONS
from .primitives import INDEXED, LOGIC, MOVES, PRIMITIVES, Step

_ON_INTEGERS = {"add", "sub", "mul", "neg", "abs", "max", "min", "convert_element_type"}


def step_for(library: Library, node: Node) -> Step:
    """The function that works a node out."""
    if stays_on_device(library, node):
        return _wrapping if _is_whole_arithmetic(node) else _STEPS[node.primitive]
    if node.primitive not in INDEXED or not (node.float_bits and _has_elements(node)):
        return _on_host
    step, indices = INDEXED[node.primitive]

    def indexed(library: Library, node: Node, *xs: Array) -> Array:
        is_sure = all(len(x) == 1 for x in xs[indices])
        return (step if is_sure else _on_host)(library, node, *xs)

    return indexed


def stays_on_device(library: Library, node: Node) -> bool:
    """Whether a step needs nothing of the host but its launch."""
    name = node.primitive
    if name not in _STEPS or name not in RULES:
        return name in _STEPS
    if name == "pad" and min(map(min, node.params["padding_config"]), default=0) < 0:
        return False
    if name in ("erf", "erfc") and not hasattr(library.xp, name):
        return False
    is_logic = name in LOGIC and node.dtype == np.bool_
    is_arithmetic = node.float_bits > 8 or _is_whole_arithmetic(node)
    return _has_elements(node) and (name in MOVES or is_logic or is_arithmetic)


def _is_whole_arithmetic(node: Node) -> bool:
    """Whether it is a simple step on signed integers, such as those that build a mask."""
    is_whole = node.dtype.kind == "i" and not any(x.float_bits for x in node.operands)
    return is_whole and node.primitive in _ON_INTEGERS


def _wrapping(library: Library, node: Node, *xs: Array) -> Array:
    xp, is_cast = library.xp, node.primitive == "convert_element_type"
    result = xs[0] if is_cast else _STEPS[node.primitive](library, node, *xs)
    return xp.asarray(xp.asarray(result, dtype=getattr(xp, node.dtype.name)), dtype=xp.int64)


def _has_elements(node: Node) -> bool:
    return all(0 not in x.shape for x in (node, *node.operands))


def _load(library: Library, node: Node, x: np.ndarray) -> Array:
    if strip := strip_of(x):
        return library.unfolded(_load(library, node, strip.values), strip.shape, strip.steps)
    if not is_float(x.dtype):
        return library.upload(x if x.dtype == np.bool_ else x.astype(np.int64))
    sent = library.upload(x.astype(np.promote_types(x.dtype, np.float32), copy=False))
    return library.xp.asarray(sent, dtype=library.xp.float64)


def _on_host(library: Library, node: Node, *xs: Array) -> Array:
    pairs = zip(node.operands, map(library.download, xs), strict=True)
    arrays = [x if operand.float_bits else x.astype(operand.dtype) for operand, x in pairs]

    def in_run(run: int) -> np.ndarray:
        own = [x[run % len(x), ...] for x in arrays]
        if "order" in node.params:  # which a kernel chose
            return np.asarray(in_order(node, own, node.params["order"]))
        result = np.broadcast_to(RULES[node.primitive].point(node, *own), node.shape)
        return result if node.float_bits else result.astype(node.dtype)

    return _load(library, node, np.stack([*map(in_run, range(max(map(len, xs), default=1)))]))


_STEPS: dict[str, Step] = {
    **PRIMITIVES,
    **PERTURBATIONS,
    "constant": lambda library, node: node.params["value"],  # which stays on the host
    "load": _load,
    "store": lambda library, node, x: library.download(x),
}
