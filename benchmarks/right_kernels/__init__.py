"""Right implementations of common ops, from torch, JAX, Liger and Triton. None may ever fail."""
