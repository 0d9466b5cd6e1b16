"""How many cases each subject gets on a CPU from a bare `oracle check`, which must end in minutes.

A subject that is not listed gets its whole gate. So does one that is named, or runs on a GPU.
"""

CPU_CASES = {
    ("swiglu_qdq", "triton"): 128,
    ("quantize_e4m3", "triton"): 128,
    ("dequantize_e4m3", "triton"): 128,
    ("pad_token_groups", "triton"): 128,
    ("unpad_token_groups", "triton"): 128,
    ("pad_quantize_e4m3", "triton"): 128,
    ("token_logprob", "triton"): 32,
    ("group_advantage", "triton"): 40,
    ("grpo_loss", "triton"): 8,
    ("grpo_loss", "triton_overwriting"): 2,
    ("grpo_loss_and_grad", "triton"): 24,
    ("grpo_loss_and_grad", "triton_overwriting"): 4,
    ("shell_steps", "wgsl_dispatch"): 8,
    ("shell_steps", "wgsl_one_workgroup"): 8,
    ("shell_sound", "wgsl_dispatch"): 1,
    ("shell_sound", "wgsl_one_workgroup"): 1,
    ("sparse_conv_grad", "triton"): 48,
    ("sparse_conv_grad", "pallas_tpu"): 1,
    ("sparse_conv", "triton"): 32,
    ("sparse_conv_rulebook", "triton"): 24,
    ("sparse_conv_submanifold_rulebook", "triton"): 24,
}
