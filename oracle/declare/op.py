"""An op as it is declared: its reference, its inputs, and what it says of its results."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from oracle.errors import DeclarationError, require_known

from .arguments import FunctionOfInputs
from .build import CaseBuilder
from .calls import CalledByName, is_module, signature_of
from .inputs import (
    Array,
    ArrayInput,
    BuiltArray,
    Input,
    Offsets,
    OneOf,
    Shaped,
    as_tuple,
    size_names,
)
from .languages import languages_of
from .lists import ListOf, Lists
from .modules import as_inputs, weights_of
from .sizes import Dim, FunctionOfSizes
from .subject import Subject

Function = Callable[..., Any]

declared: list["DeclaredOp"] = []  # every op of this process, in order
# Each `op(...)` or `subject(...)` that has decorated nothing yet: its file, and an error message.
unapplied: dict[Function, tuple[str, str]] = {}


class Output:
    """An output of which only some elements are specified.

    `where` names inputs or dimensions, and returns a mask that broadcasts to the output.
    """

    def __init__(self, *, where: Callable[..., Any]) -> None:
        self.where = CalledByName(where, "where")

    def __str__(self) -> str:
        return "specified in part"


class Selection:
    """The indices from a top-k, argmax or argsort, where any choice among near ties is right.

    With `ordered=False` the chosen indices may come in any order. Outputs that depend on the
    choice are judged by the kernel's own.
    """

    def __init__(self, *, ordered: bool = True) -> None:
        if not isinstance(ordered, bool):
            raise DeclarationError(f"ordered is True or False, not {ordered!r}")
        self.ordered = ordered

    def __str__(self) -> str:
        return f"a selection, in {'order' if self.ordered else 'any order'}"


class Stepper:
    """Says that an op advances a state through time, and can resume from the state that it returns.

    A result named like an input is state. Any other has one entry a step along its first axis.

    steps: the integer input that says how many steps to take.
    per_step: inputs with one entry a step along their first axis, such as a driving force.
        Where a declared shape begins with the steps, that goes without saying.
    """

    def __init__(self, steps: str, *, per_step: Sequence[str] = ()) -> None:
        if not isinstance(steps, str):
            raise DeclarationError(f"a Stepper's steps is the name of an input, not {steps!r}")
        self.steps, self.per_step = steps, as_tuple(per_step)


@dataclass(frozen=True)
class Stepping:
    """A `Stepper`, as it applies to its op's inputs."""

    steps: str
    dim: str | None  # the dimension that the steps equal
    per_step: tuple[str, ...]
    others: tuple[str, ...]  # the input arrays that are not per-step

    def is_state(self, result: str) -> bool:
        return result in self.others

    def is_signal(self, result: str) -> bool:
        """Whether a result has one entry a step. A per-step input filtered in place counts."""
        return not self.is_state(result) and not result.startswith("grad:")


class DeclaredOp:
    """An op's declaration. Users get its subclass `oracle.Op`, which can declare subjects."""

    def __init__(
        self,
        reference: Function,
        name: str,
        file: str,
        *,
        inputs: Mapping[str, Input | ListOf] | None,
        build: Function | None,
        dims: Mapping[str, Dim],
        where: Callable[..., bool] | None,
        examples: Sequence[Mapping[str, Any]],
        grad: Sequence[str],
        writes: Sequence[str],
        outputs: Mapping[str, Output | Selection],
        gate_cases: int | None,
        framework: str | None,
        weights: Sequence[str] | None,
    ) -> None:
        if (inputs is None) == (build is None):
            raise DeclarationError("it takes either inputs or build")
        if not isinstance(outputs, Mapping):
            raise DeclarationError(f"outputs is a dict by name, not {outputs!r}")
        self.name, self.file, self.gate_cases = name, file, gate_cases
        self.languages = languages_of(reference, framework)
        own = weights_of(reference) if is_module(reference) else {}
        require_known("weight", weights or (), own)
        own = {name: x for name, x in own.items() if weights is None or name in weights}
        self.lists = Lists(inputs or {}, dims)
        self.inputs, dims = dict(self.lists.inputs), self.lists.dims
        self.inputs |= {
            n: x for n, x in as_inputs(own, self.inputs).items() if n not in self.inputs
        }
        # The values of each `OneOf` scalar.
        self.choices = {n: s.values for n, s in self.inputs.items() if isinstance(s, OneOf)}
        self.where = FunctionOfSizes(where) if where else None
        self.examples = [dict(example) for example in examples]
        self.grad, self.writes = (self.lists.spelt_out(as_tuple(x)) for x in (grad, writes))
        self.outputs = dict(outputs)
        # Its domain is a guess, so sizes that the reference or a wrapper refuses are outside it.
        self.is_guessed = False
        self.tracer: Any = None  # the envelope's `ReferenceTracer`, from the first trace on
        self.subjects: list[Subject] = []
        self.trusted: list[Subject] = []  # the ways to call `agrees_with`, in the order to try

        names = dims if build else [n for spec in self.inputs.values() for n in size_names(spec)]
        self.dims = {
            name: Dim() for name in (*names, *self.lists.names) if name not in self.choices
        }
        check_dims(self, dims)
        self.dims.update(dims)
        self.builder = None if build is None else CaseBuilder(build, self.dims, self.where)
        self.inputs |= self.builder.inputs if self.builder else {}
        self.arrays = {n: spec for n, spec in self.inputs.items() if isinstance(spec, ArrayInput)}
        specs = {n: x.values if isinstance(x, BuiltArray) else x for n, x in self.arrays.items()}
        # The arrays whose values and dtypes the oracle chooses.
        self.filled = {name: spec for name, spec in specs.items() if isinstance(spec, Array)}

        # A subject may rename its parameters, and then takes them in the reference's order.
        order = [*self.lists.spelt_out(signature_of(reference).parameters), *self.inputs]
        order = [*(name for name in order if name not in own), *own]
        self.reference = FunctionOfInputs(
            reference, sorted(self.inputs, key=order.index), self.lists, {n: n for n in own}
        )
        self.stepping: Stepping | None = None  # worked out once the inputs have been validated

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.reference.function(*args, **kwargs)

    @property
    def dtype_choices(self) -> dict[str, tuple[str, ...]]:
        """The declared dtypes of each filled array that has no `dtype_of`."""
        return {name: spec.dtypes for name, spec in self.filled.items() if not spec.dtype_of}

    @property
    def selections(self) -> dict[str, Selection]:
        return {name: own for name, own in self.outputs.items() if isinstance(own, Selection)}

    def dtype_source(self, name: str) -> str:
        """The input whose choice of dtype this one follows."""
        follows = self.filled[name].dtype_of if name in self.filled else None
        return self.dtype_source(follows) if follows else name

    def shapes(self, sizes: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
        """The shapes of its input arrays at these sizes. An op with `build` declares none."""
        return {n: spec.shape(sizes) for n, spec in self.arrays.items() if isinstance(spec, Shaped)}

    def is_defined_at(self, sizes: Mapping[str, Any]) -> bool:
        """Whether `where` holds at these sizes, and each array's bounds can be met."""
        return (not self.where or self.where(sizes)) and all(
            x.is_possible(sizes) for x in self.arrays.values() if isinstance(x, Array | Offsets)
        )


def check_dims(op: DeclaredOp, dims: Mapping[str, Dim]) -> None:
    require_known("dimension", dims, op.dims)
    integers = [n for n, own in op.choices.items() if all(type(x) is int and x > 0 for x in own)]
    for name, dim in dims.items():
        if not isinstance(dim, Dim):
            raise DeclarationError(f"dims[{name!r}] must be an oracle.Dim, not {dim!r}")
        if isinstance(dim.multiple_of, str):
            require_known("integer OneOf in multiple_of", [dim.multiple_of], integers)
