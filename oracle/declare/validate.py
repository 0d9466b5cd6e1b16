"""The checks on a declaration that can be made before its reference is traced."""

from collections import Counter

from oracle.errors import DeclarationError, require_known
from oracle.model.dtypes import DTYPES, is_float

from .calls import is_module
from .inputs import Array, BuiltArray, Derived, Input, OneOf, Shaped, Size
from .op import DeclaredOp, Function, Output, Selection, Stepper, Stepping, check_dims
from .sizes import Dim
from .subject import FRAMEWORKS, Subject

# A kernel language that may be mistaken for a framework, and the framework that is meant.
_LANGUAGES = {"triton": "torch", "cuda": "cupy", "wgsl": "wgpu", "webgpu": "wgpu", "pallas": "jax"}


def name_of(function: Function, given: str | None) -> str:
    if not (
        name := given
        or getattr(type(function) if is_module(function) else function, "__name__", None)
    ):
        raise DeclarationError(f"{function!r} has no name of its own; give it a name=")
    return name


def case_count(cases: object) -> int | None:
    if cases is not None and (type(cases) is not int or cases < 1):
        raise DeclarationError(f"cases is a positive integer, not {cases!r}")
    return cases


def check_op(op: DeclaredOp) -> None:
    _check_inputs(op)
    require_known("input in grad", op.grad, op.arrays)
    for name in op.grad:
        if not _is_always_float(op, name):
            raise DeclarationError(f"{name} is not always a float, so it has no gradient")
    require_known("input in writes", op.writes, op.arrays)
    for name, output in op.outputs.items():
        if not isinstance(output, Output | Selection):
            raise DeclarationError(f"outputs[{name!r}] is {output!r}, not an Output or Selection")
        needs = output.where.required if isinstance(output, Output) else ()
        require_known(f"input or dimension in {name}'s where:", needs, [*op.inputs, *op.dims])
    for example in op.examples:
        require_known("name in examples", example, [*op.dims, *op.inputs])
        if missing := [name for name in op.dims if not isinstance(example.get(name), int)]:
            raise DeclarationError(f"the example {example} gives no size for {', '.join(missing)}")
    op.reference.check("the reference", "give it one parameter for each input")
    parameters = op.reference.signature.parameters
    unnamed = any(p.kind in (p.VAR_POSITIONAL, p.POSITIONAL_ONLY) for p in parameters.values())
    if not (op.reference.by_name or unnamed or is_module(op.reference.function)):
        require_known("parameter", op.reference.names, parameters)


def check_subject(op: DeclaredOp, subject: Subject) -> None:
    if meant := _LANGUAGES.get(str(subject.framework).lower()):
        raise DeclarationError(
            f"framework names a kernel's arrays: for {subject.framework}, say {meant!r}"
        )
    require_known("framework", [subject.framework], FRAMEWORKS)
    check_dims(op, subject.dims)
    for name in op.lists.ragged & subject.dims.keys():
        if subject.dims[name] != Dim(max=subject.dims[name].max):
            raise DeclarationError(f"{name} is ragged, so only the op's dims can set its sizes")
    if subject.framework == "jax" and (subject.out or subject.scratch):
        raise DeclarationError("scratch and out must be written to, which a JAX array cannot be")
    if subject.backward and not subject.grad:
        raise DeclarationError("backward needs an op with grad=[...], and no grad=False")
    if any(other.name == subject.name for other in op.subjects):
        raise DeclarationError(f"two subjects are called {subject.name!r}; give one a name=")

    tuned = dict.fromkeys(name for params in subject.params for name in params)
    for name, count in Counter([*op.inputs, *subject.out, *subject.scratch, *tuned]).items():
        if count > 1:
            raise DeclarationError(f"scratch, params and out must be new parameters, not {name}")
    for params in subject.params:
        for name, spec in subject.scratch.items():
            require_known(f"size in {name}:", spec.shape.names, [*op.dims, *op.choices, *params])
            require_known(f"input in {name}'s dtype_of:", filter(None, [spec.dtype_of]), op.arrays)
        advice = "give it one parameter for each, and declare any others in out, scratch or params"
        subject.forward.check(f"the subject {subject.name}", advice, subject.keywords(params))


def stepping_of(op: DeclaredOp, stepper: Stepper) -> Stepping:
    if not isinstance(stepper, Stepper):
        raise DeclarationError(f"stepper must be an oracle.Stepper, not {stepper!r}")
    require_known("input in the Stepper's steps:", [stepper.steps], op.inputs)
    require_known("array in the Stepper's per_step:", stepper.per_step, op.arrays)
    dim = _dim_of_steps(op, stepper.steps)
    if dim and op.dims[dim].independent:
        raise DeclarationError(f"each step needs the last, so {dim} cannot be independent")
    per_step, size = list(stepper.per_step), dim or stepper.steps
    for name, spec in op.arrays.items():
        axes = spec.shape.axes if isinstance(spec, Shaped) else ()
        along = [axis for axis in axes if size in axis.names]
        if along and (len(along) > 1 or axes[0].text != size):
            raise DeclarationError(
                f"a run cannot be cut, since the shape of {name} depends on {size}. Only an input "
                f"with one entry a step may, and its first axis is then {size} itself"
            )
        if along:
            per_step.append(name)
    others = tuple(name for name in op.arrays if name not in per_step)
    return Stepping(stepper.steps, dim, tuple(dict.fromkeys(per_step)), others)


def _dim_of_steps(op: DeclaredOp, steps: str) -> str | None:
    spec = op.inputs[steps]
    if isinstance(spec, Size) and spec.size.text in op.dims:
        return spec.size.text
    if isinstance(spec, OneOf) and all(type(x) is int and x >= 0 for x in spec.values):
        return None
    if op.builder and type(op.builder.scalars.get(steps)) is int:
        return op.builder.dim_equal_to(steps)
    raise DeclarationError(
        f"the Stepper's {steps} ({spec}) must be a OneOf of counts, the Size of one dimension, "
        "or a Python integer from build"
    )


def _check_inputs(op: DeclaredOp) -> None:
    earlier: list[str] = []
    for name, spec in op.inputs.items():
        if not isinstance(spec, Input):
            raise DeclarationError(
                f"input {name} is {spec!r}, not an Array, OneOf, Offsets, Derived, Size or ListOf"
            )
        if name in op.filled and (source := op.filled[name].dtype_of):
            arrays = [n for n in earlier if n in op.filled]
            require_known(f"Array before {name}, in its dtype_of:", [source], arrays)
        if isinstance(spec, Array) and spec.used:
            known = [*op.inputs, *op.dims]
            require_known(f"input or dimension in {name}'s used:", spec.used.required, known)
            if spec.sentinel is None and not _is_always_float(op, name):
                raise DeclarationError(f"{name} has no NaN and no sentinel for its unused slots")
        if isinstance(spec, Derived):
            require_known(f"input before {name}:", spec.needs or (), {*earlier, *op.choices})
        earlier.append(name)
    if not op.arrays:
        raise DeclarationError("it needs at least one array among its inputs")


def _is_always_float(op: DeclaredOp, name: str) -> bool:
    if isinstance(spec := op.arrays[name], BuiltArray) and spec.dtype is not None:
        return is_float(spec.dtype)
    return all(is_float(DTYPES[d]) for d in op.dtype_choices.get(op.dtype_source(name), ()))
