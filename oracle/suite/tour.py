"""How many cases each subject gets on a CPU from a bare `oracle check`, which must end in minutes.

One that is not listed gets them all. So does any that is asked for by name, or is on a GPU.
"""

CPU_CASES = {
    ("token_logprob", "triton"): 40,
    ("group_advantage", "triton"): 60,
    ("grpo_loss", "triton"): 16,
    ("grpo_loss", "triton_overwriting"): 3,
    ("grpo_loss_and_grad", "triton"): 32,
    ("grpo_loss_and_grad", "triton_overwriting"): 4,
    ("shell_steps", "wgsl_dispatch"): 10,
    ("shell_steps", "wgsl_one_workgroup"): 10,
    ("shell_sound", "wgsl_dispatch"): 1,
    ("shell_sound", "wgsl_one_workgroup"): 1,
    ("sparse_conv_grad", "triton"): 48,
    ("sparse_conv_grad", "pallas_tpu"): 2,
    ("sparse_conv", "triton"): 40,
    ("sparse_conv_rulebook", "triton"): 24,
    ("sparse_conv_submanifold_rulebook", "triton"): 24,
}
