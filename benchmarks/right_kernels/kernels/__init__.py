"""Triton kernels in the styles that people write, each with its backward pass."""
