"""What the declarations share."""

import jax.numpy as jnp

IN_TORCH = {"framework": "torch", "layouts": ["contiguous"], "deterministic": False}
ON_GPU = {**IN_TORCH, "requires": ["cuda"]}


def wide(*arrays):
    return [x.astype(jnp.float32) for x in arrays]
