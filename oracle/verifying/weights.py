"""Which of a module's weights can be given to the kernel too. The others keep their values."""

from functools import wraps
from inspect import Parameter
from itertools import takewhile
from typing import Any

from oracle.declare.calls import is_module, signature_of
from oracle.declare.modules import lending, paired, weights_of
from oracle.declare.op import Function
from oracle.worker.pickling import held_by


def sharing_weights(
    kernel: Function, reference: Any, examples: int, caller: str
) -> tuple[Function, list[str]]:
    """The names of those weights, and the kernel as it then takes them."""
    if not is_module(reference):
        return kernel, []
    weights = weights_of(reference)
    if is_module(kernel):
        pairs = paired(kernel, {name: tuple(x.shape) for name, x in weights.items()})
        needed = dict(reference.named_parameters()) if weights_of(kernel) else {}
        return kernel, [name for name in weights if name in pairs or name in needed]
    if names := _as_arguments(kernel, list(weights), examples):
        return kernel, names
    # A weight that it holds by itself, and not through the module, could not be replaced.
    held = held_by(kernel, [*reference.modules(), *weights.values()], caller)
    if not held or not all(map(is_module, held)):
        return kernel, []
    reached = {id(x) for module in held for x in weights_of(module).values()}
    names = [name for name, x in weights.items() if id(x) in reached]

    @wraps(kernel, updated=())
    def through_the_module(*inputs: Any, **params: Any) -> Any:
        with lending(reference, dict(zip(names, inputs[examples:], strict=True))):
            return kernel(*inputs[:examples], **params)

    return through_the_module, names


def _as_arguments(kernel: Function, weights: list[str], examples: int) -> list[str]:
    """The first weights, for as long as the kernel has a parameter that needs or names each."""
    own = [p for p in signature_of(kernel).parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD]

    def is_for(pair: tuple[str, Parameter]) -> bool:
        name, parameter = pair
        is_named = name.rpartition(".")[2].startswith(parameter.name)
        return is_named or parameter.default is parameter.empty

    return [name for name, _ in takewhile(is_for, zip(weights, own[examples:], strict=False))]
