"""Sparse 3-D convolution: the rulebook, the forward pass and both gradients."""

from .convolution import Gradients, sparse_conv, sparse_conv_grad
from .rulebooks import Rulebook, rulebook, submanifold_rulebook

__all__ = [
    "Gradients",
    "Rulebook",
    "rulebook",
    "sparse_conv",
    "sparse_conv_grad",
    "submanifold_rulebook",
]
