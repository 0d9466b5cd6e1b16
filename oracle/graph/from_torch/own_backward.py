"""A `torch.autograd.Function` inside a reference, whose own `backward` gives the gradient."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import torch
from torch import Tensor
from torch.autograd.function import FunctionCtx
from torch.utils import _pytree

from .dispatch import Dispatch


class _Context(FunctionCtx):
    """The `ctx` of a `torch.autograd.Function`."""

    to_save: tuple[Any, ...] = ()

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        return self.to_save


def apply_function(
    function: Any, args: tuple[Any, ...], dispatch: Dispatch, tracing: Callable[[], Any]
) -> Any:
    """Run its `forward` now. Its `backward` runs under `tracing`, when JAX asks for it."""
    varied = [i for i, x in enumerate(args) if isinstance(x, Tensor) and x.is_floating_point()]
    context: Any = _Context()
    context.needs_input_grad = tuple(index in varied for index in range(len(args)))
    with torch.no_grad():
        if function.setup_context is torch.autograd.Function.setup_context:
            result = function.forward(context, *args)
        else:
            function.setup_context(context, args, result := function.forward(*args))
    results = list(result) if isinstance(result, tuple) else [result]
    outs = [i for i, x in enumerate(results) if isinstance(x, Tensor) and x.is_floating_point()]
    if not (varied and outs and torch.is_grad_enabled()):
        return result
    members, structure = _pytree.tree_flatten(vars(context))
    held = [index for index, x in enumerate(members) if isinstance(x, Tensor)]

    def replaced(items: list[Any], places: list[int], values: Any) -> list[Any]:
        new = {i: dispatch.tensor(x, items[i].dtype) for i, x in zip(places, values, strict=True)}
        return [new.get(index, item) for index, item in enumerate(items)]

    def backward(saved: Any, cotangents: Any) -> Any:
        vars(context).update(_pytree.tree_unflatten(replaced(members, held, saved), structure))
        with tracing():
            found = function.backward(context, *replaced(results, outs, cotangents))
            found = found if isinstance(found, tuple) else (found,)
            sized = [
                torch.zeros_like(args[i])
                if found[i] is None
                else found[i].sum_to_size(args[i].shape)
                for i in varied
            ]
        gradients = map(dispatch.value, sized)
        return (
            [jnp.asarray(x, dtype) for x, dtype in zip(gradients, dtypes, strict=True)],
            None,
            None,
        )

    tied = jax.custom_vjp(lambda inputs, outputs, saved: outputs)
    tied.defvjp(lambda inputs, outputs, saved: (outputs, saved), backward)
    groups = (list(args), varied), (results, outs), (members, held)
    values = [[dispatch.value(items[index]) for index in places] for items, places in groups]
    dtypes = [x.dtype for x in values[0]]
    for index, value in zip(outs, tied(*values), strict=True):
        own = results[index]
        if any(own is x for x in getattr(context, "dirty_tensors", ())):
            own.place.write(value)
        else:
            results[index] = dispatch.tensor(value, own.dtype, getattr(own, "known", None))
    return tuple(results) if isinstance(result, tuple) else results[0]
