"""Right kernels of deep ops, from torch, fla-core, Mamba and Liger. None has a tolerance entry."""
