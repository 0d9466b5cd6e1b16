"""Experiments that judge the same outputs again, against a reference that rounds otherwise."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from oracle.envelope.rules.casts import narrows
from oracle.judge.compare import first_miss
from oracle.judge.evidence import Evidence
from oracle.judge.expected import Expected
from oracle.trial import Attempt

# From the least loosening to the most: what the kernel does, its entry, and the same as settings.
_ENTRIES: list[tuple[str, str, dict[str, Any]]] = [
    ("rounds matmul operands to TF32", "matmul: {operands: tf32}", {"operands": "tf32"}),
    (
        "sums a matmul in 14 bits, as Hopper's FP8 units do",
        "matmul: {accumulate_bits: 14}",
        {"accumulate_bits": 14},
    ),
    ("holds intermediates in float16", "compute: float16", {"compute": "float16"}),
    ("holds intermediates in bfloat16", "compute: bfloat16", {"compute": "bfloat16"}),
    ("adds up its sums in float16", "accumulate: float16", {"accumulate": "float16"}),
    ("adds up its sums in bfloat16", "accumulate: bfloat16", {"accumulate": "bfloat16"}),
]


def precision_hints(op_name: str, attempts: Sequence[Attempt], always: bool) -> Iterator[str]:
    """A hint must account for every one of `attempts`, since a small case may fit by chance.

    A kernel that is merely coarser is so `always`, on ordinary values too. One that fails only on
    hard values has an unsteady formula, which no entry should excuse.
    """

    def passes(change: Callable[[Expected, Any], Expected], how: Any) -> bool:
        return not any(first_miss(change(a.expected, how), a.result) for a in attempts)

    first = attempts[0].expected
    if any(
        tolerance.rule not in ("envelope", "sampled") for tolerance in first.tolerances.values()
    ):
        return

    casts = [node for node in first.graph.nodes if narrows(node) and node.users]
    places = list(dict.fromkeys((node.dtype.name, node.source) for node in casts))
    everywhere = [
        [p for p in places if p[0] == dtype] for dtype in dict.fromkeys(p[0] for p in places)
    ]
    for chosen in [[place] for place in places] + [p for p in everywhere if len(p) > 1]:
        if passes(_without_casts, chosen):
            yield (
                f"passes if the reference does not round to {chosen[0][0]} at "
                f"{', '.join(source for _, source in chosen)}: the kernel leaves that rounding out"
            )
            return

    # Through a long chain, a narrower type would excuse a lost term as well.
    is_chain = any(tolerance.rule == "sampled" for tolerance in first.tolerances.values())
    for meaning, entry, settings in _ENTRIES if always and not is_chain else ():
        if (
            _applies(first, settings)
            and passes(_loosened, settings)
            and not _overflows(attempts[0], settings)
        ):
            yield (
                f"the error here is that of a kernel that {meaning}. Only if this one is meant to, "
                "put in tolerances.yaml:\n  version: 1\n"
                f'  ops: {{{op_name}: {{{entry}, why: "It {meaning}."}}}}'
            )
            return


def _applies(expected: Expected, settings: dict) -> bool:
    """A precision that the op never uses is an unlikely cause, even if its error is as large."""
    dtypes = {node.dtype.name for node in expected.graph.nodes}
    if "accumulate_bits" in settings:
        return any(name.startswith("float8") for name in dtypes)
    return not ("float16" in settings.values() and "bfloat16" in dtypes)


def _overflows(attempt: Attempt, settings: dict) -> bool:
    """Where the narrower type cannot hold the values, any result would pass."""
    strict, loose = Evidence(), Evidence()
    strict.add(attempt.expected, attempt.result)
    loose.add(_loosened(attempt.expected, settings), attempt.result)
    return loose.overflowed > strict.overflowed


def _without_casts(expected: Expected, places: list[tuple[str, str]]) -> Expected:
    casts = (node for node in expected.graph.nodes if narrows(node) and node.users)
    return replace(expected, skipped_casts={n for n in casts if (n.dtype.name, n.source) in places})


def _loosened(expected: Expected, settings: dict) -> Expected:
    tolerances = {name: replace(t, **settings) for name, t in expected.tolerances.items()}
    return replace(expected, tolerances=tolerances)
