"""E4M3 group quantisation, clamped SwiGLU and token-group padding.

Each function gives the same values eagerly and under `jax.jit`, with its scalars static.
"""

from .groups import Padded, PaddedQuantized, pad_quantize_e4m3, pad_token_groups, unpad_token_groups
from .quantize import Quantized, dequantize_e4m3, quantize_e4m3
from .swiglu import swiglu_qdq

__all__ = [
    "Padded",
    "PaddedQuantized",
    "Quantized",
    "dequantize_e4m3",
    "pad_quantize_e4m3",
    "pad_token_groups",
    "quantize_e4m3",
    "swiglu_qdq",
    "unpad_token_groups",
]
