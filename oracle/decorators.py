"""`@oracle.op` and `@my_op.subject`: the decorators with which users declare what to check."""

import inspect
import traceback
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from itertools import takewhile
from typing import TYPE_CHECKING, Any, TypeVar, cast

from .declare.inputs import Array, Input
from .declare.lists import ListOf
from .declare.op import DeclaredOp, Function, Output, Selection, Stepper, declared, unapplied
from .declare.sizes import Dim
from .declare.subject import KnownFaults, Subject
from .declare.subject_options import make_subject, trusted_subjects
from .declare.validate import case_count, check_op, name_of, stepping_of
from .errors import DeclarationError, about, is_user_code, short_path

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

_F = TypeVar("_F", bound=Function)


def _keywords_only(usage: str) -> Callable[[_F], _F]:
    """Refuse positional arguments, as from a decorator without its brackets, and show `usage`."""

    def guard(function: _F) -> _F:
        @wraps(function)
        def guarded(*args: Any, **options: Any) -> Any:
            if len(args) > function.__code__.co_argcount:
                raise DeclarationError(f"{function.__name__} takes only keywords; write {usage}")
            return function(*args, **options)

        return cast(_F, guarded)

    return guard


@_keywords_only("@oracle.op(inputs={...})")
def op(
    *,
    inputs: Mapping[str, Input | ListOf] | None = None,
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
    framework: str | None = None,
    weights: Sequence[str] | None = None,
) -> Callable[[Function], "Op"]:
    """Declare the decorated torch or JAX function, or a torch module, as an op's reference.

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
    framework: the reference's, "torch" or "jax", where the oracle is not to tell by itself.
    weights: which of a module's parameters and buffers are inputs, if not all the float ones.
    """
    file = _declaring_file()

    def declare(reference: Function) -> "Op":
        own_name = name_of(reference, name)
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
                framework=framework,
                weights=weights,
            )
            check_op(new)
            new.stepping = None if stepper is None else stepping_of(new, stepper)
        if agrees_with is not None:
            new.trusted += trusted_subjects(new, agrees_with)
        declared.append(new)
        return new

    return _must_be_applied(declare, file, "oracle.op(...)")


class Op(DeclaredOp):
    """What `op` returns. Calling it calls the reference. Public: `name`, `subject`, `cases`."""

    @_keywords_only('@my_op.subject(framework="...")')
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
        xfail: KnownFaults | Mapping[str, KnownFaults] | None = None,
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
        options = dict(locals())  # so far, only the parameters
        del options["self"]
        file = _declaring_file()

        def declare(function: Function) -> Subject:
            self.subjects.append(make_subject(self, function, file, **options))
            return self.subjects[-1]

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
            subject = make_subject(self, self.reference.function, framework="numpy", name="cases()")
        elif subject not in self.subjects:
            raise DeclarationError(f"{self.name}: cases takes one of its subjects, not {subject!r}")
        return cases(self, subject, framework, device, max_elements)


def _must_be_applied(declare: _F, file: str, call: str) -> _F:
    """List a decorator in `unapplied` until it is used. A lost @ would leave a kernel unchecked."""

    def decorator(function: Function) -> Any:
        unapplied.pop(decorator, None)
        return declare(function)

    stack = traceback.walk_stack(inspect.currentframe())
    caller, line = next(own for own in stack if own[0].f_code.co_filename != __file__)
    place = f"{short_path(caller.f_code.co_filename)}:{line}"
    unapplied[decorator] = file, f"{place}: {call} is never applied to a function; is an @ missing?"
    return cast(_F, decorator)


def _declaring_file() -> str:
    """The user's file whose import makes this declaration, even through a helper in another."""
    codes = [frame.f_code for frame, _ in traceback.walk_stack(inspect.currentframe())]
    callers = [code for code in codes if code.co_filename != __file__]
    own = takewhile(lambda code: is_user_code(code.co_filename), callers)
    return next((code for code in own if code.co_name == "<module>"), callers[0]).co_filename
