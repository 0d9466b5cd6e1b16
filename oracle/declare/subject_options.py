"""Making a `Subject` from the keywords of `Op.subject`, with their short forms expanded."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import product
from typing import Any

from oracle.errors import DeclarationError, about, require_known
from oracle.model.dtypes import dtype_name
from oracle.model.memory import COTANGENT_LAYOUTS, LAYOUTS
from oracle.model.names import ANY_COTANGENT, is_cotangent

from .arguments import Backward, FunctionOfInputs, spare_inputs
from .calls import is_module
from .inputs import Array, as_tuple
from .modules import paired
from .op import DeclaredOp, Function
from .sizes import Dim, FunctionOfSizes
from .subject import DEVICES, KnownFault, Subject, device_type
from .validate import case_count, check_subject, name_of


def make_subject(
    op: DeclaredOp,
    function: Function,
    file: str | None = None,
    *,
    framework: str,
    name: str | None = None,
    device: str | None = None,
    requires: Sequence[str] = (),
    dims: Mapping[str, Dim] | None = None,
    dtypes: Any = None,
    layouts: Any = None,
    supports: Callable[..., bool] | None = None,
    out: Sequence[str] = (),
    scratch: Any = None,
    mutates: Sequence[str] = (),
    backward: Function | None = None,
    grad: bool = True,
    params: Any = None,
    deterministic: bool = True,
    same_bits_as: Subject | str | None = None,
    claims: Sequence[str] = (),
    xfail: Any = None,
    cases: int | None = None,
) -> Subject:
    """Make and validate a subject, without adding it to `op.subjects`. See `Op.subject`."""
    with about(op.name):
        if not isinstance(grad, bool):
            raise DeclarationError("a subject's grad is True or False; the op's lists inputs")
        forward, buffers = _forward(op, function, as_tuple(out)), as_tuple(out)
        has_autograd = framework in ("torch", "jax") and not buffers
        differentiable = grad and (has_autograd or backward is not None)
        narrowing = [f"{key} {dim}" for key, dim in (dims or {}).items()]
        if dtypes is not None:
            narrowing.append(f"dtypes={dtypes}")
        only_buffers = isinstance(layouts, Mapping) and set(layouts) <= set(buffers)
        if layouts not in (None, "any") and not only_buffers:
            narrowing.append(f"layouts={layouts}")
        if supports is not None:
            narrowing.append("what supports= admits")
        if op.grad and not differentiable:
            narrowing.append("forward only")
        subject = Subject(
            forward=forward,
            backward=None if backward is None else Backward(backward, forward),
            name=name_of(function, name),
            file=file or op.file,
            framework=framework,
            device=device,
            requires=as_tuple(requires),
            dims=dict(dims or {}),
            dtypes=_dtypes(op, dtypes),
            layouts=_layouts(
                op, framework, layouts, (*buffers, *op.reference.weights, *forward.weights)
            ),
            supports=FunctionOfSizes(supports) if supports else None,
            out=buffers,
            scratch=_scratch_arrays(scratch or {}),
            params=_param_sets({} if params is None else params),
            mutates=op.lists.spelt_out(as_tuple(mutates)),
            writes=() if framework == "jax" else op.writes,
            grad=op.grad if differentiable else (),
            deterministic=deterministic,
            same_bits_as=_same_bits_name(op, same_bits_as),
            claims=as_tuple(claims),
            xfail=_known_faults(xfail, device),
            gate_cases=case_count(cases) or op.gate_cases,
            narrowing=tuple(narrowing),
        )
        check_subject(op, subject)
    return subject


def trusted_subjects(op: DeclaredOp, function: Function) -> Iterator[Subject]:
    """A subject for each way to call an op's `agrees_with` function, in the order to try them."""
    if not callable(function):
        raise DeclarationError(f"{op.name}: agrees_with must be a function, not {function!r}")
    ways = [("numpy", False), ("torch", False)]
    for framework, grad in [("torch", True), *ways] if op.grad else ways:
        yield make_subject(
            op,
            function,
            framework=framework,
            name=f"agrees_with ({framework}{', with gradients' if grad else ''})",
            device="cpu" if framework == "torch" else None,
            layouts=["contiguous"],
            mutates=[*op.arrays, ANY_COTANGENT],
            grad=grad,
            deterministic=False,
        )


def _forward(op: DeclaredOp, function: Function, out: Sequence[str]) -> FunctionOfInputs:
    """A module takes as weights the reference's own, or else what its `forward` has no room for."""
    inputs = op.reference.inputs
    if not is_module(function):
        return FunctionOfInputs(function, inputs, op.lists)
    names = list(op.reference.weights) or spare_inputs(function, op.reference.names, out)
    shapes = {
        name: tuple(None if axis.names else axis({}) for axis in spec.shape.axes)
        for name in names
        if isinstance(spec := op.inputs.get(name), Array)
    }
    weights = paired(function, shapes)
    if missing := [name for name in shapes if name not in weights]:
        raise DeclarationError(
            f"{type(function).__name__} has no parameter or buffer for {', '.join(missing)}, by "
            "name or by shape"
        )
    return FunctionOfInputs(function, inputs, op.lists, weights)


def _same_bits_name(op: DeclaredOp, other: Subject | str | None) -> str | None:
    if other is None or isinstance(other, str):
        return other
    if other not in op.subjects:
        raise DeclarationError("same_bits_as takes another subject of this op, or its name")
    return other.name


def _scratch_arrays(scratch: Any) -> dict[str, Array]:
    """Each scratch buffer as an Array, from an Array, a shape of float32, or (shape, dtype)."""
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


def _param_sets(params: Any) -> tuple[dict[str, Any], ...]:
    """The sets of params to sweep: every combination of a dict's lists, or a list of dicts."""
    sets = params
    if isinstance(params, Mapping) and all(map(_is_list, params.values())):
        sets = [dict(zip(params, values, strict=True)) for values in product(*params.values())]
    if not _is_list(sets) or not all(isinstance(one, Mapping) for one in sets):
        raise DeclarationError(
            f'params is lists by name, as in {{"BLOCK": [64, 128]}}, or a list of dicts, '
            f"not {params!r}"
        )
    return tuple(map(dict, sets))


def _known_faults(xfail: Any, device: str | None) -> dict[str, tuple[KnownFault, ...]]:
    """Any form of `xfail`, as known faults by device. "" stands for every device."""
    if isinstance(xfail, Mapping):
        devices = [*DEVICES, device_type(device)] if device else DEVICES
        require_known("device in xfail:", xfail, devices)
    else:
        xfail = {} if xfail is None else {"": xfail}
    lists = {name: own if isinstance(own, list | tuple) else [own] for name, own in xfail.items()}
    return {
        name: tuple(mark if isinstance(mark, KnownFault) else KnownFault(mark) for mark in own)
        for name, own in lists.items()
    }


def _is_list(values: Any) -> bool:
    return isinstance(values, Sequence) and not isinstance(values, str) and len(values) > 0


def _by_input(op: DeclaredOp, option: Mapping[str, Any]) -> dict[str, Any]:
    return {own: value for name, value in option.items() for own in op.lists.spelt_out([name])}


def _dtypes(op: DeclaredOp, narrowed: Any) -> dict[str, tuple[str, ...]]:
    choices = op.dtype_choices
    if narrowed is None:
        return choices
    if not isinstance(narrowed, Mapping):  # a list narrows each input that has one of its dtypes
        listed = [dtype_name(dtype) for dtype in as_tuple(narrowed)]
        require_known("dtype for this op", listed, {d for own in choices.values() for d in own})
        return {n: tuple(d for d in own if d in listed) or own for n, own in choices.items()}
    narrowed = _by_input(op, narrowed)
    require_known("input", narrowed, op.arrays)
    for name, dtypes in narrowed.items():
        source, listed = op.dtype_source(name), [dtype_name(d) for d in as_tuple(dtypes)]
        require_known(f"dtype of {name}", listed or [None], choices.get(source, ()))
        choices[source] = tuple(listed)
    return choices


def _layouts(
    op: DeclaredOp, framework: str, narrowed: Any, dense: tuple[str, ...]
) -> dict[str, tuple[str, ...]]:
    """`dense` are the arrays that are contiguous by default: `out` buffers, and weights."""
    layouts = dict.fromkeys(op.arrays, LAYOUTS) | dict.fromkeys(dense, LAYOUTS[:1])
    layouts[ANY_COTANGENT] = COTANGENT_LAYOUTS
    if framework == "wgpu":  # a shader knows no strides, unless its author passes them
        layouts = dict.fromkeys(layouts, LAYOUTS[:1])
    if narrowed is not None:
        is_one_list = not isinstance(narrowed, Mapping)
        every = [name for name in layouts if name not in dense or name not in op.arrays]
        by_name = dict.fromkeys(every, narrowed) if is_one_list else _by_input(op, narrowed)
        require_known("input", [name for name in by_name if not is_cotangent(name)], layouts)
        for name, listed in by_name.items():
            possible = COTANGENT_LAYOUTS if is_cotangent(name) else LAYOUTS
            if framework == "wgpu":  # no WebGPU binding is long enough for it
                possible = tuple(layout for layout in possible if layout != "far")
            listed = possible if listed == "any" else as_tuple(listed)
            layouts[name] = tuple(layout for layout in possible if layout in listed)
            # One list for all arrays may hold "broadcast", for the cotangents among them.
            shared = layouts[name] and is_one_list
            require_known("layout", listed or [None], COTANGENT_LAYOUTS if shared else possible)
    # A JAX array has no strides.
    return dict.fromkeys(layouts, LAYOUTS[:1]) if framework == "jax" else layouts
