"""Adam with decoupled weight decay."""

import jax.numpy as jnp
from jax import Array


def adamw(
    weight: Array,
    grad: Array,
    mean: Array,
    square: Array,
    step: int,
    lr: float,
    beta1: float = 0.9,
    beta2: float = 0.95,
    eps: float = 1e-8,
    weight_decay: float = 0.0,
    max_norm: float | None = 1.0,
) -> dict[str, Array]:
    """The weight and the gradient's two running averages after step 1, 2, ...

    The gradient is first scaled to a norm of at most `max_norm`, so the arrays hold all of a
    model's parameters. As in PyTorch, 1e-6 is added to the norm that divides it.
    """
    w, d, m, v = (x.astype(jnp.float32) for x in (weight, grad, mean, square))
    if max_norm is not None:
        d *= jnp.minimum(max_norm / (jnp.sqrt((d * d).sum()) + 1e-6), 1)
    m = beta1 * m + (1 - beta1) * d
    v = beta2 * v + (1 - beta2) * d * d
    direction = m / (1 - beta1**step) / (jnp.sqrt(v / (1 - beta2**step)) + eps)
    w = w * (1 - lr * weight_decay) - lr * direction
    new = {"weight": w, "mean": m, "square": v}
    return {name: x.astype(weight.dtype) for name, x in new.items()}
