"""The built-in ops. Each file ties references to kernels as a user's check file would."""

from .e4m3 import (
    dequantize_e4m3,
    pad_quantize_e4m3,
    pad_token_groups,
    quantize_e4m3,
    swiglu_qdq,
    unpad_token_groups,
)
from .shell import shell_sound, shell_steps

__all__ = [
    "dequantize_e4m3",
    "pad_quantize_e4m3",
    "pad_token_groups",
    "quantize_e4m3",
    "shell_sound",
    "shell_steps",
    "swiglu_qdq",
    "unpad_token_groups",
]
