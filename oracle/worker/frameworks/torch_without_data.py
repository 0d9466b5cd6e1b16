"""Running a wrapper on tensors that are too large to fill, for a dry run."""

from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree
from torch.utils._python_dispatch import TorchDispatchMode

from oracle.model.memory import reserved

MOST_WITH_DATA = 2**22  # elements
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_NEED_DATA = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class WithoutData(TorchDispatchMode):
    """An operation that takes or gives a larger tensor is not run. Its results are zeros."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or it would import the compiler, which takes seconds

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        with self:  # for the operations of which a custom op or a composite one is made
            if op.namespace not in ("aten", "prim", "profiler"):
                keys = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
                return op.redispatch(keys, *args, **kwargs)
            if torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), _COMPOSITE):
                return op._op_dk(_COMPOSITE, *args, **kwargs)
        given = [x for x in _pytree.tree_leaves((args, kwargs)) if isinstance(x, Tensor)]
        is_small = all(x.numel() <= MOST_WITH_DATA for x in given)
        if op.is_view or (is_small and _NEED_DATA.intersection(op.tags)):
            return op(*args, **kwargs)
        outlines = {
            id(x): torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="meta")
            for x in given
        }
        meta_args, meta_kwargs = _pytree.tree_map_only(
            Tensor, lambda x: outlines[id(x)], (args, kwargs)
        )
        if "device" in kwargs or not given:
            meta_kwargs |= {"device": "meta"}
        results = op(*meta_args, **meta_kwargs)
        if is_small and _pytree.tree_all_only(
            Tensor, lambda x: x.numel() <= MOST_WITH_DATA, results
        ):
            return op(*args, **kwargs)
        originals = {id(outlines[id(x)]): x for x in given}  # which an op in place gives back

        def with_addresses(outline: Tensor) -> Tensor:
            if id(outline) in originals:
                return originals[id(outline)]
            memory = torch.from_numpy(reserved(outline.untyped_storage().nbytes() + 16, 1))
            storage = memory.untyped_storage()[: outline.untyped_storage().nbytes()]
            return torch.empty(0, dtype=outline.dtype).set_(
                storage, 0, outline.shape, outline.stride()
            )

        return _pytree.tree_map_only(Tensor, with_addresses, results)
