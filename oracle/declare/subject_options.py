"""Expanding the short forms of the keywords of `Op.subject`."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

from oracle.errors import DeclarationError, require_known
from oracle.model.dtypes import dtype_name
from oracle.model.memory import COTANGENT_LAYOUTS, LAYOUTS
from oracle.model.names import ANY_COTANGENT, is_cotangent

from .inputs import Array, as_tuple
from .op import DeclaredOp
from .sizes import Dim
from .subject import DEVICES, KnownFault, by_device, device_type


def scratch_arrays(scratch: Any) -> dict[str, Array]:
    """Each is an Array, a shape of float32, or (shape, dtype)."""
    if not isinstance(scratch, Mapping):
        raise DeclarationError(f'scratch is a dict such as {{"sums": "rows"}}, not {scratch!r}')
    arrays = {}
    for name, spec in scratch.items():
        if not isinstance(spec, Array):
            spec = Array(*spec) if isinstance(spec, tuple) and len(spec) == 2 else Array(spec)
        if len(spec.dtypes) > 1:
            raise DeclarationError(f"the scratch {name} takes one dtype, or else dtype_of")
        arrays[name] = spec
    return arrays


def param_sets(params: Any) -> tuple[dict[str, Any], ...]:
    """Every combination of a dict's lists, or a list of dicts as it stands."""
    sets = params
    if isinstance(params, Mapping) and all(map(_is_list, params.values())):
        sets = [dict(zip(params, values, strict=True)) for values in product(*params.values())]
    if not _is_list(sets) or not all(isinstance(one, Mapping) for one in sets):
        raise DeclarationError(
            f'params is lists by name, as in {{"BLOCK": [64, 128]}}, or a list of dicts, '
            f"not {params!r}"
        )
    return tuple(map(dict, sets))


def known_faults(xfail: Any, device: str | None) -> dict[str, tuple[KnownFault, ...]]:
    """Marks for every device, or marks by device."""
    if isinstance(xfail, Mapping):
        require_known(
            "device in xfail:", xfail, [*DEVICES, *([device_type(device)] if device else [])]
        )
    return by_device(xfail)


def _is_list(values: Any) -> bool:
    return isinstance(values, Sequence) and not isinstance(values, str) and len(values) > 0


def case_count(cases: Any) -> int | None:
    if cases is not None and (type(cases) is not int or cases < 1):
        raise DeclarationError(f"cases is a positive integer, not {cases!r}")
    return cases


def batch_dims(claims: Sequence[Any], dims: Mapping[str, Dim]) -> tuple[str, ...]:
    """The dimensions along which a subject claims to be batch invariant."""
    named = [name for name in dims if f"batch_invariant:{name}" in claims]
    usual = [name for name, dim in dims.items() if dim.independent] or list(dims)[:1]
    return tuple(dict.fromkeys(named + usual * ("batch_invariant" in claims)))


def narrowed_dtypes(op: DeclaredOp, narrowed: Any) -> dict[str, tuple[str, ...]]:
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
    op: DeclaredOp, framework: str, narrowed: Any, buffers: tuple[str, ...]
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
