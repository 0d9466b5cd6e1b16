"""Huge cases, as a short sample that repeats along an independent dimension.

The envelope is worked out for the sample alone. Its length is an odd prime number of runs, so an
address that wraps at a power of two lands on other values.
"""

import math
from dataclasses import replace

import numpy as np

from oracle.declare.inputs import counted_size
from oracle.declare.op import DeclaredOp
from oracle.declare.tolerances import Tolerance
from oracle.envelope.cost import LARGEST_ARRAY, fits_whole
from oracle.envelope.evaluate import envelope, true_values
from oracle.envelope.interval import Interval
from oracle.envelope.reference import graph_of
from oracle.errors import DeclarationError, TooLarge
from oracle.model.case import Case, DryRecipe, Recipe, Repeat

from . import Domain
from .fill import fill, fill_inputs
from .resize import shortened, tiny

_WHOLE_UP_TO = 2**22  # input elements
_SAMPLE_ELEMENTS = 2**20
_PERIODS = (1021, 509, 251, 127, 61, 31, 13, 7, 5, 3)  # a sample's length, in runs
_LARGEST_PROBE = 2**23  # elements in one value, up to which the sample itself tests independence
_LONGEST_RUN = 512  # indices
_MOST_REPEATED = 2**36  # input elements, which no device holds


def make_case(domain: Domain, recipe: Recipe, largest: int = LARGEST_ARRAY) -> Case:
    """The recipe's case: whole if it is small or cannot be sampled, and otherwise a sample."""
    op, subject = domain.op, domain.subject
    if isinstance(recipe, DryRecipe):
        return replace(fill(op, subject, tiny(domain, recipe)), dry=recipe.dims)
    elements = domain.elements(recipe.dims, recipe.scalars)
    independent = [name for name, dim in op.dims.items() if dim.independent]
    if elements > _MOST_REPEATED:
        raise TooLarge(
            f"{op.name}: at {dict(recipe.dims)} its inputs hold {elements} elements, too many for "
            "any device"
        )
    if elements > _WHOLE_UP_TO and independent:
        dim = max(independent, key=lambda name: recipe.dims[name])
        size = recipe.dims[dim]
        if run := _shortest_run(domain, recipe, dim):
            runs = next((n for n in _PERIODS if n * run * elements <= _SAMPLE_ELEMENTS * size), 3)
            if runs * run < size:
                short = replace(recipe, dims={**recipe.dims, dim: runs * run})
                sample = fill(op, subject, short, rules=domain.rules)
                probe = sample
                if not fits_whole(graph_of(op, (), sample), _LARGEST_PROBE):
                    dims = {**shortened(domain, short).dims, dim: runs * run}
                    probe = fill(op, subject, replace(short, dims=dims), rules=domain.rules)
                _require_independent(op, subject.grad, probe, dim, run)
                return replace(sample, repeat=Repeat(dim, size))
    return fill(op, subject, recipe, largest, domain.rules)


def repeated_axes(
    op: DeclaredOp, grad: tuple[str, ...], case: Case, repeat: Repeat
) -> dict[str, tuple[int, int]] | None:
    """For each array that grows with the dimension: the axis that does, and its full length.

    Outputs are keyed "out:name". None if some array grows in any other way than in proportion.
    """
    short, full = case.dims[repeat.dim], repeat.size
    axes = {}
    before, after = (_shapes(op, grad, case, repeat.dim, size) for size in (short, full))
    for name in before:
        pairs = enumerate(zip(before[name], after[name], strict=True))
        grown = [(axis, length) for axis, (start, length) in pairs if start != length]
        if len(grown) > 1 or any(before[name][axis] * full != n * short for axis, n in grown):
            return None
        if grown:
            axes[name] = grown[0]
    return axes


def _shapes(
    op: DeclaredOp, grad: tuple[str, ...], case: Case, dim: str, size: int
) -> dict[str, tuple[int, ...]]:
    sizes = {**case.dims, **case.scalars, dim: size}
    outputs = graph_of(op, grad, case, **{dim: size}).outputs
    return op.shapes(sizes) | {f"out:{name}": node.shape for name, node in outputs.items()}


def _shortest_run(domain: Domain, recipe: Recipe, dim: str) -> int | None:
    """The fewest indices that are independent: 128 rows, say, if scales come in blocks of 128."""
    op, size = domain.op, recipe.dims[dim]
    for name, spec in op.inputs.items():
        if (count := counted_size(spec)) and dim in count.names:
            raise DeclarationError(f"{op.name}: {dim} is not independent, since {name} counts it")
    step = op.dims[dim].step(recipe.scalars)
    for run in sorted({math.lcm(step, 2**k) for k in range(_LONGEST_RUN.bit_length())}):
        if size % run == 0 and run < size:
            probe = fill_inputs(op, replace(recipe, dims={**recipe.dims, dim: run}))
            if repeated_axes(op, domain.subject.grad, probe, Repeat(dim, size)) is not None:
                return run
    return None


def _require_independent(
    op: DeclaredOp, grad: tuple[str, ...], sample: Case, dim: str, run: int
) -> None:
    """Raise if the first or last run changes when alone. A false claim would blame the kernel."""
    length = sample.dims[dim]
    alone = replace(sample, dims={**sample.dims, dim: run})
    axes = repeated_axes(op, grad, alone, Repeat(dim, length)) or {}
    together = true_values(graph_of(op, (), sample), sample.arrays)

    def one_run(name: str, array: np.ndarray, start: int) -> np.ndarray:
        if name not in axes:
            return array
        axis, total = axes[name]
        return np.take(array, range(total * start // length, total * (start + run) // length), axis)

    for start in 0, length - run:
        arrays = {name: one_run(name, array, start) for name, array in sample.arrays.items()}
        for name, value in envelope(graph_of(op, (), alone), arrays, Tolerance()).items():
            allowed = Interval.of(value)
            found = one_run(f"out:{name}", together[name], start).astype(float)
            if not (allowed.contains(found) | allowed.nan & np.isnan(found)).all():
                raise DeclarationError(
                    f"{op.name}: {dim} is declared independent, but {name} changes with the other "
                    "indices along it"
                )
