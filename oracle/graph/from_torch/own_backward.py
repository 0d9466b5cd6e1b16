"""A `torch.autograd.Function` inside a reference, whose own `backward` gives the gradient."""

from collections.abc import Callable
from functools import partial
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import torch
from torch import Tensor
from torch.autograd.function import FunctionCtx
from torch.utils import _pytree

from .dispatch import Dispatch
from .recording.steps import given


class _Context(FunctionCtx):
    """The `ctx` of a `torch.autograd.Function`."""

    to_save: tuple[Any, ...] = ()

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        return self.to_save


def apply_function(
    function: Any, args: tuple[Any, ...], dispatch: Dispatch, traced: Callable[..., Any]
) -> Any:
    """Run its `forward` now. Its `backward` is `traced` when JAX asks for it."""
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

    def replaced(later: Dispatch, items: list[Any], places: list[int], values: Any) -> list[Any]:
        pairs = zip(places, values, strict=True)
        new = {i: later.tensor(given(x), x.shape, items[i].dtype) for i, x in pairs}
        return [new.get(index, item) for index, item in enumerate(items)]

    def gradients(cotangents: list[Any]) -> list[Tensor]:
        found = function.backward(context, *cotangents)
        found = found if isinstance(found, tuple) else (found,)
        return [
            torch.zeros(args[i].shape) if found[i] is None else found[i].sum_to_size(args[i].shape)
            for i in varied
        ]

    def tie(*values: Any) -> Any:
        """The outputs, with the inputs' gradients by way of `backward`."""
        inputs, rest = list(values[: len(varied)]), values[len(varied) :]

        def backward(saved: Any, cotangents: Any) -> Any:
            later = dispatch.afresh()
            kept = _pytree.tree_unflatten(replaced(later, members, held, saved), structure)
            vars(context).update(kept)
            found = traced(later, partial(gradients, replaced(later, results, outs, cotangents)))
            found = later.recording.values([*map(later.value, found)])
            return [jnp.asarray(x, y.dtype) for x, y in zip(found, inputs, strict=True)], None, None

        tied = jax.custom_vjp(lambda inputs, outputs, saved: outputs)
        tied.defvjp(lambda inputs, outputs, saved: (outputs, saved), backward)
        return tied(inputs, rest[: len(outs)], rest[len(outs) :])

    groups = (list(args), varied), (results, outs), (members, held)
    operands = [dispatch.value(items[index]) for items, places in groups for index in places]
    tied = dispatch.recording.add(tie, tie, operands)
    for number, index in enumerate(outs):
        own, value = (
            results[index],
            dispatch.recording.add(itemgetter(number), (tie, number), [tied]),
        )
        if any(own is x for x in getattr(context, "dirty_tensors", ())):
            own.place.write(value)
        else:
            known = getattr(own, "known", None)
            results[index] = dispatch.tensor(value, own.shape, own.dtype, known)
    return tuple(results) if isinstance(result, tuple) else results[0]
