"""E4M3 group quantisation, clamped SwiGLU and token-group padding, in Triton.

Every function takes tensors of any strides. Given `out=`, it allocates nothing and never waits
for the device, so a CUDA graph can capture it.
"""

from .autograd import pad_token_groups, unpad_token_groups
from .dequantize import dequantize_e4m3
from .pad_quantize import pad_quantize_e4m3
from .quantize import quantize_e4m3
from .swiglu import swiglu_qdq

__all__ = [
    "dequantize_e4m3",
    "pad_quantize_e4m3",
    "pad_token_groups",
    "quantize_e4m3",
    "swiglu_qdq",
    "unpad_token_groups",
]
