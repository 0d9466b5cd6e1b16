"""What an answer would give if only torch's own ops took effect.

Each storage has a shadow, and each of torch's ops is run on the shadows too. A kernel writes
through a pointer, whatever its language, so the shadows never see its work. If the shadow of a
result is right, no kernel was needed for it.
"""

import sys
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack
from typing import Any
from unittest.mock import patch
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, UntypedStorage
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map

from oracle.emulators.cuda.tensors import forwards
from oracle.model.problem import Kind, Stop

_TORCHS_OWN = "aten", "prim", "prims", "profiler"
Call = Callable[[Mapping[str, Any]], Any]


class TorchAlone(TorchDispatchMode):
    """The shadows last from call to call, so a buffer that a kernel refills keeps a stale one.

    Python is shown the shadows' numbers too, where it reads a tensor.
    """

    def __init__(self) -> None:
        super().__init__()
        self._shadows: WeakKeyDictionary[UntypedStorage, UntypedStorage] = WeakKeyDictionary()
        self._is_learning = self._has_learnt = self._has_misled = False

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # that would import it, which takes seconds, and here it is off anyway

    def of(self, answer: Call, written: Collection[str]) -> Call:
        """The answer with shadows as its results, and in the inputs that are `written`.

        A call that meets unknown memory, such as a constant's, copies that and starts again.
        What is unknown once more is new in each call, so another library has filled it.
        """

        def call(inputs: Mapping[str, Any]) -> Any:
            storages = {n: x.untyped_storage() for n, x in inputs.items() if _is_dense(x)}
            as_given = {name: x.clone() for name, x in storages.items() if name in written}
            for self._is_learning in True, False:
                self._has_learnt, result = False, None
                for name, content in as_given.items():
                    storages[name].copy_(content)
                for storage in storages.values():
                    self._shadows.pop(storage, None)  # first, since it may take gigabytes
                    self._shadows[storage] = storage.clone()
                result = self._shadowed(answer, inputs)
                if not self._has_learnt:
                    break
            for name in as_given:
                storages[name].copy_(self._shadows[storages[name]])
            return result

        return call

    def _shadowed(self, answer: Call, inputs: Mapping[str, Any]) -> Any:
        try:
            with ExitStack() as stack:
                for name in "tolist", "numpy":  # which read memory without an op
                    stack.enter_context(patch.object(Tensor, name, self._reading(name)))
                if "torch._dynamo" in sys.modules:
                    stack.enter_context(torch.compiler.set_stance("force_eager"))
                stack.enter_context(self)
                result = answer(inputs)
        except Exception as error:
            if self._has_misled and not isinstance(error, torch.OutOfMemoryError):
                raise _needs_a_kernel() from None
            raise
        return tree_map(self._shadow, result)

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func.namespace not in _TORCHS_OWN:
            return self._entered(func, args, kwargs)
        name = func.overloadpacket.__name__
        if name in ("set_", "lift_fresh") or "empty" in name:
            return self._adopted(func(*args, **kwargs), is_blank=name != "lift_fresh")
        shadow_args, shadow_kwargs = tree_map(self._shadow, (args, kwargs))
        result = func(*args, **kwargs)
        try:
            shadow = func(*shadow_args, **shadow_kwargs)
        except (RuntimeError, IndexError) as error:
            if isinstance(error, torch.OutOfMemoryError):
                raise
            raise _needs_a_kernel() from None
        if isinstance(result, bool | int | float):
            self._has_misled |= shadow != result
            return shadow
        for real, other in zip(tree_leaves(result), tree_leaves(shadow), strict=True):
            if _is_dense(real) and real.shape != other.shape:
                raise _needs_a_kernel()
            if _is_dense(real):
                self._shadows.setdefault(real.untyped_storage(), other.untyped_storage())
        return result

    def _entered(self, func: Any, args: Any, kwargs: Mapping[str, Any]) -> Any:
        """Run a custom op's own code in this mode, since that may only call torch."""
        on_a_gpu = any(x.device.type == "cuda" for x in tree_leaves(args) if _is_dense(x))
        key = torch._C.DispatchKey.CUDA if on_a_gpu else torch._C.DispatchKey.CPU
        with self:
            return func.redispatch(torch._C.DispatchKeySet(key), *args, **kwargs)

    def _adopted(self, tensor: Any, is_blank: bool) -> Any:
        if _is_dense(tensor) and (storage := tensor.untyped_storage()) not in self._shadows:
            self._shadows[storage] = storage.clone().fill_(0) if is_blank else storage.clone()
        return tensor

    def _shadow(self, value: Any) -> Any:
        if not _is_dense(value):
            return value
        self._has_learnt |= value.untyped_storage() not in self._shadows
        storage = self._shadows[self._adopted(value, not self._is_learning).untyped_storage()]
        place = value.storage_offset(), value.shape, value.stride()
        return value.new_empty(0).set_(storage, *place)

    def _reading(self, name: str) -> Callable[..., Any]:
        read = getattr(Tensor, name)

        @forwards
        def from_its_shadow(tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
            with _disable_current_modes():
                shadow = self._shadow(tensor)
                is_alike = torch.equal(tensor, shadow)
                self._has_misled |= not is_alike
                return read(tensor if is_alike else shadow, *args, **kwargs)

        return from_its_shadow


def _is_dense(value: Any) -> bool:
    is_plain = type(value) in (Tensor, torch.nn.Parameter)
    return is_plain and value.layout == torch.strided and not value.is_meta


def _needs_a_kernel() -> Stop:
    return Stop(Kind.DECLINED, "it cannot go on without what a kernel has written")
