"""The built-in ops. Each file ties references to kernels as a user's check file would."""

from .e4m3 import (
    dequantize_e4m3,
    pad_quantize_e4m3,
    pad_token_groups,
    quantize_e4m3,
    swiglu_qdq,
    unpad_token_groups,
)

__all__ = [
    "dequantize_e4m3",
    "pad_quantize_e4m3",
    "pad_token_groups",
    "quantize_e4m3",
    "swiglu_qdq",
    "unpad_token_groups",
]
