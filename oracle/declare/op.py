"""An op: a JAX function that says what it means, and the inputs that it is defined on."""

import inspect
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from oracle.dtypes import DTYPES, is_float
from oracle.errors import DeclarationError, unknown

from .dims import Dim
from .inputs import Array, ArrayInput, Derived, Input, Offsets, OneOf, Size, as_tuple
from .narrowing import narrowed_dtypes, narrowed_layouts
from .shapes import OfSizes
from .subject import FRAMEWORKS, Caller, Subject

declared: list["Op"] = []


def op(
    *,
    inputs: Mapping[str, Input],
    name: str | None = None,
    dims: Mapping[str, Dim] | None = None,
    where: Callable[..., bool] | None = None,
    examples: Sequence[Mapping[str, Any]] = (),
    grad: Sequence[str] = (),
) -> Callable[[Callable[..., Any]], "Op"]:
    """Declare the decorated JAX function as an op's reference.

    inputs: what to pass for each of its parameters.
    dims: bounds on the dimensions that the shapes name.
    where: a predicate whose parameters name dimensions or scalars.
    examples: production sizes, run on an accelerator. Each gives every dimension, and may fix
        scalars, and arrays' dtypes.
    grad: the inputs whose gradients are checked too.
    """
    file = sys._getframe(1).f_code.co_filename

    def declare(reference: Callable[..., Any]) -> Op:
        new = Op(reference, _name(name, reference), file, inputs, dims or {}, where, examples, grad)
        declared.append(new)
        return new

    return declare


class Op:
    """Made by `op`. It stays callable, as its reference."""

    def __init__(
        self,
        reference: Callable[..., Any],
        name: str,
        file: str,
        inputs: Mapping[str, Input],
        dims: Mapping[str, Dim],
        where: Callable[..., bool] | None,
        examples: Sequence[Mapping[str, Any]],
        grad: Sequence[str],
    ) -> None:
        self.name, self.file = name, file
        self.inputs = dict(inputs)
        self.arrays = {n: spec for n, spec in inputs.items() if isinstance(spec, ArrayInput)}
        self.choices = {n: spec.values for n, spec in inputs.items() if isinstance(spec, OneOf)}
        self.where = OfSizes(where) if where else None
        self.examples = [dict(example) for example in examples]
        self.grad = as_tuple(grad)
        self.subjects: list[Subject] = []
        self._check_inputs()
        self.dims = {name: Dim() for name in self._size_names() if name not in self.choices}
        self._check_dims(dims)
        self.dims.update(dims)
        self._check_examples()

        # A subject may rename its parameters, and then takes them in the reference's order.
        order = [*Caller(reference, []).signature.parameters, *inputs]
        self.reference = self._caller(reference, sorted(inputs, key=order.index), "the reference")
        if not self.reference.by_name and not _takes_any(self.reference.signature):
            self.require_known("parameter", inputs, self.reference.signature.parameters)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.reference.function(*args, **kwargs)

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
        mutates: Sequence[str] = (),
        grad: bool = True,
        deterministic: bool = True,
    ) -> Callable[[Callable[..., Any]], Subject]:
        """Declare the decorated function as a kernel to judge against this op.

        framework: the kind of array that it takes: "torch", "jax" or "numpy".
        device: where it runs; by default the accelerator if there is one.
        requires: "cuda", an architecture such as "sm90", or modules. Without them it is not run.
        dims, dtypes, layouts, supports: a narrower domain than the op's.
        out: parameters through which it is given its outputs' buffers, in the outputs' order.
        mutates: inputs that it may destroy.
        grad: False if it has no backward pass. NumPy and `out` subjects have none.
        deterministic: False if its bits may change from run to run.
        """
        file = sys._getframe(1).f_code.co_filename
        buffers = as_tuple(out)
        self.require_known("framework", [framework], FRAMEWORKS)
        self.require_known("input", as_tuple(mutates), self.arrays)
        self._check_dims(dims or {})
        if buffers and (framework == "jax" or set(buffers) & set(self.inputs)):
            raise self._error("out must name new parameters of a torch or NumPy subject")
        differentiable = grad and not buffers and framework != "numpy"
        narrowing = [f"{key} {dim}" for key, dim in (dims or {}).items()]
        narrowing += [f"dtypes={dtypes}"] * (dtypes is not None)
        narrowing += [f"layouts={layouts}"] * (layouts is not None and not buffers)
        narrowing += ["what supports= admits"] * (supports is not None)
        narrowing += ["forward only"] * (bool(self.grad) and not differentiable)

        def declare(function: Callable[..., Any]) -> Subject:
            new = Subject(
                function=function,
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
                mutates=as_tuple(mutates),
                grad=self.grad if differentiable else (),
                deterministic=deterministic,
                narrowing=tuple(narrowing),
            )
            if any(other.name == new.name for other in self.subjects):
                raise self._error(f"two subjects are called {new.name!r}; give one a name=")
            self._caller(function, self.reference.names, f"the subject {new.name}", buffers)
            self.subjects.append(new)
            return new

        return declare

    @property
    def dtype_choices(self) -> dict[str, tuple[str, ...]]:
        """The dtypes of each array that chooses its own."""
        return {
            name: spec.dtypes
            for name, spec in self.arrays.items()
            if isinstance(spec, Array) and not spec.dtype_of
        }

    def dtype_source(self, name: str) -> str:
        """The input whose choice of dtype this one follows."""
        spec = self.arrays[name]
        follows = spec.dtype_of if isinstance(spec, Array) else None
        return self.dtype_source(follows) if follows else name

    def is_defined_at(self, sizes: Mapping[str, Any]) -> bool:
        """Whether `where` holds, and there is room for each array's values."""
        return (not self.where or self.where(sizes)) and all(
            spec.exists(sizes) for spec in self.arrays.values() if isinstance(spec, Array)
        )

    def _size_names(self) -> list[str]:
        names: list[str] = []
        for spec in self.inputs.values():
            names += spec.shape.names if isinstance(spec, ArrayInput) else ()
            names += [n for end in spec.bounds for n in end.names] if type(spec) is Array else ()
            names += spec.total.names if isinstance(spec, Offsets) else ()
            names += spec.size.names if isinstance(spec, Size) else ()
        return names

    def _check_inputs(self) -> None:
        earlier: list[str] = []
        for name, spec in self.inputs.items():
            if not isinstance(spec, Input):
                raise self._error(
                    f"input {name} is {spec!r}, not an Array, OneOf, Offsets, Derived or Size"
                )
            if isinstance(spec, Array) and spec.dtype_of:
                arrays = [n for n in earlier if isinstance(self.inputs[n], Array)]
                self.require_known(
                    f"Array before {name}, in its dtype_of:", [spec.dtype_of], arrays
                )
            if isinstance(spec, Derived):
                self.require_known(
                    f"input before {name}:", spec.needs or (), {*earlier, *self.choices}
                )
            earlier.append(name)
        if not self.arrays:
            raise self._error("it needs at least one array among its inputs")
        self.require_known("input in grad", self.grad, self.arrays)
        for name in self.grad:
            dtypes = self.dtype_choices.get(self.dtype_source(name), ())
            if not all(is_float(DTYPES[dtype]) for dtype in dtypes):
                raise self._error(f"{name} is not always a float, so it has no gradient")

    def _check_dims(self, dims: Mapping[str, Dim]) -> None:
        self.require_known("dimension", dims, self.dims)
        integers = [
            name
            for name, values in self.choices.items()
            if all(type(value) is int and value > 0 for value in values)
        ]
        for name, dim in dims.items():
            if not isinstance(dim, Dim):
                raise self._error(f"dims[{name!r}] must be an oracle.Dim, not {dim!r}")
            if isinstance(dim.multiple_of, str):
                self.require_known("integer OneOf in multiple_of", [dim.multiple_of], integers)

    def _check_examples(self) -> None:
        for example in self.examples:
            self.require_known("name in examples", example, [*self.dims, *self.inputs])
            if missing := [name for name in self.dims if not isinstance(example.get(name), int)]:
                raise self._error(f"the example {example} gives no size for {', '.join(missing)}")

    def _caller(
        self, function: Callable[..., Any], names: list[str], who: str, extra: tuple[str, ...] = ()
    ) -> Caller:
        caller = Caller(function, names)
        try:
            caller.check(extra)
        except TypeError as error:
            passed = ", ".join([*names, *extra])
            raise self._error(f"{who} cannot be called with ({passed}): {error}") from None
        return caller

    def require_known(self, what: str, names: Iterable[Any], known: Iterable[str]) -> None:
        for name in names:
            if name not in known:
                raise self._error(unknown(what, name, known))

    def _error(self, message: str) -> DeclarationError:
        return DeclarationError(f"{self.name}: {message}")


def _name(given: str | None, function: Callable[..., Any]) -> str:
    name = given or getattr(function, "__name__", None)
    if not name:
        raise DeclarationError(f"{function!r} has no name of its own; give it a name=")
    return name


def _takes_any(signature: inspect.Signature) -> bool:
    return any(
        p.kind in (p.VAR_POSITIONAL, p.POSITIONAL_ONLY) for p in signature.parameters.values()
    )
