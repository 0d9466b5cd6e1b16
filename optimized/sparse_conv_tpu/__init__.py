"""A sparse 3-D convolution's gradients, in Pallas for TPU.

It has been simulated and compiled, and has not run on NPU hardware.
"""

from .gradients import sparse_conv_grad

__all__ = ["sparse_conv_grad"]
