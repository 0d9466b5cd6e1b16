"""The dtypes and layouts that a subject takes, for each array, from the short forms given."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from oracle.dtypes import dtype_name

from .inputs import as_tuple
from .results import ANY_COTANGENT, is_cotangent
from .subject import COTANGENT_LAYOUTS, LAYOUTS
from .validate import require_known

if TYPE_CHECKING:
    from .op import Op


def narrowed_dtypes(op: "Op", narrowed: Any) -> dict[str, tuple[str, ...]]:
    choices = op.dtype_choices
    if narrowed is None:
        return choices
    if not isinstance(narrowed, Mapping):  # a list narrows each input that it speaks of
        listed = [dtype_name(dtype) for dtype in as_tuple(narrowed)]
        require_known("dtype for this op", listed, {d for own in choices.values() for d in own})
        return {n: tuple(d for d in own if d in listed) or own for n, own in choices.items()}
    require_known("input", narrowed, op.arrays)
    for name, dtypes in narrowed.items():
        source, listed = op.dtype_source(name), [dtype_name(d) for d in as_tuple(dtypes)]
        require_known(f"dtype of {name}", listed or [None], choices.get(source, ()))
        choices[source] = tuple(listed)
    return choices


def narrowed_layouts(
    op: "Op", framework: str, narrowed: Any, buffers: tuple[str, ...]
) -> dict[str, tuple[str, ...]]:
    layouts = dict.fromkeys(op.arrays, LAYOUTS) | dict.fromkeys(buffers, LAYOUTS[:1])
    layouts[ANY_COTANGENT] = COTANGENT_LAYOUTS
    if framework == "wgpu":  # a shader knows no strides, unless its author passes them
        layouts = dict.fromkeys(layouts, LAYOUTS[:1])
    if narrowed is not None:
        by_name = narrowed if isinstance(narrowed, Mapping) else dict.fromkeys(layouts, narrowed)
        require_known("input", [name for name in by_name if not is_cotangent(name)], layouts)
        for name, listed in by_name.items():
            possible = COTANGENT_LAYOUTS if is_cotangent(name) else LAYOUTS
            if framework == "wgpu":  # no binding is that long
                possible = tuple(layout for layout in possible if layout != "far")
            listed = possible if listed == "any" else as_tuple(listed)
            layouts[name] = tuple(layout for layout in possible if layout in listed)
            # One list for all arrays may hold "broadcast", for the cotangents among them.
            shared = layouts[name] and by_name is not narrowed
            require_known("layout", listed or [None], COTANGENT_LAYOUTS if shared else possible)
    # A JAX array has no strides.
    return dict.fromkeys(layouts, LAYOUTS[:1]) if framework == "jax" else layouts
