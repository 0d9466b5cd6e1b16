"""The dtypes and layouts that a subject takes, for each array, from the short forms given."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from oracle.dtypes import dtype_name

from .inputs import as_tuple
from .subject import LAYOUTS

if TYPE_CHECKING:
    from .op import Op


def narrowed_dtypes(op: "Op", narrowed: Any) -> dict[str, tuple[str, ...]]:
    choices = op.dtype_choices
    if narrowed is None:
        return choices
    if not isinstance(narrowed, Mapping):  # a list narrows each input that it speaks of
        listed = [dtype_name(dtype) for dtype in as_tuple(narrowed)]
        op.require_known(
            "dtype for this op", listed, {dtype for own in choices.values() for dtype in own}
        )
        return {n: tuple(d for d in own if d in listed) or own for n, own in choices.items()}
    op.require_known("input", narrowed, op.arrays)
    for name, dtypes in narrowed.items():
        source, listed = op.dtype_source(name), [dtype_name(d) for d in as_tuple(dtypes)]
        op.require_known(f"dtype of {name}", listed or [None], choices.get(source, ()))
        choices[source] = tuple(listed)
    return choices


def narrowed_layouts(
    op: "Op", framework: str, narrowed: Any, buffers: tuple[str, ...]
) -> dict[str, tuple[str, ...]]:
    layouts = dict.fromkeys(op.arrays, LAYOUTS) | dict.fromkeys(buffers, LAYOUTS[:1])
    if narrowed is not None:
        by_name = narrowed if isinstance(narrowed, Mapping) else dict.fromkeys(layouts, narrowed)
        op.require_known("input", by_name, layouts)
        for name, listed in by_name.items():
            layouts[name] = LAYOUTS if listed == "any" else as_tuple(listed)
            op.require_known("layout", layouts[name] or [None], LAYOUTS)
            layouts[name] = tuple(sorted(layouts[name], key=LAYOUTS.index))  # the usual one first
    # A JAX array has no strides.
    return dict.fromkeys(layouts, LAYOUTS[:1]) if framework == "jax" else layouts
