"""Convolution, as the matrix product of its windows and its filters."""

import math
from dataclasses import replace

import numpy as np

from ..graph import Node
from ..interval import ANYTHING, Interval, Value, choose
from ..precision import Step
from .groupings import windows
from .matmul import Matrices, product_rule


def _groups(node: Node) -> int:
    return node.params["feature_group_count"] * node.params["batch_group_count"]


def _windows(node: Node, x: np.ndarray) -> np.ndarray:
    params, (batch, feature, *space) = node.params, node.params["dimension_numbers"].lhs_spec
    x = np.transpose(x, (batch, *space, feature))
    sizes = [node.operands[1].shape[axis] for axis in params["dimension_numbers"].rhs_spec[2:]]
    view = windows(
        x, 0, (1, *sizes, 1), (1, *params["window_strides"], 1),
        ((0, 0), *params["padding"], (0, 0)),
        (1, *params["lhs_dilation"], 1), (1, *params["rhs_dilation"], 1),
    )  # fmt: skip
    rows, groups = math.prod(view.shape[: x.ndim - 1]), _groups(node)
    terms = x.shape[-1] * math.prod(sizes)
    if params["batch_group_count"] > 1:
        return view.reshape(groups, rows // groups, terms)
    return view.reshape(rows, groups, terms // groups).swapaxes(0, 1)


def _filters(node: Node, w: np.ndarray) -> np.ndarray:
    w = np.transpose(w, node.params["dimension_numbers"].rhs_spec)
    return w.reshape(_groups(node), len(w) // _groups(node), math.prod(w.shape[1:]))


def _image(node: Node, products: np.ndarray) -> np.ndarray:
    batch, feature, *space = node.params["dimension_numbers"].out_spec
    axes = (batch, *space, feature)
    return np.transpose(
        products.swapaxes(0, 1).reshape([node.shape[axis] for axis in axes]), np.argsort(axes)
    )


_AS_PRODUCT = product_rule(Matrices(_windows, _filters, _image))


def _bounds(step: Step, x: Value, w: Value) -> Value:
    """Padding times an infinite weight is NaN, but a kernel may skip the padding."""
    result = Interval.of(_AS_PRODUCT.bounds(step, x, w))
    return result if Interval.of(w).finite else choose(result.nan, ANYTHING, result)


RULES = {"conv_general_dilated": replace(_AS_PRODUCT, bounds=_bounds)}
