"""Experiments that judge the same outputs again, against a reference that rounds otherwise."""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import yaml

from oracle.declare.inputs import Array
from oracle.declare.targets import Check
from oracle.envelope.compare import first_miss
from oracle.envelope.evidence import Evidence
from oracle.envelope.expected import Expected, leading_dtype
from oracle.envelope.judges import MOST_UNROLLED
from oracle.envelope.rules.casts import narrows, rounds
from oracle.gate.attempt import Attempt
from oracle.graph import Graph, Node
from oracle.model.case import Case
from oracle.model.dtypes import DTYPES, float_format, is_float, is_fp8

from .errors import judged_outputs
from .experiments import Experiments, Hint

MOST_ROUNDINGS = 8  # that an error may amount to, and still be put down to rounding
MOST_BIAS = 0.25
RUNS = 5  # on inputs that are moved a little
FEW_ELEMENTS = 128  # an output with fewer gets three times the runs
MOST_MOVED = 0.25  # of each value. It takes several 16-bit steps to change how a long sum rounds.


@dataclass(frozen=True)
class ErrorProfile:
    """What the wrong elements of an output are off by.

    size: its root mean square, relative to their true values, or to the usual one if that is more.
    steadiness: when the inputs move a little, how much of it stays, over how much changes.
        Rounding to nearest gives less than 1, and a term that is missing or extra gives several.
    bias: how far each element keeps to one side of its true value as the inputs move. Rounding
        to nearest gives about 0, and a factor that is off gives 1, however little it is off.
    """

    size: float
    steadiness: float
    bias: float


class _Coarsening(NamedTuple):
    """A way in which a kernel may round more than the default allows."""

    meaning: str
    entry: str
    settings: dict[str, Any]  # the entry, as fields of a Tolerance
    unit: float  # the error of one rounding
    half: str | None = None  # the 16-bit type that it rounds to. Without one it truncates.
    is_for_sums: bool = False

    def accounts_for(self, error: ErrorProfile, graph: Graph) -> bool:
        """Whether an error is of this size and kind. Truncation's is steadier than rounding's."""
        terms = max(node.summed for node in graph.every_node) if self.is_for_sums else 1
        is_small = error.size <= MOST_ROUNDINGS * self.unit * math.sqrt(terms)
        if self.half:
            return is_small and error.steadiness <= 1 and error.bias <= MOST_BIAS
        return is_small and error.steadiness <= 4


def _in_half(key: str, meaning: str, half: str) -> _Coarsening:
    unit = float_format(DTYPES[half]).unit
    entry = f"{key}: {half}"
    return _Coarsening(f"{meaning} in {half}", entry, {key: half}, unit, half, key == "accumulate")


# From the least loosening to the most.
_COARSENINGS = [
    _Coarsening(
        "rounds matmul operands to TF32", "matmul: {operands: tf32}", {"operands": "tf32"}, 2.0**-10
    ),
    _Coarsening(
        "sums a matmul in 14 bits, as Hopper's FP8 units do",
        "matmul: {accumulate_bits: 14}",
        {"accumulate_bits": 14},
        2.0**-13,
        is_for_sums=True,
    ),
    *(_in_half("compute", "holds intermediates", half) for half in ("float16", "bfloat16")),
    *(_in_half("accumulate", "adds up its sums", half) for half in ("float16", "bfloat16")),
]


def other_casts(attempts: Sequence[Attempt]) -> Iterator[Hint]:
    """Give a hint if all pass once one of the reference's roundings is left out, or truncates."""
    first = attempts[0].expected
    places = list(dict.fromkeys(map(_place, filter(rounds, _castable(first)))))
    everywhere = [[p for p in places if p[0] == kind] for kind in dict.fromkeys(dict(places))]
    choices = [[place] for place in places] + [own for own in everywhere if len(own) > 1]
    rules = {tolerance.rule for tolerance in first.tolerances.values()}
    needs = {"skipped": {"envelope", "sampled"}, "truncated": {"envelope"}}
    ways = [how for how, fitting in needs.items() if rules <= fitting]
    by_dtypes = defaultdict(list)  # a compiler may leave out other roundings under other dtypes
    for attempt in attempts:
        by_dtypes[tuple(x.dtype for x in attempt.case.arrays.values())].append(attempt)
    for how in ways:
        recasts = [(own, partial(_recast, how=how, places=own)) for own in choices]
        fits = (
            next((own for own, recast in recasts if _all_pass(alike, recast)), [])
            for alike in by_dtypes.values()
        )
        if (chosen := next(fits)) and all(fits):
            where = f"{chosen[0][0]} at {', '.join(source for _, source in chosen)}"
            if how == "skipped":
                text = f"passes if the reference does not round to {where}"
                yield Hint(f"{text}: the kernel leaves that rounding out", "skips_a_cast")
            else:
                text = f"rounds toward zero: passes if the reference does so to {where}"
                yield Hint(text, "rounds_toward_zero")
            return


def suggest_tolerance(
    check: Check, attempts: Sequence[Attempt], error: ErrorProfile
) -> Iterator[Hint]:
    """Suggest the tolerance entry that accounts for the error, if there is one.

    Passing under it is not enough, since it would excuse small faults in the logic too. The error
    must be of that rounding's size and kind, and a 16-bit type must be the case's own.
    """
    first = attempts[0].expected
    if any(tolerance.rule != "envelope" for tolerance in first.tolerances.values()):
        return
    for way in _COARSENINGS:
        if (
            _applies(first, way.settings)
            and way.accounts_for(error, first.graph)
            and _all_pass(attempts, partial(_loosened, settings=way.settings))
            and not _overflows(attempts[0], way.settings)
        ):
            text = f"the error here is that of a kernel that {way.meaning}"
            if way.half in (None, str(first.graph.half)):
                entry = _entry_for(check, way, leading_dtype(first.arrays))
                text += f". Only if this one is meant to, merge into tolerances.yaml:\n{entry}"
            else:
                text += ", though no input or output of this case has that type"
            yield Hint(text, "lower_precision")
            return


def _entry_for(check: Check, way: _Coarsening, dtype: str) -> str:
    """YAML that loosens nothing for the op's other subjects, nor for its other dtypes."""

    def key(name: str) -> str:
        return name if name.isidentifier() and yaml.safe_load(name) == name else json.dumps(name)

    own = f'{{{way.entry}, why: "It {way.meaning}."}}'
    if way.half and any(len(dtypes) > 1 for dtypes in check.op.dtype_choices.values()):
        own = f"{{dtypes: {{{dtype}: {own}}}}}"
    if check.is_one_of_several:
        own = f"{{subjects: {{{key(check.subject.name)}: {own}}}}}"
    return f"  version: 1\n  ops: {{{key(check.op.name)}: {own}}}"


def _all_pass(attempts: Sequence[Attempt], change: Callable[[Expected], Expected]) -> bool:
    """Whether every attempt passes after the change. One small case may do so by chance."""
    return not any(first_miss(change(x.expected), x.result) for x in attempts)


def _place(node: Node) -> tuple[str, str]:
    return "a whole number" if node.primitive == "round" else node.dtype.name, node.source


def _applies(expected: Expected, settings: dict) -> bool:
    """Whether the op uses such a precision. If not, it is an unlikely cause of the error."""
    dtypes = {node.dtype for node in expected.graph.every_node}
    if "operands" in settings:  # a 16-bit input goes to a matrix unit as it is
        return any(x.dtype == np.float32 for x in expected.arrays.values())
    if "accumulate_bits" in settings:
        return any(map(is_fp8, dtypes))
    return not ("float16" in settings.values() and DTYPES["bfloat16"] in dtypes)


def _overflows(attempt: Attempt, settings: dict) -> bool:
    """Whether the narrower type cannot hold the values, so that any result would pass."""
    strict, loose = Evidence(), Evidence()
    strict.add(attempt.expected, attempt.result)
    loose.add(_loosened(attempt.expected, settings), attempt.result)
    return loose.overflowed > strict.overflowed


def _castable(expected: Expected) -> list[Node]:
    """The nodes that the judges run: the noise model's, and the envelope's of each loop's turns."""
    graph = expected.bounded
    return [*graph.every_node, *(graph.unrolled.nodes if graph.steps <= MOST_UNROLLED else ())]


def _recast(expected: Expected, how: str, places: list[tuple[str, str]]) -> Expected:
    nodes = (x for x in _castable(expected) if rounds(x) and _place(x) in places)
    return replace(
        expected, recast={x: how for x in nodes if how != "skipped" or (x.users and narrows(x))}
    )


def _loosened(expected: Expected, settings: dict) -> Expected:
    tolerances = {name: replace(t, **settings) for name, t in expected.tolerances.items()}
    return replace(expected, tolerances=tolerances)


def measure_error(experiments: Experiments, attempt: Attempt, name: str) -> ErrorProfile | None:
    """Profile an output's error by running the case on slightly moved inputs, if it can be."""
    if not (outputs := judged_outputs([attempt], name)) or not outputs[0].wrong.any():
        return None
    first, errors = outputs[0], []
    rng = np.random.default_rng(0)
    for _ in range(RUNS if first.got.size >= FEW_ELEMENTS else 3 * RUNS):
        other = experiments.runner.attempt(_moved(experiments, attempt.case, rng), warm_up=False)
        moved = judged_outputs([other], name) if name in other.result else []
        if not moved or moved[0].got.shape != first.got.shape:
            return None
        errors.append(moved[0].got - moved[0].true)
    scale = np.maximum(np.abs(first.true), _rms(first.true[np.isfinite(first.true)]))[first.wrong]
    relative = np.array(errors)[:, first.wrong] / scale
    return ErrorProfile(
        size=_rms((first.got - first.true)[first.wrong] / scale),
        steadiness=_rms(relative.mean(0)) / _rms(relative.std(0, ddof=1)),
        bias=_bias(np.nan_to_num(np.sign(errors))),
    )


def _bias(signs: np.ndarray) -> float:
    """Among pairs of runs in which one element errs: the share that agree, less the rest."""
    counts = np.abs(signs).sum(0)
    agreeing, pairs = (signs.sum(0) ** 2 - counts).sum(), (counts * (counts - 1)).sum()
    return float(agreeing / pairs) if pairs else 1.0


def _moved(experiments: Experiments, case: Case, rng: np.random.Generator) -> Case:
    """The case with each float moved a little toward zero, within its declared range."""

    def moved(x: np.ndarray, spec: object = None) -> np.ndarray:
        if not is_float(x.dtype):
            return x
        values = x.astype(float) * (1 - MOST_MOVED * rng.random(x.shape))
        if isinstance(spec, Array) and spec.range:
            low, high = spec.at({**case.dims, **case.scalars}).range
            values = np.where((low <= values) & (values <= high), values, x.astype(float))
        return np.asarray(values).astype(x.dtype)

    specs = experiments.runner.check.op.arrays
    return replace(
        case,
        arrays={name: moved(x, specs.get(name)) for name, x in case.arrays.items()},
        cotangents={name: moved(x) for name, x in case.cotangents.items()},
    )


def _rms(values: np.ndarray) -> np.float64:
    return np.sqrt(np.square(values).sum() / max(values.size, 1))
