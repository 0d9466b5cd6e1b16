"""From a recipe to a case."""

import math
import zlib
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from oracle.declare.inputs import Array, Derived, Offsets, Size
from oracle.declare.op import DeclaredOp
from oracle.declare.sizes import Sizes
from oracle.declare.subject import Subject
from oracle.envelope.reference import graph_of
from oracle.errors import DeclarationError, TooLarge, about, describe
from oracle.graph import Graph
from oracle.model.case import Case, Recipe
from oracle.model.dtypes import DTYPES, as_bits, is_float
from oracle.model.memory import is_unusual
from oracle.model.names import cotangent_key

from .aimed import aimed
from .masks import require_unused_unread, with_specified, with_unused_slots
from .values import HUGE, MINUS_INF, Aim, make_indices, make_offsets, make_values

LARGEST_ARRAY = 2**27
STEP_ELEMENTS = 1024  # that take as long to bound as one more step does
WARM_UP_SEEDS = range(2**32, 2**32 + 4)

_COTANGENT = Array("")
_AIMED = {"constants", *HUGE, *MINUS_INF}  # families that depend on the reference


def fill(op: DeclaredOp, subject: Subject, recipe: Recipe, largest: int = LARGEST_ARRAY) -> Case:
    """`largest` limits every array in the reference: small inputs may have a vast outer product."""
    require_room(op, recipe, largest)
    case = fill_inputs(op, recipe)
    graph = graph_of(op, subject.grad, case)
    if graph.largest > largest:
        raise _too_large(op, recipe, graph.largest)
    if graph.has_loops and len(graph.nodes) * STEP_ELEMENTS > largest:
        raise TooLarge(f"{op.name}: at {dict(recipe.dims)} the reference loops too long to bound")
    # A sum stays exact only if all that enters it is whole.
    family = "integers" if set(recipe.values.values()) == {"integers"} else "normal"
    case = with_cotangents(graph, case, recipe.seed, family)
    cotangents = dict(case.cotangents)
    if _AIMED.intersection(recipe.values.values()):
        refill = partial(fill_inputs, op, recipe)
        case = refill(aimed(op, subject, recipe, case, refill))
    for name, array in cotangents.items():
        if recipe.layouts.get(cotangent_key(name)) == "broadcast" and array.size:
            cotangents[name] = np.full_like(array, array.flat[0])
    case = replace(case, cotangents=cotangents, layouts=recipe.layouts, tuning=recipe.tuning)
    return adapt(op, subject, case)


def adapt(op: DeclaredOp, subject: Subject, case: Case) -> Case:
    """A case with the cotangents, masks and layouts that this subject needs, and no others."""
    graph = graph_of(op, subject.grad, case)
    case = with_specified(op, graph, with_cotangents(graph, case))
    require_unused_unread(op, case)
    return with_layouts(subject, graph, case, case.layouts)


def require_room(op: DeclaredOp, recipe: Recipe, largest: int = LARGEST_ARRAY) -> None:
    """Raise if an input would be too large, before any is built."""
    shapes = op.shapes({**recipe.dims, **recipe.scalars}).values()
    if (elements := max(map(math.prod, shapes), default=0)) > largest:
        raise _too_large(op, recipe, elements)
    if op.builder and (elements := op.builder.elements(recipe.dims)) > 4 * LARGEST_ARRAY:
        raise _too_large(op, recipe, elements)


def _too_large(op: DeclaredOp, recipe: Recipe, elements: int) -> TooLarge:
    return TooLarge(
        f"{op.name}: at {dict(recipe.dims)} the reference builds {elements} elements, too "
        "many to bound. Declare a dimension independent, or choose smaller sizes."
    )


def fill_inputs(op: DeclaredOp, recipe: Recipe, aim: Aim | None = None) -> Case:
    require_room(op, recipe)
    aim = aim or Aim()
    if op.builder:
        with about(op.name):
            return _filled_in(op, recipe, op.builder(_rng(recipe.seed, "build"), recipe.dims), aim)
    sizes = Sizes({**recipe.dims, **recipe.scalars})
    scalars = dict(recipe.scalars)
    arrays: dict[str, np.ndarray] = {}
    for name, spec in op.inputs.items():
        rng = _rng(recipe.seed, name)
        if isinstance(spec, Size):
            scalars[name] = spec.size(sizes)
        elif isinstance(spec, Array):
            dtype = DTYPES[recipe.dtypes[op.dtype_source(name)]]
            family = recipe.values.get(name, "normal")
            shape = spec.shape(sizes)
            arrays[name] = (
                make_indices(rng, spec, shape, dtype, family, spec.index_of(sizes))
                if spec.index_of
                else _values(name, spec.at(sizes), shape, dtype, recipe, aim)
            )
        elif isinstance(spec, Offsets):
            arrays[name] = make_offsets(rng, spec.shape(sizes)[0], spec.total(sizes))
        elif isinstance(spec, Derived):
            arrays[name] = _derive(f"{op.name}: {name}", spec, rng, sizes, {**scalars, **arrays})
    return with_unused_slots(op, Case(arrays, scalars, dict(recipe.dims)))


def with_cotangents(graph: Graph, case: Case, seed: int = 0, family: str = "normal") -> Case:
    """Random cotangents for the outputs that have none. All ones would hide a mishandled one."""
    cotangents = {}
    for name, (shape, dtype) in graph.cotangents.items():
        given = case.cotangents.get(name)
        if given is not None and (given.shape, given.dtype) != (shape, dtype):
            raise DeclarationError(f"the cotangent of {name} must be {dtype}{list(shape)}")
        rng = _rng(seed, cotangent_key(name))
        cotangents[name] = (
            make_values(rng, _COTANGENT, shape, dtype, family) if given is None else given
        )
    return replace(case, cotangents=cotangents)


def with_layouts(subject: Subject, graph: Graph, case: Case, wanted: Mapping[str, str]) -> Case:
    """Those of the wanted layouts that make a difference at this case's shapes."""
    shapes = {name: array.shape for name, array in case.arrays.items()}
    shapes |= {
        name: graph.outputs[output].shape for name, output in buffers(subject, graph).items()
    }
    shapes |= {cotangent_key(name): array.shape for name, array in case.cotangents.items()}
    layouts = {name: wanted.get(name, subject.layouts_of(name)[0]) for name in shapes}
    for name, array in case.cotangents.items():
        if layouts[cotangent_key(name)] == "broadcast" and len(np.unique(as_bits(array))) > 1:
            del layouts[cotangent_key(name)]
    return replace(case, layouts={n: x for n, x in layouts.items() if is_unusual(x, shapes[n])})


def buffers(subject: Subject, graph: Graph) -> dict[str, str]:
    """The output that each of a subject's `out` parameters receives."""
    outputs = [n for n in graph.outputs if not n.startswith("grad:") and n not in subject.writes]
    if not subject.out or set(subject.out) == set(outputs):
        return {name: name for name in subject.out}
    if len(subject.out) != len(outputs):
        raise DeclarationError(
            f"{subject.name}: out= must name one parameter for each of ({', '.join(outputs)})"
        )
    return dict(zip(subject.out, outputs, strict=True))


def recipe_like(op: DeclaredOp, case: Case, seed: int = 0) -> Recipe:
    """One for the same sizes, scalars and dtypes, with normal values."""
    dtypes = {name: case.arrays[name].dtype.name for name in op.dtype_choices}
    return Recipe(case.dims, {name: case.scalars[name] for name in op.choices}, dtypes, seed=seed)


def warm_up_values_for(op: DeclaredOp, case: Case) -> Mapping[str, np.ndarray]:
    """Other inputs of the same shapes. Run first, they expose a result that is cached.

    Where `build` gives none, they are the case's own with its floats moved along.
    """

    def outline(case: Case) -> list[Any]:
        # What `build` returns may vary in shape, and an integer beside it may count its elements.
        counts = {n: value for n, value in case.scalars.items() if not isinstance(value, float)}
        return [counts, {name: (a.shape, a.dtype) for name, a in case.arrays.items()}]

    decoys = (fill_inputs(op, recipe_like(op, case, seed)) for seed in WARM_UP_SEEDS)
    if fitting := next((decoy for decoy in decoys if outline(decoy) == outline(case)), None):
        return fitting.arrays
    return {name: np.roll(a, 1) if is_float(a.dtype) else a for name, a in case.arrays.items()}


def _values(
    name: str, spec: Array, shape: tuple[int, ...], dtype: np.dtype, recipe: Recipe, aim: Aim
) -> np.ndarray:
    family = recipe.values.get(name, "normal")
    values = make_values(_rng(recipe.seed, name), spec, shape, dtype, family, aim)
    if name in aim.minus_inf:
        values[aim.minus_inf[name]] = -np.inf
    return values


def _filled_in(op: DeclaredOp, recipe: Recipe, built: Mapping[str, Any], aim: Aim) -> Case:
    """What `build` returned, with an array for each of its `Values`."""
    arrays = {name: built[name] for name in op.arrays}
    for name, spec in op.filled.items():
        shape, used = built[name].shape, built[name].used
        dtype = DTYPES[recipe.dtypes[op.dtype_source(name)]]
        values = _values(name, spec, shape, dtype, recipe, aim)
        if used is not None and not is_float(dtype):
            raise DeclarationError(f"{name} has no NaN for its unused slots")
        arrays[name] = values if used is None else np.where(used, values, np.array(np.nan, dtype))
    scalars = {name: value for name, value in built.items() if name not in arrays}
    return Case(arrays, scalars, dict(recipe.dims))


def _derive(
    who: str, spec: Derived, rng: np.random.Generator, sizes: Sizes, earlier: dict[str, Any]
) -> np.ndarray:
    wanted = earlier if spec.needs is None else {name: earlier[name] for name in spec.needs}
    try:
        array = np.asarray(spec.build(rng, sizes, **wanted))
    except Exception as error:
        raise DeclarationError(f"{who} cannot be built at {sizes}: {describe(error)}") from None
    if array.shape != spec.shape(sizes) or array.dtype.name not in DTYPES:
        raise DeclarationError(
            f"{who} was built as {array.dtype}{list(array.shape)}, but is declared as "
            f"[{spec.shape}], which is {list(spec.shape(sizes))} at {sizes}"
        )
    return array


def _rng(seed: int, name: str) -> np.random.Generator:
    """A stream for each input, so that changing one input leaves the others as they were."""
    return np.random.default_rng([seed, zlib.crc32(name.encode())])
