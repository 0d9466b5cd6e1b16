"""Sparse 3-D convolution in Triton: rulebooks, the forward pass and both gradients.

Sums are float32, in a fixed order. `optimized.sparse_conv_tpu` has the gradients in Pallas.
"""

from .autograd import sparse_conv, sparse_conv_grad
from .plan import Plan
from .rulebooks import Rulebook, rulebook, submanifold_rulebook

__all__ = [
    "Plan",
    "Rulebook",
    "rulebook",
    "sparse_conv",
    "sparse_conv_grad",
    "submanifold_rulebook",
]
