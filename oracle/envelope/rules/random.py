"""Random numbers. A kernel's generator is its own, so a draw may have any value."""

import numpy as np

from oracle.graph import Node

from ..interval import Interval
from .rule import Rule, never, whole


def at_share(node: Node, share: np.ndarray | float) -> np.ndarray:
    """A draw's values that lie a `share`, from 0 to 1, of the way through its range."""
    count = node.params["count"]
    last = count - max(count >> 53, 1)  # which float64 holds
    return np.broadcast_to(np.minimum(np.floor(share * float(count)), last), node.shape).astype(
        node.dtype
    )


def _any_one(node: Node) -> np.ndarray:
    return at_share(node, np.random.default_rng(node.params["number"]).random(node.shape))


RULES = {
    "draw": Rule(
        _any_one,
        lambda step: Interval(*(at_share(step.node, end).astype(float) for end in (0.0, 1.0))),
        never,
        whole,
        computes=False,
    )
}
