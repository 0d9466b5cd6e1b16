"""Making a case from a recipe: its input arrays, cotangents, masks and layouts."""

import math
import zlib
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from oracle.declare.inputs import Array, Derived, Offsets, Size
from oracle.declare.op import DeclaredOp, Function
from oracle.declare.sizes import Sizes
from oracle.declare.subject import Subject
from oracle.envelope.cost import LARGEST_ARRAY, can_judge, fits_whole, work_of
from oracle.envelope.depth import depth_of
from oracle.envelope.packing import formats_rounded_to
from oracle.envelope.reference import graph_of
from oracle.errors import DeclarationError, TooLarge, about, describe
from oracle.graph import Graph
from oracle.machine import side_by_side
from oracle.model.case import Case, FoldedRecipe, Recipe
from oracle.model.dtypes import DTYPES, as_bits, has_nan, is_float, is_sub_byte
from oracle.model.folding import FOLDED_FROM, Strip, steps_for, strip_length
from oracle.model.memory import is_unusual
from oracle.model.names import cotangent_key

from . import Domain
from .headroom import huge_exponent
from .logits import may_be_logits, minus_inf_places, stays_defined
from .masks import require_unused_unread, with_specified, with_unused_slots
from .resize import shortened
from .values import HUGE, MINUS_INF, ReferenceFacts, Shape, make_indices, make_offsets, make_values

_WARM_UP_SEEDS = range(2**32, 2**32 + 4)

# For a deep op or a loop of more work than this, huge values are sized at short dimensions.
_MOST_SEARCHED = 2**21
_COTANGENT = Array("")
_NEED_FACTS = {"constants", *HUGE, *MINUS_INF}  # families that depend on the reference


def fill(
    op: DeclaredOp,
    subject: Subject,
    recipe: Recipe,
    largest: int = LARGEST_ARRAY,
    rules: Collection[str] = (),
) -> Case:
    """Make a recipe's case. `largest` limits the reference's arrays, which may dwarf its inputs.

    Under the default rule a deep op may pass that limit. `rules` are the others that it has.
    """
    _require_room(op, recipe, largest)
    case = fill_inputs(op, recipe)
    graph = graph_of(op, subject.grad, case)
    if not can_judge(graph, rules, largest, case.folded):
        if graph.largest > largest:
            raise _too_large(op, recipe, graph.largest)
        raise TooLarge(f"{op.name}: at {dict(recipe.dims)} the reference loops too long to bound")
    # A sum stays exact only if all that enters it is whole.
    family = "integers" if set(recipe.values.values()) == {"integers"} else "normal"
    case = with_cotangents(graph, case, recipe.seed, family)
    cotangents = dict(case.cotangents)
    families = set(recipe.values.values())
    if families & _NEED_FACTS or ("ties" in families and formats_rounded_to(graph)):
        case = fill_inputs(op, recipe, _facts_for(op, subject, recipe, case))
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


def fill_inputs(op: DeclaredOp, recipe: Recipe, facts: ReferenceFacts | None = None) -> Case:
    """Make a recipe's inputs alone, without tracing the reference."""
    _require_room(op, recipe)
    facts = facts or ReferenceFacts()
    if op.builder:
        with about(op.name):
            return _built_case(op, recipe, op.builder, facts)
    sizes = Sizes({**recipe.dims, **recipe.scalars})
    scalars = dict(recipe.scalars)
    specs = {name: spec for name, spec in op.inputs.items() if isinstance(spec, Array)}
    shapes = {name: spec.shape(sizes) for name, spec in specs.items()}

    def values_of(name: str) -> np.ndarray:
        spec, dtype = specs[name], DTYPES[recipe.dtypes[op.dtype_source(name)]]
        if _is_folded(op, recipe, name, shape := shapes[name]):
            length = strip_length(shape, steps := steps_for(shape))
            strip = _values(name, spec.at(sizes), (length,), dtype, recipe, facts)
            return Strip(strip, shape, steps).folded()
        if not spec.index_of:
            return _values(name, spec.at(sizes), shapes[name], dtype, recipe, facts)
        rng, family = _rng(recipe.seed, name), recipe.values.get(name, "normal")
        return make_indices(rng, spec, shapes[name], dtype, family, spec.index_of(sizes))

    elements = sum(map(math.prod, shapes.values()))
    filled = dict(zip(specs, side_by_side(values_of, specs, elements), strict=True))
    arrays: dict[str, np.ndarray] = {}
    for name, spec in op.inputs.items():
        if isinstance(spec, Size):
            scalars[name] = spec.size(sizes)
        elif isinstance(spec, Array):
            arrays[name] = filled[name]
        elif isinstance(spec, Offsets):
            rng = _rng(recipe.seed, name)
            groups = spec.shape(sizes)[0] - spec.from_zero
            least = 0 if spec.empty else 1  # items in a group
            ends = make_offsets(rng, groups, spec.total(sizes) - least * groups)
            ends = ends + least * np.arange(1, groups + 1)
            arrays[name] = np.array([0] * spec.from_zero + [*ends], spec.dtype)
        elif isinstance(spec, Derived):
            rng = _rng(recipe.seed, name)
            arrays[name] = _derive(f"{op.name}: {name}", spec, rng, sizes, {**scalars, **arrays})
    return with_unused_slots(op, Case(arrays, scalars, dict(recipe.dims)))


def with_cotangents(graph: Graph, case: Case, seed: int = 0, family: str = "normal") -> Case:
    """Random cotangents for the outputs that have none. All ones would hide a mishandled one."""
    cotangents = {}
    for name, (shape, dtype) in graph.cotangents.items():
        given = case.cotangents.get(name)
        if given is not None and (given.shape, given.dtype) != (shape, dtype):
            raise DeclarationError(f"the cotangent of {name} must be {dtype}{list(shape)}")
        if given is None:
            given = make_values(_rng(seed, cotangent_key(name)), _COTANGENT, shape, dtype, family)
        cotangents[name] = given
    return replace(case, cotangents=cotangents)


def with_layouts(subject: Subject, graph: Graph, case: Case, wanted: Mapping[str, str]) -> Case:
    """The case with the `wanted` layouts, but for those that change nothing at its shapes."""
    shapes = {name: array.shape for name, array in case.arrays.items()}
    shapes |= {name: graph.outputs[out].shape for name, out in out_buffers(subject, graph).items()}
    shapes |= {cotangent_key(name): array.shape for name, array in case.cotangents.items()}
    layouts = {name: wanted.get(name, subject.layouts_of(name)[0]) for name in shapes}
    for name, array in case.cotangents.items():
        if layouts[cotangent_key(name)] == "broadcast" and len(np.unique(as_bits(array))) > 1:
            del layouts[cotangent_key(name)]
    return replace(case, layouts={n: x for n, x in layouts.items() if is_unusual(x, shapes[n])})


def out_buffers(subject: Subject, graph: Graph) -> dict[str, str]:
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
    """A recipe with the case's sizes, scalars and dtypes, and normal values."""
    dtypes = {name: case.arrays[name].dtype.name for name in op.dtype_choices}
    return Recipe(case.dims, {name: case.scalars[name] for name in op.choices}, dtypes, seed=seed)


def warm_up_values_for(op: DeclaredOp, case: Case) -> Mapping[str, np.ndarray]:
    """Other values of the same shapes, on which the kernel first runs, to expose stale state.

    If `build` gives no case of these shapes, they are the case's own, with its floats rolled.
    """

    def outline(case: Case) -> list[Any]:
        # What `build` returns may vary in shape, and an integer beside it may count its elements.
        counts = {n: value for n, value in case.scalars.items() if not isinstance(value, float)}
        return [counts, {name: (a.shape, a.dtype) for name, a in case.arrays.items()}]

    recipes = (FoldedRecipe(**vars(recipe_like(op, case, seed))) for seed in _WARM_UP_SEEDS)
    others = (fill_inputs(op, recipe) for recipe in recipes)
    if fitting := next((other for other in others if outline(other) == outline(case)), None):
        return fitting.arrays
    return {name: np.roll(a, 1) if is_float(a.dtype) else a for name, a in case.arrays.items()}


def _require_room(op: DeclaredOp, recipe: Recipe, largest: int = LARGEST_ARRAY) -> None:
    """Raise if an input would be too large, before any is built."""
    shapes = op.shapes({**recipe.dims, **recipe.scalars})
    whole = (x for name, x in shapes.items() if not _is_folded(op, recipe, name, x))
    if (elements := max(map(math.prod, whole), default=0)) > largest:
        raise _too_large(op, recipe, elements)
    if op.builder and (elements := op.builder.elements(recipe.dims)) > 4 * LARGEST_ARRAY:
        raise _too_large(op, recipe, elements)


def _is_folded(op: DeclaredOp, recipe: Recipe, name: str, shape: Shape) -> bool:
    if not isinstance(recipe, FoldedRecipe) or name not in op.filled:
        return False
    dtype, size = DTYPES[recipe.dtypes[op.dtype_source(name)]], math.prod(shape)
    is_shorter = size >= FOLDED_FROM and 2 * strip_length(shape, steps_for(shape)) <= size
    return is_shorter and is_float(dtype) and not is_sub_byte(dtype)


def _too_large(op: DeclaredOp, recipe: Recipe, elements: int) -> TooLarge:
    return TooLarge(
        f"{op.name}: at {dict(recipe.dims)} the reference builds {elements} elements, too "
        "many to bound. Declare a dimension independent, or choose smaller sizes."
    )


def _facts_for(op: DeclaredOp, subject: Subject, recipe: Recipe, plain: Case) -> ReferenceFacts:
    """Work out what the recipe's families must know. `plain` is its case as made without that."""
    graph = graph_of(op, subject.grad, plain)
    facts = ReferenceFacts(graph.constants, formats=formats_rounded_to(graph))
    if huge := [name for name, family in recipe.values.items() if family in HUGE]:
        is_costly = work_of(graph) > _MOST_SEARCHED and (graph.has_loops or depth_of(graph).deep)
        short = shortened(Domain(op, subject), recipe) if is_costly else recipe
        cotangents = plain.cotangents if short is recipe else None

        def case_at(exponent: int) -> Case:
            case = fill_inputs(op, short, replace(facts, exponent=exponent))
            if cotangents is None:
                return with_cotangents(graph_of(op, subject.grad, case), case, recipe.seed)
            return replace(case, cotangents=cotangents)

        # A sum grows no faster than the number of its terms.
        growth = math.prod(
            -(-size // short.dims[name]) for name, size in recipe.dims.items() if size
        )
        exponent = huge_exponent(op, subject, huge, case_at) - (growth - 1).bit_length()
        facts = replace(facts, exponent=max(exponent, 0))
    logits = {n: x for n, x in recipe.values.items() if x in MINUS_INF and may_be_logits(op, n)}
    if logits and fits_whole(graph, LARGEST_ARRAY // 16):
        graph, finite = graph_of(op, (), plain).unrolled, fill_inputs(op, recipe, facts)
        places = minus_inf_places(np.random.default_rng(recipe.seed), graph, finite, logits)
        masked = replace(facts, minus_inf=places)
        if places and stays_defined(graph, finite, lambda: fill_inputs(op, recipe, masked)):
            return masked
    return facts


def _values(
    name: str, spec: Array, shape: Shape, dtype: np.dtype, recipe: Recipe, facts: ReferenceFacts
) -> np.ndarray:
    family = recipe.values.get(name, "normal")
    values = make_values(_rng(recipe.seed, name), spec, shape, dtype, family, facts)
    if name in facts.minus_inf:
        values[facts.minus_inf[name]] = -np.inf
    return values


def _built_case(op: DeclaredOp, recipe: Recipe, build: Function, facts: ReferenceFacts) -> Case:
    """Call an op's `build`, and fill an array for each of the `Values` that it returns."""
    built = build(_rng(recipe.seed, "build"), recipe.dims)
    arrays = {name: built[name] for name in op.arrays}
    for name, spec in op.filled.items():
        shape, used = built[name].shape, built[name].used
        dtype = DTYPES[recipe.dtypes[op.dtype_source(name)]]
        values = _values(name, spec, shape, dtype, recipe, facts)
        if used is not None and not has_nan(dtype):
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
    """A random stream for each input, so that changing one input leaves the others as they were."""
    return np.random.default_rng([seed, zlib.crc32(name.encode())])
