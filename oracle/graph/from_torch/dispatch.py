"""Turning each ATen op that a reference calls into steps, by its rule or its decomposition."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import count as counter
from operator import itemgetter
from typing import Any

import jax
import numpy as np
import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode

from ..arrays import numpy_dtype, tensor_elements
from ..tracing import NeedsValues, Read
from .applying import Applied, as_result, operand
from .aten import Op, frozen, is_composite, mapped, named, no_rule, on, pure_form, tensors_in
from .ops import OPS, RANDOM, REWRITES, VIEWS
from .ops.rule import Out, unseen_by_autograd
from .ops.views import DETACHED, WHOLE
from .places import Memory, Place, ViewPlace
from .recording import Recording
from .recording.steps import Step, given
from .tensors import Traced, like_of

MOST_KNOWN = 2**22  # elements, in a constant that torch works out too
MOST_READ = 2**27  # and in any value that it works out for Python to look at
MOST_NESTED = 48  # decompositions
_CASTS = {"to", "type_as", "_to_copy"}
_CHECKS = {"_assert_async", "_assert_scalar", "_assert_tensor_metadata"}
_DATA_DEPENDENT = torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output


class Dispatch(TorchDispatchMode):
    """One trace. With `has_values`, torch also works out every tensor, for Python to look at."""

    def __init__(self, has_values: bool, keeps_doubles: bool) -> None:
        super().__init__()
        self.recording = Recording()
        self.reads: list[Read] = []  # their values are steps
        self._has_values, self._keeps_doubles = has_values, keeps_doubles
        self._constants: dict[int, tuple[Tensor, Traced]] = {}
        self._values: dict[Hashable, Step] = {}  # of constants: each turn may make one anew
        self._applied: dict[Hashable, Applied] = {}
        self._inside: list[Op] = []  # the ops that are being decomposed
        self._keys = counter()  # of draws

    def afresh(self) -> "Dispatch":
        """Another trace, for a backward pass."""
        other = Dispatch(self._has_values, self._keeps_doubles)
        other._keys = self._keys
        return other

    def tensor(
        self, value: Step, shape: Any, dtype: torch.dtype, real: Tensor | None = None
    ) -> Traced:
        """A tensor for a value that comes from outside the trace."""
        with torch._C._DisableTorchDispatch():
            meta = torch.empty(shape, dtype=dtype, device="meta")
        memory = Memory(self.recording, real is not None, dtype.is_floating_point)
        value.like = like_of(meta)
        return Traced(meta, Place(memory, value, like_of(meta)), real)

    def value(self, tensor: Tensor) -> Step:
        return self._own(tensor).place.read()

    def rebind(self, tensor: Tensor, data: Tensor) -> None:
        """Carry out `tensor.data = data`."""
        own, new = self._own(tensor), self._own(data)
        old, like = own.place.read(), own.place.like
        own.become(new)
        if like[0] == new.meta.shape and self._dtype(like[1]) == self._dtype(new.meta.dtype):
            value = self._overwritten(old, new.place.read())
            own.place = Place(new.place.memory, value, new.place.like)

    def known(self, tensor: Tensor) -> Tensor:
        """torch's own value of a tensor. The graph then holds only where it has that value."""
        own = self._own(tensor)
        if own.known is None:
            raise NeedsValues
        with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
            seen = tensor_elements(own.known).copy()
        self.reads.append(Read(own.place.read(), seen, own.place.memory.has_floats))
        return own.known

    def __torch_dispatch__(self, op: Op, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = mapped(self._own, args), mapped(self._own, kwargs) if kwargs else {}
        with torch._C._AutoDispatchBelowAutograd():
            return self._call(op, args, kwargs)

    def _call(self, op: Op, args: Any, kwargs: dict[str, Any]) -> Any:
        name = op._opname
        if name in _CHECKS or op.namespace == "profiler":
            return None if name in _CHECKS else op(*args, **kwargs)
        if name == "_has_compatible_shallow_copy_type":
            return True
        if name == "copy_":
            return self._copy(args[0], args[1], is_written=not self._inside)
        if op.namespace in ("aten", "prims"):
            if rewrite := REWRITES.get(name):
                with self._decomposing(op):
                    if (result := rewrite(*args, **kwargs)) is not NotImplemented:
                        return result
            if random := RANDOM.get(name):
                with self._decomposing(op):
                    if (result := random(self._draw, *args, **kwargs)) is not NotImplemented:
                        return result
            if pure := pure_form(op):
                return self._in_place(op, pure, args, kwargs)
            if name in VIEWS:
                return self._view(op, args, kwargs)
            if name in OPS and (hasattr(OPS[name], "takes_all") or not is_composite(op)):
                return self._by_rule(op, args, kwargs)
        return self._decomposed(op, args, kwargs)

    def _draw(self, shape: Sequence[int], count: int) -> Traced:
        """Random whole numbers below `count`, which are independent of all others."""
        key, like = next(self._keys), (tuple(shape), torch.int64)
        step = self.recording.add(partial(_random_below, count, like[0], key), ("draw", key), [])
        return self.tensor(step, *like)

    def _by_rule(self, op: Op, args: Any, kwargs: dict[str, Any]) -> Any:
        tensors = tensors_in([args, kwargs])
        is_written = op._opname in _CASTS and all(x._opname in _CASTS for x in self._inside)
        how = op, is_written, torch.is_grad_enabled(), torch.get_default_dtype()
        call = how, frozen([args, kwargs], _layout)
        if not (rule := self._applied.get(call)):
            metas, options = mapped(_meta, args), on("meta", op, mapped(_meta, kwargs))
            outer = self._inside[0] if self._inside else op
            rule = self._applied[call] = Applied(op, metas, options, outer, self._dtype, is_written)

        reals: list[Any] = [None] * len(rule.outs)
        most = MOST_READ if self._has_values else MOST_KNOWN
        if is_known := rule.elements <= most and all(x.known is not None for x in tensors):
            real = op(*mapped(_real, args), **on("cpu", op, mapped(_real, kwargs)))
            reals = list(real) if rule.gives_several else [real]
        has_floats = any(x.place.memory.has_floats for x in tensors)
        steps = self._steps_of(rule, [x.place.read() for x in tensors])
        made = [
            Traced(x, Place(Memory(self.recording, is_known, has_floats), step, like_of(x)), real)
            for x, step, real in zip(rule.outs, steps, reals, strict=True)
        ]
        return tuple(made) if rule.gives_several else made[0]

    def _steps_of(self, rule: Applied, operands: list[Step]) -> list[Step]:
        add = self.recording.add
        if rule.is_copy:
            return operands
        if not rule.gives_several:
            return [add(rule, rule.key, operands, like_of(rule.outs[0]), join=rule.join)]
        several, outs = add(rule, rule.key, operands), enumerate(rule.outs)
        return [add(itemgetter(n), ("item", n), [several], like_of(x)) for n, x in outs]

    def _view(self, op: Op, args: Any, kwargs: dict[str, Any]) -> Traced:
        base, rest, rule = args[0], named(op, args, kwargs), VIEWS[op._opname]
        del rest[next(iter(rest))]
        meta, place = op(base.meta, *args[1:], **kwargs), base.place
        real = None if base.known is None else op(base.known, *args[1:], **kwargs)
        view, like = rule(Out(meta, [base.meta], self._dtype), **rest), like_of(meta)
        detaches = not torch.is_grad_enabled()
        if detaches and isinstance(place, ViewPlace) and place.view is DETACHED:
            place = place.base
        if view.part:
            self.recording.foresee(view.part, view.index)
            place = ViewPlace(place, view, (view.part, place.like), like)
        elif view is not WHOLE:
            layout = base.meta.stride(), base.meta.storage_offset()
            how = rule, frozen([rest, layout if op._opname == "as_strided" else ()], _layout)
            place = ViewPlace(place, view, (how, place.like, like), like)
        if detaches:
            place = ViewPlace(place, DETACHED, (DETACHED, like), like)
        return Traced(meta, place, real)

    def _in_place(self, op: Op, pure: Op, args: Any, kwargs: dict[str, Any]) -> Any:
        """Run an op such as `add_`, or one with `out=`, as its pure form and a copy."""
        outs = [kwargs.pop(x.name) for x in op._schema.arguments if x.is_out]
        result = self._call(pure, args, kwargs)
        if torch.Tag.inplace_view in op.tags:
            args[0].become(result)
            return args[0]
        results = result if isinstance(result, tuple) else [result]
        for target, value in zip(outs or args, results, strict=False):
            if outs and not target.numel():
                with self._decomposing(op):
                    target.become(target.new_empty(value.shape))
            self._copy(target, value, is_written=False)
        return tuple(outs) if len(outs) > 1 else (outs or args)[0]

    def _copy(self, target: Traced, source: Any, is_written: bool) -> Traced:
        if not isinstance(source, Tensor):
            source = self._own(torch.tensor(source, dtype=target.dtype))
        meta, memory, has_gradient = target.meta, target.place.memory, torch.is_grad_enabled()
        value, like = source.place.read(), like_of(meta)
        if like_of(source.meta) != like or not has_gradient:
            source.meta.expand(meta.shape)  # which raises as torch would
            key = "copy", like_of(source.meta), like, is_written, has_gradient
            function = partial(_copied, meta, self._dtype(meta.dtype), is_written, has_gradient)
            value = self.recording.add(function, key, [value], like)
        if memory.has_floats and not has_gradient:
            value = self._overwritten(target.place.read(), value)
        target.place.write(value)
        memory.has_floats |= source.place.memory.has_floats
        memory.is_known &= source.known is not None
        if memory.is_known:
            _real(target).copy_(source.known)
        return target

    def _overwritten(self, old: Step, new: Step) -> Step:
        return self.recording.add(unseen_by_autograd, ("unseen", new.like), [old, new], new.like)

    def _decomposed(self, op: Op, args: Any, kwargs: dict[str, Any]) -> Any:
        is_random = torch.Tag.nondeterministic_seeded in op.tags
        ways: list[Callable[..., Any]] = [op.decompose] if is_composite(op) else []
        if op in decomposition_table and not is_random:
            ways.append(decomposition_table[op])
        for way in ways if len(self._inside) < MOST_NESTED else ():
            with self._decomposing(op):
                if (result := way(*args, **kwargs)) is not NotImplemented:
                    return result
        if op.namespace == "aten" and any(tag in op.tags for tag in _DATA_DEPENDENT):
            result = op(*mapped(self.known, args), **mapped(self.known, kwargs))
            # A constant has no rounding and no gradient, so it must not be worked out from floats.
            if "unique" in op._opname or not any(x.is_floating_point() for x in tensors_in(result)):
                return mapped(self._own, result)
        raise no_rule(op, f"(part of `{self._inside[0]._opname}`)" if self._inside else "")

    @contextmanager
    def _decomposing(self, op: Op) -> Iterator[None]:
        self._inside.append(op)
        try:
            with self:
                yield
        finally:
            self._inside.pop()

    def _own(self, tensor: Tensor) -> Traced:
        """A tensor that the reference holds or has made from a list becomes a constant."""
        if isinstance(tensor, Traced) and tensor.place.memory.recording is self.recording:
            return tensor
        if id(tensor) not in self._constants:
            with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
                kept = tensor.kept() if isinstance(tensor, Traced) else tensor
                real = kept.detach().to("cpu", copy=True)
                meta, value = torch.empty_like(real, device="meta"), tensor_elements(real)
                like = like_of(meta)
            step = given(value.astype(self._dtype(like[1])), like)
            if not value.ndim:
                step = self._values.setdefault((like, value.tobytes()), step)
            place = Place(Memory(self.recording, True, False), step, like)
            self._constants[id(tensor)] = tensor, Traced(meta, place, real)
        return self._constants[id(tensor)][1]

    def _dtype(self, dtype: torch.dtype) -> np.dtype:
        is_narrowed = dtype == torch.float64 and not self._keeps_doubles
        return numpy_dtype(torch.float32 if is_narrowed else dtype)


def _copied(meta: Tensor, dtype: np.dtype, is_written: bool, has_gradient: bool, x: Any) -> Any:
    whole = jax.numpy.broadcast_to(operand(x, has_gradient), meta.shape)
    return as_result(whole, meta, dtype, is_written)


def _random_below(count: int, shape: tuple[int, ...], key: int) -> Any:
    with jax.disable_jit(False):  # so that the graph sees `randint` as one step
        return jax.random.randint(jax.random.key(key), shape, 0, count, np.int64)


def _meta(tensor: Traced) -> Tensor:
    return tensor.meta


def _layout(tensor: Traced) -> Hashable:
    return tensor.meta.shape, tensor.meta.stride(), tensor.meta.dtype


def _real(tensor: Traced) -> Tensor:
    assert tensor.known is not None
    return tensor.known
