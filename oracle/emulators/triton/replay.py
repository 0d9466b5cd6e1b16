"""Replaying what Triton's front end does for each operation.

The front end turns `a + b` into calls on a builder: casts, broadcasts, then the addition. In the
interpreter it does so every time, which is most of the cost. It sees only types and constants, as
it must in a compiler, so the calls are recorded once for each signature and then replayed.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

from .patching import replaces

_OPERATORS = "add sub mul truediv floordiv mod and or xor lshift rshift lt le gt ge eq ne".split()  # noqa: SIM905
_REPLAYED = {f"__{side}{name}__" for name in _OPERATORS for side in ("", "r")}
_REPLAYED |= {"__neg__", "__invert__", "__getitem__", "to", "cast", "reshape", "arange", "full"}
_REPLAYED |= {"load", "store", "where", "minimum", "maximum", "clamp", "program_id"}
_REPLAYED |= {"abs", "exp", "exp2", "log", "sqrt", "rsqrt", "fma", "div_rn"}
_PURE = ("get_", "create_splat", "create_make_range", "create_int_cast", "create_fp_")
_MOST_PLANS = 4096  # for one operation; a loop's counter makes a new signature at each turn

_builder = interpreter.interpreter_builder


class _Slot(int):
    """Where a handle lies among a replay's values: the arguments', then each call's result."""


@dataclass(frozen=True)
class _ReplayPlan:
    calls: list[tuple[str, list[Any]]]
    result: Any  # a slot, or a constant handle
    fields: dict[str, Any]  # of the resulting tensor, but for its handle

    def replay(self, values: list[Any]) -> Any:
        for method, arguments in self.calls:
            filled = [values[a] if type(a) is _Slot else a for a in arguments]
            values.append(getattr(_builder, method)(*filled))
        result = object.__new__(tl.tensor)
        vars(result).update(
            self.fields, handle=values[self.result] if type(self.result) is _Slot else self.result
        )
        return result


class _Unfit(Exception):
    """An argument or a call that a plan cannot stand for."""


def _signature(value: Any, tensors: list[Any]) -> Any:
    kind = type(value)
    if kind is tl.tensor and type(value.handle) is TensorHandle:
        tensors.append(value)
        return value.type.name
    if kind in (int, bool, str) or value is None or kind is tl.PropagateNan:
        return kind, value
    if kind is tl.constexpr:
        return kind, _signature(value.value, tensors)
    if kind in (tuple, list, tl.tuple):
        return kind, *[_signature(item, tensors) for item in value]
    if kind in (float, slice) or isinstance(value, tl.dtype):
        return kind, repr(value)  # which tells 0.0 from -0.0
    raise _Unfit


def _record(run: Callable[[], Any], tensors: list[Any]) -> tuple[Any, _ReplayPlan | None]:
    values = [tensor.handle for tensor in tensors]
    calls: list[tuple[str, list[Any]]] = []
    fit = len({id(handle) for handle in values}) == len(values)  # x * x is no plan for x * y

    constants: list[Any] = []  # handles that depend on no argument, and need no replay

    def slot(value: Any) -> Any:
        nonlocal fit
        if isinstance(value, list | tuple) and any(type(x) is TensorHandle for x in value):
            fit = False
        if type(value) is not TensorHandle or any(value is known for known in constants):
            return value
        places = [place for place, known in enumerate(values) if known is value]
        fit = fit and bool(places)
        return _Slot(places[-1] if places else 0)

    class Recorder(InterpreterBuilder):
        def __getattribute__(self, name: str) -> Any:
            if not name.startswith(("create_", "get_")) or name.endswith(("_ty", "_policy")):
                return super().__getattribute__(name)

            def recorded(*arguments: Any) -> Any:
                slots = [slot(argument) for argument in arguments]
                _builder.__class__ = InterpreterBuilder  # what it calls in turn is its own affair
                try:
                    value = getattr(_builder, name)(*arguments)
                finally:
                    _builder.__class__ = Recorder
                if name.startswith(_PURE) and not any(type(x) is _Slot for x in slots):
                    constants.append(value)
                else:
                    calls.append((name, slots))
                    values.append(value)
                return value

            return recorded

    _builder.__class__ = Recorder
    try:
        result = run()
    finally:
        _builder.__class__ = InterpreterBuilder
    if type(result) is not tl.tensor:
        return result, None
    plan = _ReplayPlan(calls, slot(result.handle), dict(vars(result)))
    return result, plan if fit else None


def _replayed(operation: Callable[..., Any]) -> Callable[..., Any]:
    plans: dict[Hashable, _ReplayPlan] = {}

    def call(*args: Any, **kwargs: Any) -> Any:
        if type(_builder) is not InterpreterBuilder:  # inside another operation's recording
            return operation(*args, **kwargs)
        kwargs.pop("_semantic", None)
        tensors: list[Any] = []
        try:
            key = *kwargs, *[_signature(value, tensors) for value in (*args, *kwargs.values())]
        except _Unfit:
            return operation(*args, **kwargs)
        if plan := plans.get(key):
            return plan.replay([tensor.handle for tensor in tensors])
        result, plan = _record(lambda: operation(*args, **kwargs), tensors)
        if plan and len(plans) < _MOST_PLANS:
            plans[key] = plan
        return result

    return call


@replaces(interpreter)
def _patch_attr(original: Callable[..., None], owner: Any, name: str, *rest: Any) -> None:
    original(owner, name, *rest)
    if name in _REPLAYED and owner is not tl.core.tensor_descriptor_base:
        setattr(owner, name, _replayed(getattr(owner, name)))
