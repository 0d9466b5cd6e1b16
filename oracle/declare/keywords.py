"""A subject's options that have short forms: scratch buffers, tunings, known faults, claims."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

from oracle.errors import DeclarationError

from .dims import Dim
from .inputs import Array
from .known_faults import KnownFault, by_device
from .subject import DEVICES, device_type
from .validate import require_known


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
