"""`@oracle.op` and `@my_op.subject`: the decorators with which users declare what to check."""

import inspect
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import wraps
from itertools import takewhile
from typing import TYPE_CHECKING, Any, TypeVar, cast

from oracle.errors import about

from .declare.calls import Backward, Caller
from .declare.inputs import (
    Array,
    Input,
    as_tuple,
)
from .declare.op import DeclaredOp, Function, Output, Selection, Stepper, declared, unapplied
from .declare.sizes import Dim, OfSizes
from .declare.subject import Marks, Subject
from .declare.subject_options import (
    batch_dims,
    case_count,
    known_faults,
    narrowed_dtypes,
    narrowed_layouts,
    param_sets,
    scratch_arrays,
)
from .declare.validate import check_op, check_subject, stepping_of
from .errors import DeclarationError, is_users, short_path
from .model.names import ANY_COTANGENT

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

Declaring = TypeVar("Declaring", bound=Function)


def keywords_only(usage: str) -> Callable[[Declaring], Declaring]:
    """Python's own message for a decorator without its brackets does not say what to write."""

    def guard(function: Declaring) -> Declaring:
        @wraps(function)
        def guarded(*args: Any, **options: Any) -> Any:
            if len(args) > function.__code__.co_argcount:
                raise DeclarationError(f"{function.__name__} takes only keywords; write {usage}")
            return function(*args, **options)

        return cast(Declaring, guarded)

    return guard


@keywords_only("@oracle.op(inputs={...})")
def op(
    *,
    inputs: Mapping[str, Input] | None = None,
    build: Function | None = None,
    name: str | None = None,
    dims: Mapping[str, Dim] | None = None,
    where: Callable[..., bool] | None = None,
    examples: Sequence[Mapping[str, Any]] = (),
    grad: Sequence[str] = (),
    writes: Sequence[str] = (),
    outputs: Mapping[str, Output | Selection] | None = None,
    agrees_with: Function | None = None,
    stepper: Stepper | None = None,
    cases: int | None = None,
) -> Callable[[Function], "Op"]:
    """Declare the decorated JAX function as an op's reference.

    inputs: what to pass for each of its parameters.
    build: instead of `inputs`, a function of (rng, dims) that returns them all, in a dict.
    dims: bounds on the dimensions that the shapes name. With `build`, all the dimensions.
    where: a predicate whose parameters name dimensions or scalars.
    examples: production sizes, run on an accelerator. Each gives every dimension, and may fix
        scalars, and arrays' dtypes.
    grad: the inputs whose gradients are checked too.
    writes: results that a kernel leaves in the inputs of the same names.
    outputs: by name, an `Output` that is specified only in part, or a `Selection`.
    agrees_with: a NumPy or torch function that you trust. The reference is tested against it first.
    stepper: it steps a state through time, so a run that is cut and resumed must give the same.
    cases: how many the gate runs unless told otherwise, for an op whose every case is costly.
    """
    file = _declaring_file()

    def declare(reference: Function) -> "Op":
        own_name = _name(name, reference)
        with about(own_name):
            new = Op(
                reference,
                own_name,
                file,
                inputs=inputs,
                build=build,
                dims=dims or {},
                where=where,
                examples=examples,
                grad=grad,
                writes=writes,
                outputs=outputs or {},
                gate_cases=case_count(cases),
            )
            check_op(new)
            new.stepping = None if stepper is None else stepping_of(new, stepper)
        if agrees_with is not None:
            new._trust(agrees_with)
        declared.append(new)
        return new

    return _must_be_applied(declare, file, "oracle.op(...)")


class Op(DeclaredOp):
    """Made by `op`, and callable as its reference. Also public: `name`, `subject`, `cases`."""

    @keywords_only('@my_op.subject(framework="...")')
    def subject(
        self,
        *,
        framework: str,
        name: str | None = None,
        device: str | None = None,
        requires: Sequence[str] = (),
        dims: Mapping[str, Dim] | None = None,
        dtypes: Sequence[Any] | Mapping[str, Sequence[Any]] | None = None,
        layouts: Sequence[str] | Mapping[str, Sequence[str]] | None = None,
        supports: Callable[..., bool] | None = None,
        out: Sequence[str] = (),
        scratch: Mapping[str, Array | str | tuple[str, Any]] | None = None,
        mutates: Sequence[str] = (),
        backward: Function | None = None,
        grad: bool = True,
        params: Mapping[str, Sequence[Any]] | Sequence[Mapping[str, Any]] | None = None,
        deterministic: bool = True,
        same_bits_as: Subject | str | None = None,
        claims: Sequence[str] = (),
        xfail: Marks | Mapping[str, Marks] | None = None,
        cases: int | None = None,
    ) -> Callable[[Function], Subject]:
        """Declare the decorated function as a kernel to judge against this op.

        framework: the kind of array that it takes: "torch", "jax", "numpy", "cupy" or "wgpu".
        device: where it runs; by default the accelerator if there is one. Where there is no TPU,
            a JAX subject on "tpu" runs in Pallas's simulator.
        requires: "gpu", "cuda", an architecture such as "sm90", or modules. Else it is not run.
        dims, dtypes, layouts, supports: a narrower domain than the op's.
        out: parameters through which it is given its outputs' buffers, in the outputs' order.
        scratch: more buffers that it is given, by keyword: an Array, a shape, or (shape, dtype).
        mutates: what it may overwrite: inputs, cotangents (as "cotangent:out"), scratch, and
            results that it has already returned.
        backward: a raw backward kernel. Its parameters name inputs, outputs, scratch, params and
            cotangents (`grad_out`). It returns the gradients in the order of `grad`, or by name.
        grad: False if it has no backward pass. NumPy, CuPy and `out` subjects need `backward`.
        params: tuning values to sweep, passed by keyword: lists by name, or a list of dicts.
        deterministic: False if its bits may change from run to run.
        same_bits_as: another subject of this op, or its name, whose bits it must give.
        claims: "cuda_graph", if a captured call can be replayed on new values. "batch_invariant",
            if a row's bits do not depend on the other rows or on their number. Rows lie along the
            independent dimensions, else the first; "batch_invariant:tokens" names one.
        xfail: a `KnownFault` or a list of them, or a reason that excuses every fault, or any of
            those by device. The gate fails once a fault is mended.
        cases: how many the gate runs, in place of the op's, for a subject that is costly to run.
        """
        file = _declaring_file()
        if not isinstance(grad, bool):
            raise DeclarationError(
                f"{self.name}: a subject's grad is True or False; the op's lists inputs"
            )
        buffers = as_tuple(out)
        has_autograd = framework in ("torch", "jax") and not buffers
        differentiable = grad and (has_autograd or backward is not None)
        narrowing = [f"{key} {dim}" for key, dim in (dims or {}).items()]
        narrowing += [f"dtypes={dtypes}"] * (dtypes is not None)
        only_buffers = isinstance(layouts, Mapping) and set(layouts) <= set(buffers)
        narrowing += [f"layouts={layouts}"] * (layouts not in (None, "any") and not only_buffers)
        narrowing += ["what supports= admits"] * (supports is not None)
        narrowing += ["forward only"] * (bool(self.grad) and not differentiable)

        def declare(function: Function) -> Subject:
            forward = Caller(function, self.reference.names)
            with about(self.name):
                new = Subject(
                    forward=forward,
                    backward=None if backward is None else Backward(backward, forward),
                    name=_name(name, function),
                    file=file,
                    framework=framework,
                    device=device,
                    requires=as_tuple(requires),
                    dims=dict(dims or {}),
                    dtypes=narrowed_dtypes(self, dtypes),
                    layouts=narrowed_layouts(self, framework, layouts, buffers),
                    supports=OfSizes(supports) if supports else None,
                    out=buffers,
                    scratch=scratch_arrays(scratch or {}),
                    params=param_sets({} if params is None else params),
                    mutates=as_tuple(mutates),
                    writes=() if framework == "jax" else self.writes,
                    grad=self.grad if differentiable else (),
                    deterministic=deterministic,
                    same_bits_as=self._name_of(same_bits_as),
                    claims=as_tuple(claims),
                    batch_dims=batch_dims(as_tuple(claims), self.dims),
                    xfail=known_faults(xfail, device),
                    gate_cases=case_count(cases) or self.gate_cases,
                    narrowing=tuple(narrowing),
                )
                check_subject(self, new)
            self.subjects.append(new)
            return new

        return _must_be_applied(declare, file, f"{self.name}.subject(...)")

    def cases(
        self,
        *,
        subject: Subject | None = None,
        framework: str = "numpy",
        device: str | None = None,
        max_elements: int = 2**14,
    ) -> "SearchStrategy[dict[str, Any]]":
        """A Hypothesis strategy for its inputs: a dict by name, whose `dims` has the sizes.

        subject: keep to the narrower domain of this one.
        framework, device: the kind of array, "numpy", "torch" or "jax", and where it lies.
        max_elements: about the most that the inputs hold, unless the smallest case is larger.
        """
        from .cases.strategies import cases  # slow to import, and seldom needed

        if subject is None:
            self.subject(framework="numpy", name="cases()")(self.reference.function)
            subject = self.subjects.pop()
        elif subject not in self.subjects:
            raise DeclarationError(f"{self.name}: cases takes one of its subjects, not {subject!r}")
        return cases(self, subject, framework, device, max_elements)

    def _name_of(self, subject: Subject | str | None) -> str | None:
        if subject is None or isinstance(subject, str):
            return subject
        if subject not in self.subjects:
            raise DeclarationError("same_bits_as takes another subject of this op, or its name")
        return subject.name

    def _trust(self, function: Function) -> None:
        if not callable(function):
            raise DeclarationError(f"{self.name}: agrees_with must be a function, not {function!r}")
        ways = [*[("torch", True)] * bool(self.grad), ("numpy", False), ("torch", False)]
        for framework, grad in ways:
            self.subject(
                framework=framework,
                name=f"agrees_with ({framework}{', with gradients' * grad})",
                device="cpu" if framework == "torch" else None,
                layouts=["contiguous"],
                mutates=[*self.arrays, ANY_COTANGENT],
                grad=grad,
                deterministic=False,
            )(function)
            self.trusted.append(replace(self.subjects.pop(), trusted=True))


def _name(given: str | None, function: Function) -> str:
    name = given or getattr(function, "__name__", None)
    if not name:
        raise DeclarationError(f"{function!r} has no name of its own; give it a name=")
    return name


def _must_be_applied(declare: Declaring, file: str, call: str) -> Declaring:
    """A decorator that has lost its @ would leave a kernel unchecked, in a gate that passes."""

    def decorator(function: Function) -> Any:
        unapplied.pop(decorator, None)
        return declare(function)

    stack = traceback.walk_stack(inspect.currentframe())
    caller, line = next(own for own in stack if own[0].f_code.co_filename != __file__)
    place = f"{short_path(caller.f_code.co_filename)}:{line}"
    unapplied[decorator] = file, f"{place}: {call} is never applied to a function; is an @ missing?"
    return cast(Declaring, decorator)


def _declaring_file() -> str:
    """The file whose loading declares it, even through a helper in another."""
    codes = [frame.f_code for frame, _ in traceback.walk_stack(inspect.currentframe())]
    callers = [code for code in codes if code.co_filename != __file__]
    own = takewhile(lambda code: is_users(code.co_filename), callers)
    return next((code for code in own if code.co_name == "<module>"), callers[0]).co_filename
