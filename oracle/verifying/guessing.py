"""From a first draft to a whole declaration, one guess after another."""

import math
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from oracle.cases import SWEEP_LIMIT, Domain
from oracle.cases.repeat import make_case
from oracle.cases.sweep import example_recipes
from oracle.declare.inputs import Array, OneOf, Size
from oracle.declare.lists import USUAL_LENGTH
from oracle.declare.op import DeclaredOp, Selection
from oracle.declare.sizes import Dim
from oracle.envelope.draws.seeds import is_array_of_seeds
from oracle.envelope.reference import graph_of
from oracle.envelope.selection import selecting_node
from oracle.errors import DeclarationError, OracleError, TooLarge
from oracle.graph import Graph
from oracle.graph.arrays import is_array

from .bounds import bounds_of, small_sizes
from .draft import Draft, Guess
from .examples import Examples
from .integers import Uses, guess_integers, uses_in
from .probes import ReferenceProbe, WrapperProbe
from .ties import tied

MOST_IN_AN_EXAMPLE = 2**26  # elements, up to which the wrapper is probed at its very sizes
LEAST_COUNT = 5  # an integer scalar this large is seldom equal to an axis's length by chance
_NAME = re.compile(r"[A-Za-z_]\w*")
_TUNING = re.compile("block|tile|chunk|group|warp|stage", re.IGNORECASE)
_FOR_PROBES = "framework", "device", "requires", "params", "name"


@dataclass
class Guesser:
    """Holds the draft as it grows. What the user has `stated`, by keyword, is never replaced."""

    examples: Examples
    draft: Draft
    stated: Mapping[str, Any]
    unchecked: list[str] = field(default_factory=list)  # what the guesses leave out
    fixed: set[str] = field(default_factory=set)  # axes that keep the examples' sizes
    bounding: set[int] = field(default_factory=set)  # sizes that bound some integers
    of_both_signs: list[str] = field(default_factory=list)  # although their examples are positive

    def __post_init__(self) -> None:
        self._sizes = dict(self.examples.sizes)  # and the scalars that may count an axis

    def declaration(self, probe_of: Callable[[Draft], WrapperProbe]) -> Draft:
        """The declaration. The first of its `examples` has the sizes of those given."""
        self._guess_from_the_graph()
        example = self._guess_dimensions()
        self._guess_bounds(example, probe_of)
        self._set(examples=[example, *self.stated.get("examples", ())])
        return self.draft

    def _untied(self, **changes: Any) -> DeclaredOp:
        """The op with each axis a dimension of its own, and none of the user's own inputs."""
        lengths = {axis: Dim(max=self._sizes[axis][0]) for axis in self.examples.lengths}
        kept = {name: self.draft.op[name] for name in ("framework", "weights", "writes")}
        subject = {"framework": self.examples.framework, "name": "probe"}
        op, sizes = {**kept, "dims": lengths, **changes}, {axis: axis for axis in self._sizes}
        return replace(self.draft, sizes=sizes, op=op, subject=subject).declare()

    def _graph(self, op: DeclaredOp) -> Graph:
        return graph_of(op, (), self.examples.case(op, self._lengths))

    @property
    def _lengths(self) -> dict[str, int]:
        return {axis: max(own) for axis, own in self._sizes.items()}

    def _guess_from_the_graph(self) -> None:
        """What the reference writes in place, which outputs are choices, and what integers hold."""
        names = [name for name, x in self.examples.given.items() if is_array(x)]
        integers = [name for name in names if self.examples.dtype(name).kind in "iu"]
        names += self.draft.op["weights"] or ()
        is_torch = self.examples.framework == "torch"
        may_write = is_torch and "writes" not in self.stated
        op = self._untied(writes=names) if may_write else self._untied()
        uses: Mapping[str, Uses] = dict.fromkeys(integers, Uses(is_read=True))
        with suppress(TooLarge):  # a loop as long as the examples
            graph = self._graph(op)
            if may_write:
                written = [name for name in names if graph.outputs[name].params.get("name") != name]
                self._set_writes(written, others=len(graph.outputs) - len(names))
            if "outputs" not in self.stated and not graph.draws:
                self._set(outputs={n: Selection() for n in graph.outputs if _is_choice(graph, n)})
            uses = uses_in(graph, self._reads(op) if integers and is_torch else None)
            results = graph.without(names if may_write else ())
            seeds = [name for name in integers if is_array_of_seeds(results, name)]
            uses = {**uses, **dict.fromkeys(seeds, Uses(is_seed=True))}
        for name in integers:
            if name not in (*self.stated.get("inputs", ()), *self.stated["ranges"]):
                found = guess_integers(self.examples, name, uses.get(name, Uses()))
                self._set_input(name, found.guess)
                self.bounding |= found.bounding
                self.fixed |= found.fixed
                self.unchecked += found.unchecked

    def _reads(self, op: DeclaredOp) -> Graph:
        case = self.examples.case(op, self._lengths)
        types = {name: (x.shape, x.dtype) for name, x in case.arrays.items()}
        reader = op.tracer.reader
        return reader.reads(lambda x: op.reference(x | case.scalars), types, case.arrays)[0]

    def _set_writes(self, written: list[str], others: int) -> None:
        """One input that the reference changes and returns is judged as it is returned."""
        with suppress(DeclarationError):  # it returns nothing
            if len(written) == 1 and len(self._graph(self._untied()).outputs) > others:
                self.draft = replace(self.draft, subject={"mutates": written, **self.draft.subject})
                return
        self._set(writes=written)

    def _guess_dimensions(self) -> dict[str, int]:
        """Spell each axis, and return the examples' sizes in the dimensions that are left."""
        examples, own_inputs = self.examples, self.stated.get("inputs", {})
        numbers = {
            n: x for n, x in examples.given.items() if type(x) is int and n not in own_inputs
        }
        counts = [name for name, x in numbers.items() if x > 1 and examples.counted_by(x)]
        for name in counts:
            self._set_count(name)
        for name in examples.weights_of_kernel(self.draft.kernel, self.draft.reference):
            self.fixed.update(examples.axes[name])
        op, lengths = self._untied(), self._lengths
        probe = ReferenceProbe(op, examples.case(op, lengths))

        def takes(changed: Mapping[str, int]) -> bool:
            return probe.takes({**lengths, **changed})

        def is_alike(changed: Mapping[str, int]) -> bool:
            return probe.is_alike({**lengths, **changed})

        spelt = tied(examples, self._sizes, self.fixed, self.bounding, takes, is_alike)
        for name in counts:
            spelt = self._settle_count(name, spelt)
        for axis in (axis for axis in examples.lengths if spelt[axis].isdigit()):
            spelt[axis] = axis  # a list's length must have a name
            self.fixed.add(axis)
        spelt = self._in_the_users_words(spelt)
        self.draft = replace(self.draft, sizes=spelt, inputs={**self.draft.inputs, **own_inputs})
        return {spelt[axis]: n for axis, n in self._lengths.items() if spelt[axis].isidentifier()}

    def _set_count(self, name: str) -> None:
        self._sizes[name] = (self.examples.given[name],)
        self._set_input(name, Guess(Size, (f"{{{name}}}",)))

    def _settle_count(self, name: str, spelt: dict[str, str]) -> dict[str, str]:
        """A scalar stays a `Size` if the reference ties it to an axis, or has no use for it."""
        value, axes = self.examples.given[name], self.examples.sizes
        if not spelt[name].isdigit() and any(spelt[axis] == spelt[name] for axis in axes):
            return spelt
        equal = {
            "*".join(_factor(spelt[x]) for x in own) for own in self.examples.counted_by(value)
        }
        del self._sizes[name]
        self._set_input(name, Guess(OneOf, (None,)))
        try:
            is_unused = bool(self._graph(self._untied()))
        except OracleError:
            is_unused = False
        if is_unused and value >= LEAST_COUNT and len(equal) == 1 and not _TUNING.search(name):
            self._set_count(name)
            return spelt | {name: equal.pop()}
        self._set_input(name, Guess(OneOf, (value,)))
        if value < LEAST_COUNT and not is_unused:
            return spelt
        self.unchecked.append(f"other sizes of the axes that {name}={value} may count")
        pinned = {dim for text in equal for dim in _NAME.findall(text)}
        return {
            axis: str(n) if pinned & {*_NAME.findall(spelt[axis])} else spelt[axis]
            for axis, n in self._lengths.items()
        }

    def _in_the_users_words(self, spelt: dict[str, str]) -> dict[str, str]:
        """Spell each dimension as the user's own inputs do."""
        words: dict[str, str] = {}
        for name, spec in self.stated.get("inputs", {}).items():
            shape = getattr(getattr(spec, "item", spec), "shape", None)
            pairs = zip(self.examples.axes.get(name, ()), shape.axes if shape else (), strict=False)
            for axis, own in pairs:
                key = spelt[axis] if spelt[axis].isidentifier() else axis
                words.setdefault(key, _factor(own.text))
        renamed = partial(_NAME.sub, lambda found: words.get(found[0], found[0]))
        return {axis: words.get(axis) or renamed(text) for axis, text in spelt.items()}

    def _guess_bounds(
        self, example: dict[str, int], probe_of: Callable[[Draft], WrapperProbe]
    ) -> None:
        stated, dims = self.stated.get("dims", {}), {}
        for axis in self.examples.lengths:
            n, name = self._sizes[axis][0], self.draft.sizes[axis]
            dims[name] = Dim(values=[n]) if axis in self.fixed else Dim(max=max(n, USUAL_LENGTH))
        self._set(dims={**dims, **stated})
        subject = {name: x for name, x in self.draft.subject.items() if name in _FOR_PROBES}
        wrapper = probe_of(replace(self.draft, op={**self.draft.op, "grad": ()}, subject=subject))
        op = wrapper.check.op
        if unknown := [name for name in op.dims if name not in example]:
            raise OracleError(f"no axis of the examples is just {', '.join(unknown)}")
        reference = ReferenceProbe(op, self.examples.case(op, example))
        if refusal := wrapper.refusal(reference.filled(example, most=MOST_IN_AN_EXAMPLE)):
            raise OracleError(f"the kernel refuses the examples themselves: {refusal.message}")

        def takes(sizes: Mapping[str, int]) -> bool:
            return reference.takes(sizes) and not wrapper.refusal(reference.filled(sizes))

        def bounds(name: str) -> Dim:
            """Sizes that the declaration rules out already do not narrow it."""
            ends = (small | {name: size} for size in (1, 3, 129, SWEEP_LIMIT + 1))
            is_free = all(map(reference.takes, ends))  # as it mostly is, and tracing is slow

            def takes_size(size: int) -> bool:
                if not reference.is_defined(sizes := small | {name: size}):
                    return True
                return not wrapper.refusal(reference.filled(sizes)) if is_free else takes(sizes)

            return bounds_of(takes_size, [example[name], small[name]])

        small = small_sizes(example, takes)
        self._guess_signs(lambda name: reference.needs_positive(name, small))
        for name, own in {**op.choices, **op.dtype_choices}.items():
            for choice in own if len(own) > 1 else ():
                if refusal := wrapper.refusal(reference.filled(small, {name: choice})):
                    raise OracleError(f"the kernel refuses {choice} for {name}: {refusal.message}")
        for name in (name for name in example if name not in (*stated, *dims)):
            dims[name] = bounds(name)
            if (most := dims[name].max) and takes(
                {own: 2 * n for own, n in small.items()} | {name: 2 * most}
            ):
                self.unchecked.append(f"{name} over {most}, which runs if other sizes grow too")
        self._set(dims={**{name: dim for name, dim in dims.items() if dim != Dim()}, **stated})

    def _guess_signs(self, needs_positive: Callable[[str], bool]) -> None:
        """No example is negative by accident, but one from `torch.rand` is positive so."""
        for name in self.examples.axes:
            if name in (*self.stated.get("inputs", ()), *self.stated["ranges"]):
                continue
            if (sign := self.examples.sign(name)) > 0 and not needs_positive(name):
                self.of_both_signs.append(name)
            elif sign and (guess := self.draft.inputs[name]).kind is Array:
                ends = (0, math.inf) if sign > 0 else (-math.inf, 0)
                self._set_input(name, guess.with_options(range=ends))
                others = "negative" if sign > 0 else "positive"
                self.unchecked.append(f"{others} values of {name}, since its example has none")

    def _set(self, **options: Any) -> None:
        self.draft = replace(self.draft, op={**self.draft.op, **options})

    def _set_input(self, name: str, guess: Guess) -> None:
        self.draft = replace(self.draft, inputs={**self.draft.inputs, name: guess})


def with_independent_rows(draft: Draft) -> Draft:
    """Call the first dimension independent if it is, so that a large example can be sampled."""
    example, dims = draft.op["examples"][0], draft.op["dims"]
    if not example:
        return draft
    name = next(iter(example))
    dims = {**dims, name: replace(dims.get(name, Dim()), independent=True)}
    sampled = replace(draft, op={**draft.op, "dims": dims})
    with suppress(OracleError):
        op = sampled.declare()
        domain = Domain(op, op.subjects[0])
        if all(make_case(domain, own).repeat for own in example_recipes(domain, 0)[:1]):
            return sampled
    return draft


def _factor(size: str) -> str:
    return size if re.fullmatch(r"\w+", size) else f"({size})"


def _is_choice(graph: Graph, output: str) -> bool:
    with suppress(DeclarationError):
        return bool(selecting_node(graph, output))
    return False
