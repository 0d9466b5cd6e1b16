"""The built-in ops. Each file ties references to kernels as a user's check file would."""

from .e4m3 import (
    dequantize_e4m3,
    pad_quantize_e4m3,
    pad_token_groups,
    quantize_e4m3,
    swiglu_qdq,
    unpad_token_groups,
)
from .grpo import adamw, group_advantage, grpo_loss, grpo_loss_and_grad, token_logprob
from .shell import shell_sound, shell_steps
from .sparse import (
    make_sparse_conv_grad,
    sparse_conv,
    sparse_conv_grad,
    sparse_conv_rulebook,
    sparse_conv_submanifold_rulebook,
)

__all__ = [
    "adamw",
    "dequantize_e4m3",
    "group_advantage",
    "grpo_loss",
    "grpo_loss_and_grad",
    "make_sparse_conv_grad",
    "pad_quantize_e4m3",
    "pad_token_groups",
    "quantize_e4m3",
    "shell_sound",
    "shell_steps",
    "sparse_conv",
    "sparse_conv_grad",
    "sparse_conv_rulebook",
    "sparse_conv_submanifold_rulebook",
    "swiglu_qdq",
    "token_logprob",
    "unpad_token_groups",
]
