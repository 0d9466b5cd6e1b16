"""From a kernel, a reference and examples to a whole declaration, one guess after another."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from oracle.declare.inputs import Derived, OneOf, Size
from oracle.declare.lists import USUAL_LENGTH, ListOf
from oracle.declare.modules import weights_of
from oracle.declare.op import DeclaredOp, Selection
from oracle.declare.sizes import Dim
from oracle.declare.targets import Check
from oracle.envelope.reference import graph_of
from oracle.envelope.selection import selecting_node
from oracle.errors import DeclarationError, OracleError, TooLarge
from oracle.graph import Graph
from oracle.graph.arrays import as_numpy, is_array
from oracle.model.case import Case
from oracle.worker.client import Worker

from .bounds import bounds_of, small_sizes
from .draft import Draft, Guess
from .examples import Examples
from .integers import Uses, integer_guess, uses_in
from .probes import Probes
from .ties import tied

LEAST_PINNING = 5  # an integer scalar this large is seldom equal to an axis's length by chance


@dataclass
class Guesser:
    """Holds the draft as it grows. `stated` has the user's own keywords, which are never replaced."""

    examples: Examples
    draft: Draft
    stated: Mapping[str, Any]
    as_check: Callable[[Draft], Check]
    worker: Worker
    timeout: float
    notes: list[str] = field(default_factory=list)  # guesses that the declaration does not show
    fixed: set[str] = field(default_factory=set)  # axes that keep the examples' sizes
    bounding: set[int] = field(default_factory=set)  # sizes that bound some integers

    def __post_init__(self) -> None:
        self._sizes = dict(self.examples.sizes)

    def whole(self) -> tuple[Draft, dict[str, int]]:
        """The declaration, and the examples' sizes in its dimensions."""
        self._guess_from_the_graph()
        self._guess_sizes()
        example = self._guess_dimensions()
        self._guess_bounds(example)
        return self.draft, example

    def _by_axis(self, **changes: Any) -> Draft:
        """The draft with each axis a dimension of its own, and none of the user's own inputs."""
        lengths = {n: Dim(max=own[0]) for n, own in self._sizes.items() if n.endswith("_n")}
        kept = {name: self.draft.op[name] for name in ("framework", "weights", "writes")}
        subject = {"framework": self.examples.framework, "name": "probe"}
        op = {**kept, "dims": lengths, **changes}
        return replace(self.draft, sizes={n: n for n in self._sizes}, op=op, subject=subject)

    def _example(self, op: DeclaredOp) -> Case:
        """The examples as a case. The items of a list are all like its first."""
        dims = {axis: max(own) for axis, own in self._sizes.items() if axis in op.dims}
        given = {
            **(weights_of(self.draft.reference) if op.reference.weights else {}),
            **self.examples.given,
        }
        scalars = {name: given[name] for name in op.choices}
        scalars |= {n: x.size(dims) for n, x in op.inputs.items() if isinstance(x, Size)}
        arrays = {name: as_numpy(given[name]) for name in op.arrays if name in given}
        for name, items in op.lists.items.items():
            shapes = op.shapes({**dims, **scalars})
            arrays |= {own: np.resize(self.examples.values(name), shapes[own]) for own in items}
        return Case({name: arrays[name] for name in op.arrays}, scalars, dims)

    def _guess_from_the_graph(self) -> None:
        """What the reference writes in place, which outputs are choices, and what integers hold."""
        names = [name for name, x in self.examples.given.items() if is_array(x)]
        names += self.draft.op["weights"] or ()
        may_write = self.examples.framework == "torch" and "writes" not in self.stated
        op = self._by_axis(**{"writes": names} if may_write else {}).declare()
        case, graph, reads = self._example(op), None, None
        with suppress(TooLarge):
            graph = graph_of(op, (), case)
        if graph and may_write:
            written = [name for name in names if graph.outputs[name].params.get("name") != name]
            self._set_writes(written, len(graph.outputs) - len(names))
        if graph and "outputs" not in self.stated:
            self._set(outputs={n: Selection() for n in graph.outputs if _is_selection(graph, n)})
        integers = [
            name for name in names if name in case.arrays and case.arrays[name].dtype.kind in "iu"
        ]
        if graph and integers and self.examples.framework == "torch":
            types = {name: (x.shape, x.dtype) for name, x in case.arrays.items()}
            call = lambda arrays: op.reference(arrays | case.scalars)  # noqa: E731
            reads, _ = op.tracer.reader.reads(call, types, case.arrays)
        uses = uses_in(graph, reads) if graph else dict.fromkeys(integers, Uses(is_read=True))
        for name in integers:
            if name not in (*self.stated.get("inputs", ()), *self.stated.get("ranges", ())):
                self._guess_integers(name, uses.get(name, Uses()))

    def _set_writes(self, written: list[str], others: int) -> None:
        """An input that the reference changes and returns is judged as it is returned."""
        if not written:
            return
        op = self._by_axis(writes=()).declare()
        try:
            is_returned = len(graph_of(op, (), self._example(op)).outputs) > others
        except DeclarationError:  # it returns nothing
            is_returned = False
        if is_returned and len(written) == 1:
            self.draft = replace(self.draft, subject={"mutates": written, **self.draft.subject})
        else:
            self._set(writes=written)

    def _guess_integers(self, name: str, uses: Uses) -> None:
        values = self.examples.values(name)
        if uses == Uses() and values.itemsize < 4:
            return
        if found := integer_guess(self.examples, name, uses):
            guess, bounds = found
            self.bounding |= bounds
        elif uses == Uses():  # a kernel may take positions or counts to be small, and not negative
            low, high = int(values.min(initial=0)), int(values.max(initial=0))
            is_packed = high >= 2**24 or low <= -(2**24)
            own = self.draft.inputs[name]
            guess = own if is_packed else own.with_options(range=(low, high))
        else:
            self.notes.append(f"{name} keeps the example's values, since its meaning is not clear")
            shape = " ".join(map(str, values.shape))
            guess = Guess(Derived, (shape, partial(_same, values)))
            reached = uses.indexed | uses.reached | uses.counted
            is_free = lambda size: not uses.is_read and size not in reached  # noqa: E731
            self.fixed |= {*self.examples.axes[name]}
            self.fixed |= {axis for axis, own in self._sizes.items() if not is_free(max(own))}
        self._set_input(name, guess)

    def _guess_sizes(self) -> None:
        """Take each integer scalar that equals an axis's length as an axis, for the time being."""
        lengths = set(self.examples.sizes.values())
        for name, value in self.examples.given.items():
            if type(value) is int and value > 1 and (value,) in lengths:
                if name not in self.stated.get("inputs", ()):
                    self._sizes[name] = (value,)
                    self._set_input(name, Guess(Size, (f"{{{name}}}",)))

    def _guess_dimensions(self) -> dict[str, int]:
        for name in self.examples.held_by(self.draft.kernel, self.draft.reference):
            self.fixed |= {*self.examples.axes[name]}
        op = self._by_axis().declare()
        example = self._example(op)
        probes = Probes(Check("", op, op.subjects[0]), example, self.worker, self.timeout)

        def takes(changed: Mapping[str, int]) -> bool:
            return probes.reference_takes({**example.dims, **changed})

        spelt = tied(self.examples, self._sizes, self.fixed, self.bounding, takes)
        for name in self._sizes.keys() - self.examples.sizes.keys():
            spelt = self._settle_scalar(name, spelt)
        spelt = self._in_the_users_words(spelt)
        self.draft = replace(
            self.draft, sizes=spelt, inputs={**self.draft.inputs, **self.stated.get("inputs", {})}
        )
        for name, guess in self.draft.inputs.items():
            if isinstance(guess, Guess) and guess.kind is ListOf and spelt[f"{name}_n"].isdigit():
                spelt[f"{name}_n"] = f"{name}_n"
                self.fixed.add(f"{name}_n")
        return {spelt[n]: max(own) for n, own in self._sizes.items() if spelt[n].isidentifier()}

    def _settle_scalar(self, name: str, spelt: dict[str, str]) -> dict[str, str]:
        """A scalar stays a `Size` if the reference ties it to an axis, or leaves it to the kernel."""
        value, axes = self.examples.given[name], self.examples.sizes
        if not spelt[name].isdigit() and any(spelt[axis] == spelt[name] for axis in axes):
            return spelt
        equal = list(dict.fromkeys(spelt[axis] for axis in axes if axes[axis] == (value,)))
        self._set_input(name, Guess(OneOf, (None,)))
        del self._sizes[name]
        op, is_unused = self._by_axis().declare(), False
        with suppress(OracleError):
            case = self._example(op)
            is_unused = bool(graph_of(op, (), replace(case, scalars={**case.scalars, name: None})))
        if is_unused and len(equal) == 1 and value >= LEAST_PINNING:
            self._set_input(name, Guess(Size, (f"{{{name}}}",)))
            self._sizes[name] = (value,)
            return spelt | {name: equal[0]}
        self._set_input(name, Guess(OneOf, (value,)))
        if value < LEAST_PINNING:
            return spelt
        self.notes.append(f"axes of {value} keep that size, since {name} may count them")
        is_pinned = lambda text: any(own in text.replace("+", "*").split("*") for own in equal)  # noqa: E731
        return {
            n: str(max(self._sizes.get(n, [value]))) if is_pinned(x) else x
            for n, x in spelt.items()
        }

    def _in_the_users_words(self, spelt: dict[str, str]) -> dict[str, str]:
        """Name each dimension as the user's own inputs do."""
        names = {}
        for name, spec in self.stated.get("inputs", {}).items():
            own = getattr(getattr(getattr(spec, "item", spec), "shape", None), "axes", ())
            for axis, stated in zip(self.examples.axes.get(name, ()), own, strict=False):
                names.setdefault(spelt[axis] if spelt[axis].isidentifier() else axis, stated.text)
        return {axis: names.get(axis) or _renamed(text, names) for axis, text in spelt.items()}

    def _guess_bounds(self, example: dict[str, int]) -> None:
        stated = self.stated.get("dims", {})
        lengths = {
            self.draft.sizes[n]: own[0] for n, own in self._sizes.items() if n.endswith("_n")
        }
        dims = {
            name: Dim(values=[n]) if name in self.fixed else Dim(max=max(n, USUAL_LENGTH))
            for name, n in lengths.items()
        }
        self._set(dims={**dims, **stated})
        options = {"framework", "device", "requires", "params", "name", "mutates"} & {
            *self.draft.subject
        }
        probing = replace(self.draft, subject={name: self.draft.subject[name] for name in options})
        check = self.as_check(replace(probing, op={**probing.op, "grad": ()}))
        if unknown := [name for name in check.op.dims if name not in example]:
            raise OracleError(f"the examples do not show the size of {', '.join(unknown)}")
        by_axis = self._example(self._by_axis().declare())
        scalars = {**by_axis.scalars, **{n: own[0] for n, own in check.op.choices.items()}}
        probes = Probes(check, replace(by_axis, scalars=scalars), self.worker, self.timeout)
        if refusal := probes.refusal(example):
            raise OracleError(f"the kernel refuses the examples themselves: {refusal.message}")
        small = small_sizes(example, probes.both_take)
        for name in (name for name in example if name not in (*stated, *dims)):

            def takes(size: int, name: str = name) -> bool:
                sizes = small | {name: size}
                return not check.op.is_defined_at(sizes | scalars) or probes.both_take(sizes)

            dims[name] = bounds_of(takes, [example[name], small[name]])
        self._set(dims={**{n: dim for n, dim in dims.items() if dim != Dim()}, **stated})

    def _set(self, **options: Any) -> None:
        self.draft = replace(self.draft, op={**self.draft.op, **options})

    def _set_input(self, name: str, guess: Guess) -> None:
        self.draft = replace(self.draft, inputs={**self.draft.inputs, name: guess})


def _is_selection(graph: Graph, output: str) -> bool:
    with suppress(DeclarationError):
        return bool(selecting_node(graph, output))
    return False


def _same(values: np.ndarray, rng: Any, dims: Any) -> np.ndarray:
    return values


def _renamed(text: str, names: Mapping[str, str]) -> str:
    def new(found: re.Match[str]) -> str:
        own = names.get(found[0], found[0])
        return own if own.isalnum() or own.isidentifier() or found[0] == text else f"({own})"

    return re.sub(r"[A-Za-z_]\w*", new, text)
