"""Turning each ATen op that a reference calls into JAX, by its rule or its decomposition."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import jax
import numpy as np
import torch
from jax import lax
from torch import Tensor
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode

from oracle.errors import DeclarationError, TooLarge
from oracle.model.dtypes import is_float

from ..arrays import as_numpy
from ..tracing import NeedsValues, Read
from .ops import OPS, REWRITES, VIEWS
from .ops.rule import Out, cast, unseen_by_autograd
from .tensors import Memory, Place, Traced, View, numpy_dtype

MOST_STEPS = 2**13  # ops in one call: Python's loops are unrolled
MOST_REWRITTEN = 2**25  # elements, in all tensors that are made anew for a write to a part of them
FREE_WRITES = 16  # that do not count towards that
MOST_KNOWN = 2**22  # elements, in a constant that torch works out too
MOST_NESTED = 48  # decompositions
# Arguments that only bear on a result's type, shape or place, which the meta device works out.
_OF_THE_RESULT = {"dtype", "out_dtype", "keepdim", "layout", "device", "pin_memory"}
_OF_THE_RESULT |= {"memory_format", "non_blocking", "requires_grad"}
_CASTS = {"to", "type_as", "_to_copy"}
_CHECKS = {"_assert_async", "_assert_scalar", "_assert_tensor_metadata"}
_DATA_DEPENDENT = torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output

Op = Any  # an OpOverload


class Dispatch(TorchDispatchMode):
    """One trace. With `has_values`, torch also works out every tensor, for Python to look at."""

    def __init__(self, has_values: bool, keeps_doubles: bool, reads: list[Read]) -> None:
        super().__init__()
        self._has_values, self._keeps_doubles, self._reads = has_values, keeps_doubles, reads
        self._constants: dict[int, tuple[Tensor, Traced]] = {}
        self._inside: list[Op] = []  # the ops that are being decomposed
        self._steps = self._writes = self._rewritten = 0

    def tensor(self, value: jax.Array, dtype: torch.dtype, real: Tensor | None = None) -> Traced:
        """A tensor for an input of the reference."""
        with torch._C._DisableTorchDispatch():
            meta = torch.empty(value.shape, dtype=dtype, device="meta")
        memory = Memory(self, real is not None, dtype.is_floating_point)
        return Traced(meta, Place(memory, value), real)

    def value(self, tensor: Tensor) -> jax.Array:
        return self._own(tensor).place.read()

    def rebind(self, tensor: Tensor, data: Tensor) -> None:
        """Carry out `tensor.data = data`."""
        own, new = self._own(tensor), self._own(data)
        old = own.place.read()
        own.become(new)
        if (old.shape, old.dtype) == ((value := new.place.read()).shape, value.dtype):
            own.place = Place(new.place.memory, unseen_by_autograd(old, value))

    def known(self, tensor: Tensor) -> Tensor:
        """torch's own value of a tensor. The graph then holds only where it has that value."""
        own = self._own(tensor)
        if own.known is None:
            raise NeedsValues
        with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
            seen = as_numpy(own.known).copy()
        self._reads.append(Read(own.place.read(), seen, own.place.memory.has_floats))
        return own.known

    def __torch_dispatch__(self, op: Op, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self._steps += not self._inside
        if self._steps > MOST_STEPS:
            raise TooLarge(f"the reference takes over {MOST_STEPS} steps, too many to bound")
        args, kwargs = _mapped(self._own, args), _mapped(self._own, kwargs or {})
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
            if pure := _pure_form(op):
                return self._in_place(op, pure, args, kwargs)
            if name in VIEWS:
                return self._view(op, args, kwargs)
            if name in OPS and (hasattr(OPS[name], "takes_all") or not _is_composite(op)):
                return self._by_rule(op, args, kwargs)
        return self._decomposed(op, args, kwargs)

    def _by_rule(self, op: Op, args: Any, kwargs: dict[str, Any]) -> Any:
        tensors = _tensors([args, kwargs])
        metas, options = _mapped(_meta, args), _on("meta", op, _mapped(_meta, kwargs))
        found = op(*metas, **options)
        several = isinstance(found, tuple | list)
        outs = list(found) if several else [found]
        named = _named(op, _mapped(self._operand, args), _mapped(self._operand, kwargs))
        first = [named.pop(next(iter(named)))] if args else []
        try:
            result = OPS[op._opname](Out(outs[0], metas, self._dtype), *first, **named)
        except Exception as error:  # torch has taken the arguments, so the reference is not wrong
            raise _no_rule(op, f"with these arguments ({error})") from None
        if result is NotImplemented:
            raise _no_rule(self._inside[0] if self._inside else op, "with these arguments")

        reals: list[Any] = [None] * len(outs)
        is_known = all(x.known is not None for x in tensors)
        is_known &= self._has_values or sum(x.numel() for x in outs) <= MOST_KNOWN
        if is_known:
            real = op(*_mapped(_real, args), **_on("cpu", op, _mapped(_real, kwargs)))
            reals = list(real) if several else [real]
        has_floats = any(x.place.memory.has_floats for x in tensors)
        is_written = op._opname in _CASTS and all(x._opname in _CASTS for x in self._inside)
        made = [
            Traced(x, Place(Memory(self, is_known, has_floats), self._as(x, y, is_written)), real)
            for x, y, real in zip(outs, result if several else [result], reals, strict=True)
        ]
        return tuple(made) if several else made[0]

    def _view(self, op: Op, args: Any, kwargs: dict[str, Any]) -> Traced:
        base, rest = args[0], _named(op, args, kwargs)
        del rest[next(iter(rest))]
        meta = op(base.meta, *args[1:], **kwargs)
        real = None if base.known is None else op(base.known, *args[1:], **kwargs)
        view = VIEWS[op._opname](Out(meta, [base.meta], self._dtype), **rest)
        if not torch.is_grad_enabled():
            get = view.get
            view = View(lambda x: lax.stop_gradient(get(x)), view.put)
        return Traced(meta, Place(base.place.memory, base=(base.place, view)), real)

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
        if source.shape != target.shape:
            source.meta.expand(target.shape)  # which raises as torch would
        value = jax.numpy.broadcast_to(self._operand(source), target.shape)
        value, memory = self._as(target.meta, value, is_written), target.place.memory
        if memory.has_floats and not torch.is_grad_enabled():
            value = unseen_by_autograd(target.place.read(), value)
        size = target.place.write(value)
        self._writes += size > target.numel()
        self._rewritten += size * (size > target.numel() and self._writes > FREE_WRITES)
        if self._rewritten > MOST_REWRITTEN:
            raise TooLarge("the reference writes to parts of a large tensor too often to bound")
        memory.has_floats |= source.place.memory.has_floats
        memory.is_known &= source.known is not None
        if memory.is_known:
            _real(target).copy_(source.known)
        return target

    def _decomposed(self, op: Op, args: Any, kwargs: dict[str, Any]) -> Any:
        is_random = torch.Tag.nondeterministic_seeded in op.tags
        ways: list[Callable[..., Any]] = [op.decompose] if _is_composite(op) else []
        if op in decomposition_table and not is_random:
            ways.append(decomposition_table[op])
        for way in ways if len(self._inside) < MOST_NESTED else ():
            with self._decomposing(op):
                if (result := way(*args, **kwargs)) is not NotImplemented:
                    return result
        if op.namespace == "aten" and any(tag in op.tags for tag in _DATA_DEPENDENT):
            result = op(*_mapped(self.known, args), **_mapped(self.known, kwargs))
            # A constant has no rounding and no gradient, so it must not be worked out from floats.
            if "unique" in op._opname or not any(x.is_floating_point() for x in _tensors(result)):
                return _mapped(self._own, result)
        raise _no_rule(op, f"(part of `{self._inside[0]._opname}`)" if self._inside else "")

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
        if isinstance(tensor, Traced) and tensor.place.memory.owner is self:
            return tensor
        if id(tensor) not in self._constants:
            with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
                kept = tensor.kept() if isinstance(tensor, Traced) else tensor
                real = kept.detach().to("cpu", copy=True)
                meta, value = torch.empty_like(real, device="meta"), as_numpy(real)
            place = Place(Memory(self, True, False), value.astype(self._dtype(real.dtype)))
            self._constants[id(tensor)] = tensor, Traced(meta, place, real)
        return self._constants[id(tensor)][1]

    def _operand(self, tensor: Traced) -> jax.Array:
        value = tensor.place.read()
        if isinstance(value, np.ndarray):
            return lax.convert_element_type(value, value.dtype)
        return value if torch.is_grad_enabled() else lax.stop_gradient(value)

    def _dtype(self, dtype: torch.dtype) -> np.dtype:
        is_narrowed = dtype == torch.float64 and not self._keeps_doubles
        return numpy_dtype(torch.float32 if is_narrowed else dtype)

    def _as(self, meta: Tensor, value: jax.Array, is_written: bool) -> jax.Array:
        """A rule's result, in the dtype and the shape that torch gives it."""
        dtype = self._dtype(meta.dtype)
        is_meant = is_written and not (meta.dtype == torch.float64 and is_float(dtype))
        value = cast(value, dtype, is_meant)
        if value.shape == meta.shape:
            return value
        if value.size == math.prod(meta.shape):
            return lax.reshape(value, tuple(meta.shape))
        return jax.numpy.broadcast_to(value, tuple(meta.shape))


def _mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """Apply a function to each tensor in some arguments."""
    if isinstance(value, Tensor):
        return function(value)
    if isinstance(value, dict):
        return {name: _mapped(function, x) for name, x in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(_mapped(function, x) for x in value)
    return value


def _tensors(value: Any) -> list[Traced]:
    found: list[Traced] = []
    _mapped(found.append, value)
    return found


def _meta(tensor: Traced) -> Tensor:
    return tensor.meta


def _real(tensor: Traced) -> Tensor:
    assert tensor.known is not None
    return tensor.known


def _on(device: str, op: Op, kwargs: dict[str, Any]) -> dict[str, Any]:
    takes_one = any(x.name == "device" and x.kwarg_only for x in _arguments(op))
    return {**kwargs, "device": torch.device(device)} if takes_one else kwargs


@cache
def _arguments(op: Op) -> list[Any]:
    return list(op._schema.arguments)


def _named(op: Op, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    named = dict(zip((x.name for x in _arguments(op)), args, strict=False)) | kwargs
    return {name: x for name, x in named.items() if name not in _OF_THE_RESULT}


@cache
def _is_composite(op: Op) -> bool:
    """Whether torch defines it by other ops."""
    key = torch._C.DispatchKey.CompositeImplicitAutograd
    return key in op.py_kernels or op.has_kernel_for_dispatch_key(key)


@cache
def _pure_form(op: Op) -> Op | None:
    """The op that returns what this one writes to an argument, if there is one."""

    def signature(own: Op) -> list[tuple[str, str]]:
        return [(x.name, str(x.type)) for x in _arguments(own) if not x.is_out][1:]

    if not op._schema.is_mutable:
        return None
    name = op._opname
    name = f"__{name[3:]}" if name.startswith("__i") else name.removesuffix("_")
    packet = getattr(getattr(torch.ops, op.namespace), name, None)
    known = (getattr(packet, own) for own in packet.overloads()) if packet else ()
    pure = (x for x in known if not x._schema.is_mutable)
    takes_tensor = str(_arguments(op)[0].type)
    fits = (x for x in pure if _arguments(x) and str(_arguments(x)[0].type) == takes_tensor)
    return next((x for x in fits if signature(x) == signature(op)), None)


def _no_rule(op: Op, detail: str) -> DeclarationError:
    name = " ".join(filter(None, [f"`{op.namespace}.{op._opname}`", detail]))
    return DeclarationError(
        f"the oracle has no rule for torch's {name}. Write that step with other functions."
    )
