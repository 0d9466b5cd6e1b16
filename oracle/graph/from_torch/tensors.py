"""The tensors that a torch reference is called on. Each stands for a JAX value."""

from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree

from oracle.errors import DeclarationError

from .places import Place, ViewPlace
from .recording.steps import Like

_CPU = torch.device("cpu")


class Traced(Tensor):
    """A tensor with no data. `meta` has its shape, strides and dtype, and `known` is torch's value.

    That value is kept for small constants, and for everything once Python has asked for one.
    """

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]
    meta: Tensor
    place: Place | ViewPlace
    is_number = False  # it stands for a Python float, which nothing changes in place
    picked: Any = None  # how a mask picked it, while nothing has depended on its size
    _actual: Tensor | None

    def __new__(cls, meta: Tensor, place: Place | ViewPlace, real: Tensor | None) -> "Traced":
        layout = meta.shape, meta.stride(), meta.storage_offset()
        self = Tensor._make_wrapper_subclass(cls, *layout, dtype=meta.dtype, device=_CPU)
        self.meta, self.place, self._actual = meta, place, real
        return self

    @property
    def known(self) -> Tensor | None:
        return self._actual if self.place.memory.is_known else None

    def kept(self) -> Tensor:
        """The value of a tensor that has outlived its trace, as a cached table does."""
        if self.known is None:
            raise DeclarationError(
                "the reference keeps a tensor from one call to the next; make it anew in each call"
            )
        return self.known

    def become(self, view: "Traced") -> None:
        """Change shape in place, as `squeeze_` does."""
        self.meta, self.place, self._actual = view.meta, view.place, view._actual
        with torch._C._DisableTorchDispatch():
            self.data = view

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        args, kwargs = _pytree.tree_map_only(Traced, Traced.kept, (args, kwargs or {}))
        return func(*args, **kwargs)

    def __repr__(self, **_: Any) -> str:  # type: ignore[override]
        return f"a traced {self.dtype}{list(self.shape)}"

    def __format__(self, spec: str) -> str:
        return repr(self)

    # Python's rounding functions, for the tensor that `item` gives in place of a float.
    def __floor__(self) -> int:
        return int(self.floor())

    def __ceil__(self) -> int:
        return int(self.ceil())

    def __round__(self) -> int:
        return int(self.round())


def like_of(meta: Tensor) -> Like:
    return meta.shape, meta.dtype
