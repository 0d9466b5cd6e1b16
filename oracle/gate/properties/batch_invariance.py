"""Batch invariance: a row's bits must be the same in any batch that holds it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from oracle.cases import Domain
from oracle.cases.fill import fill_inputs, recipe_like, with_layouts
from oracle.cases.masks import with_specified
from oracle.cases.repeat import make_case
from oracle.declare.inputs import Array, Derived, Offsets, Size
from oracle.declare.op import DeclaredOp
from oracle.declare.targets import Check
from oracle.envelope.compare import first_miss
from oracle.envelope.evaluate import true_values
from oracle.envelope.expected import Expected
from oracle.envelope.reference import graph_of
from oracle.errors import DeclarationError
from oracle.model.case import Case, Sample
from oracle.model.dtypes import is_float
from oracle.model.names import cotangent_key
from oracle.model.problem import NOT_FAILURES, Kind, Problem
from oracle.worker.client import Worker
from oracle.worker.messages import Outcome

from ..requests import request_for
from .same_bits import differences

# The larger batch: enough rows to fill any GPU, where elements and the interpreter's steps allow.
MOST_ROWS, MOST_ELEMENTS, MOST_STEPS = 1031, 2**23, 600
ALONE = 64  # rows, where a 16-bit output would round away another order of summation in most
FEW = 3  # distinct rows, in which to ask whether the reference couples them
ONE_IN = 3  # of the cases that have no warm_up. It is odd, since the sweep's dtypes come in twos.
Shapes = Mapping[str, tuple[int, ...]]
Axes = dict[str, int | None]  # of the arrays that change with the batch; None if not row by row


@dataclass(frozen=True)
class Rows:
    """Where the indices of `dim` lie in a case's arrays."""

    domain: Domain
    dim: str
    inputs: Axes
    outputs: Axes
    sizes: Mapping[str, int]  # the scalars that count rows, and by how much each

    @classmethod
    def of(cls, domain: Domain, case: Case, dim: str) -> "Rows | None":
        """None if its inputs do not come apart into rows."""
        op, grad, count = domain.op, domain.subject.grad, case.dims[dim]
        if not count or _is_pointed_into(op, dim):
            return None
        with suppress(DeclarationError):  # `build`, or the reference, may take no other size
            tiled = np.tile(np.arange(count), 2)
            shapes, scalars = _outline(op, case, {**case.dims, dim: len(tiled)})
            inputs = _axes(_shapes(case), shapes, count)
            sizes = {
                name: value // count
                for name, value in case.scalars.items()
                if type(value) is int and value % count == 0 and scalars.get(name) == 2 * value
            }
            if inputs and None not in inputs.values():
                rows = cls(domain, dim, inputs, {}, sizes)
                graphs = (graph_of(op, grad, x) for x in (case, rows._inputs(case, tiled)))
                before, after = ({n: x.shape for n, x in g.outputs.items()} for g in graphs)
                outputs = _axes(before, after, count)
                if all(outputs.get(name, 0) is not None for name in case.cotangents):
                    return replace(rows, outputs=outputs)
        return None

    @property
    def may_repeat(self) -> bool:
        specs = (self.domain.op.arrays[name] for name in self.inputs)
        return not any(isinstance(spec, Array) and spec.unique is True for spec in specs)

    @property
    def stay_valid(self) -> bool:
        """Whether any batch of them is in the domain. What a user's function made might not be."""
        op = self.domain.op
        return not (op.builder or any(isinstance(x, Derived) for x in op.arrays.values()))

    def regrouped(self, case: Case, order: np.ndarray) -> Case:
        """A batch of these of its rows, in the subject's usual layouts."""
        op, subject = self.domain.op, self.domain.subject
        cotangents = _taken(case.cotangents, self.outputs, order, case.dims[self.dim])
        new = replace(self._inputs(case, order), cotangents=cotangents)
        graph = graph_of(op, subject.grad, new)
        return with_layouts(subject, graph, with_specified(op, graph, new), {})

    def results(
        self, outputs: Mapping[str, np.ndarray], case: Case, order: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Those of a case's outputs that have rows, regrouped likewise."""
        own = {name: x for name, x in outputs.items() if self.outputs.get(name) is not None}
        return _taken(own, self.outputs, order, case.dims[self.dim])

    def _inputs(self, case: Case, order: np.ndarray) -> Case:
        return replace(
            case,
            arrays=_taken(case.arrays, self.inputs, order, case.dims[self.dim]),
            scalars={**case.scalars, **{n: k * len(order) for n, k in self.sizes.items()}},
            dims={**case.dims, self.dim: len(order)},
            repeat=None,
        )


@dataclass
class Batches:
    """Checks one subject's claim along one dimension."""

    check: Check
    dim: str
    worker: Worker
    expect: Callable[[Case], Expected]
    compared: set[str] = field(default_factory=set)  # outputs
    coupled: set[str] = field(default_factory=set)  # in the reference, in some case
    obstacle: str = "no output has rows, or the domain admits no other batch"
    doubt: str | None = None  # a failure in a batch that may lie outside the op's domain
    _offered: int = 0

    def is_due(self, has_decoy: bool) -> bool:
        """A case goes without a warm_up where runs are costly, as under Triton's interpreter."""
        self._offered += not has_decoy
        return has_decoy or self._offered % ONE_IN == 0

    def unchecked(self) -> Iterator[str]:
        claim = f"the claim batch_invariant along {self.dim}"
        if names := ", ".join(sorted(self.coupled - self.compared)):
            yield f"{claim} for {names}, where the reference itself depends on the other rows"
        elif not self.compared and not self.doubt:
            yield f"{claim}: {self.obstacle}"
        if self.doubt:
            yield f"{claim} {self.doubt}. That batch may break a rule of the op's own inputs."

    def difference(self, case: Case, whole: Outcome, timeout: float) -> Problem | None:
        """`whole` is the case's own outcome."""
        rows = Rows.of(Domain(self.check.op, self.check.subject), case, self.dim)
        if rows is None:
            self.obstacle = "the inputs do not come apart into rows"
            return None
        # A layout may change a row's bits, and a lone row has fewer layouts than a batch.
        usual = rows.regrouped(case, np.arange(case.dims[self.dim]))
        if usual.layouts != case.layouts or (case.repeat and case.repeat.dim != self.dim):
            case, whole = usual, self._run(usual, timeout)
        if whole.obstacle:
            return None
        there = {name: sample.period for name, sample in whole.results[0].items()}
        stands_alone, whose = _Coupling(rows, case), f"the batch of {case.full_dims[self.dim]}"
        for order, how in _orders(rows, case, there, whole.steps):
            wanted = {n: Sample(x) for n, x in rows.results(there, case, order).items()}
            batch = rows.regrouped(case, order)
            for outcome, tuning in self._runs(batch, whole, timeout):
                if (problem := outcome.obstacle) and problem.kind not in NOT_FAILURES:
                    if rows.stay_valid:
                        return replace(problem, message=f"{problem.message}\n  {how}{tuning}")
                    self.doubt = f"{how}, where it fails: {problem.message.splitlines()[0]}"
                if problem:
                    continue
                result = outcome.results[0]
                different = dict(differences(result, wanted, whose))
                for name in [n for n in wanted if n in different or n not in self.compared]:
                    if not stands_alone(name, order if name in different else None):
                        self.coupled.add(name)
                    elif name not in different:
                        self.compared.add(name)
                    elif rows.stay_valid or not first_miss(self.expect(batch), result):
                        return Problem(
                            Kind.BATCH_DEPENDENT, f"{how}{tuning}, {different[name]}", name
                        )
                    else:
                        self.doubt = f"{how}, where {name} is outside the envelope"
        return None

    def _runs(self, case: Case, whole: Outcome, timeout: float) -> Iterator[tuple[Outcome, str]]:
        """An autotuner that is keyed on the batch's size may choose any config for this one."""
        outcome = self._run(case, timeout)
        yield outcome, ""
        keys = {(tuned.kernel, tuned.key) for tuned in whole.tuned}
        if any(t.choices > 1 and (t.kernel, t.key) not in keys for t in outcome.tuned):
            tuning = replace(case.tuning, config=case.tuning.config + 1)
            outcome = self._run(replace(case, tuning=tuning), timeout)
            configs = "; ".join(tuned.config for tuned in outcome.tuned)
            yield outcome, f", for which the autotuner may choose {configs}"

    def _run(self, case: Case, timeout: float) -> Outcome:
        self.worker.submit(request_for(self.check, case, warm_up=False, budget=None))
        outcome = self.worker.outcome(timeout)
        if outcome.obstacle:
            self.obstacle = outcome.obstacle.message.splitlines()[0]
        return outcome


def _orders(
    rows: Rows, case: Case, outputs: Mapping[str, np.ndarray], steps: int
) -> Iterator[tuple[np.ndarray, str]]:
    """Some rows alone, and then all of them in a larger batch."""
    dim, count = rows.dim, case.dims[rows.dim]
    growing = [case.arrays[name] for name in rows.inputs]
    growing += [x for name, x in outputs.items() if name in rows.outputs]
    costs = (sum(x.size for x in growing), MOST_ELEMENTS), (steps, MOST_STEPS), (count, MOST_ROWS)
    room = min(count * limit // cost for cost, limit in costs if cost)
    most = max(room, count, 2) if rows.may_repeat else count
    least, most = (_admitted(rows, case, x) for x in (range(1, count), range(most, count, -1)))
    is_coarse = any(is_float(x.dtype) and x.itemsize < 4 for x in outputs.values())
    alone = np.unique(np.linspace(0, count - 1, ALONE if is_coarse else 2).astype(int))
    for row in alone if count > 1 else ():
        if least == 1 or rows.may_repeat:
            company = "alone" if least == 1 else f"among {least - 1} copies of itself"
            yield np.full(least, row), f"with index {row} of {dim} {company}"
    if rows.stay_valid and most > 1:
        again = f", over and over to {dim}={most}" * (most > count)
        yield ~np.arange(most) % count, f"with the {dim} in reverse{again}"
    elif most > count:  # what a user's function has sorted stays so
        yield np.arange(most) * count // most, f"with each of the {dim} repeated, to {dim}={most}"


def _admitted(rows: Rows, case: Case, sizes: range) -> int:
    """The first of these numbers of rows that the domain admits, or else the case's own."""
    fitting = (n for n in sizes if rows.domain.admits({**case.dims, rows.dim: n}, case.scalars))
    return next(fitting, case.dims[rows.dim])


class _Coupling:
    """Says whether the reference gives an output's rows the same in another batch.

    Ordinary values in several rows are asked first. On a case's own, it may do so by chance.
    """

    def __init__(self, rows: Rows, case: Case) -> None:
        self._rows, self._case = rows, case
        self._usually: set[str] | None = None

    def __call__(self, output: str, order: np.ndarray | None) -> bool:
        rows, case = self._rows, self._case
        if self._usually is None:
            count = _admitted(rows, case, range(FEW, FEW + MOST_ROWS))
            recipe = replace(recipe_like(rows.domain.op, case), dims={**case.dims, rows.dim: count})
            ordinary = make_case(rows.domain, recipe)
            least = _admitted(rows, ordinary, range(1, count))
            first, last = (self._unchanged(ordinary, np.full(least, n)) for n in (0, count - 1))
            self._usually = first & last
        return output in self._usually and (order is None or output in self._unchanged(case, order))

    def _unchanged(self, case: Case, order: np.ndarray) -> set[str]:
        rows = self._rows
        case = rows.regrouped(case, np.arange(case.dims[rows.dim]))
        before = rows.results(self._values(case), case, order)
        after = self._values(rows.regrouped(case, order))

        def is_same(x: np.ndarray, y: np.ndarray) -> bool:
            noise = 1e-9 * np.abs(x[np.isfinite(x)]).max(initial=0)
            return np.allclose(x, y, 0, noise, equal_nan=True)

        return {name for name, x in before.items() if is_same(x, after[name])}

    def _values(self, case: Case) -> dict[str, np.ndarray]:
        domain = self._rows.domain
        inputs = {**case.arrays, **{cotangent_key(n): x for n, x in case.cotangents.items()}}
        found = true_values(graph_of(domain.op, domain.subject.grad, case), inputs)
        return {
            n: np.where(case.specified.get(n, True), x.astype(float), 0) for n, x in found.items()
        }


def _is_pointed_into(op: DeclaredOp, dim: str) -> bool:
    """Indices and offsets that count rows would name others, or none, in another batch."""
    specs = op.inputs.values()
    sizes = [size for spec in specs if isinstance(spec, Array) for size in spec.bounds]
    sizes += [spec.total for spec in specs if isinstance(spec, Offsets)]
    sizes += [axis for spec in specs if isinstance(spec, Offsets) for axis in spec.shape.axes]
    return any(dim in size.names for size in sizes)


def _outline(
    op: DeclaredOp, case: Case, dims: Mapping[str, int]
) -> tuple[Shapes, Mapping[str, Any]]:
    """The shapes of such a case at other sizes, and the scalars that may follow from those."""
    if op.builder:
        built = fill_inputs(op, replace(recipe_like(op, case), dims=dims))
        return _shapes(built), built.scalars
    sizes = {**dims, **case.scalars}
    return op.shapes(sizes), {n: x.size(sizes) for n, x in op.inputs.items() if isinstance(x, Size)}


def _shapes(case: Case) -> Shapes:
    return {name: array.shape for name, array in case.arrays.items()}


def _axes(before: Shapes, doubled: Shapes, count: int) -> Axes:
    def axis(old: tuple[int, ...], new: tuple[int, ...]) -> int | None:
        grown = [at for at, (a, b) in enumerate(zip(old, new, strict=False)) if a != b]
        in_rows = len(grown) == 1 and new[grown[0]] == 2 * old[grown[0]]
        return grown[0] if in_rows and old[grown[0]] % count == 0 else None

    return {n: axis(shape, doubled[n]) for n, shape in before.items() if shape != doubled[n]}


def _taken(
    arrays: Mapping[str, np.ndarray], axes: Axes, order: np.ndarray, count: int
) -> dict[str, np.ndarray]:
    def take(array: np.ndarray, axis: int | None) -> np.ndarray:
        if axis is None:
            return array
        each = array.shape[axis] // count
        return np.take(array, (order[:, None] * each + np.arange(each)).ravel(), axis)

    return {name: take(array, axes.get(name)) for name, array in arrays.items()}
