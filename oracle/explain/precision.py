"""Experiments that judge the same outputs again, against a reference that rounds otherwise."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import yaml

from oracle.declare.targets import Check
from oracle.envelope.graph import Node
from oracle.envelope.rules.casts import narrows, rounds
from oracle.judge.compare import first_miss
from oracle.judge.evidence import Evidence
from oracle.judge.expected import Expected
from oracle.trial import Attempt

from .lab import Hint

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


def other_casts(witnesses: Sequence[Attempt]) -> Iterator[Hint]:
    """The kernel leaves out one of the reference's roundings, or rounds toward zero there."""
    first = witnesses[0].expected
    places = list(dict.fromkeys(map(_place, filter(rounds, first.graph.nodes))))
    everywhere = [[p for p in places if p[0] == kind] for kind in dict.fromkeys(dict(places))]
    choices = [[place] for place in places] + [own for own in everywhere if len(own) > 1]
    rules = {tolerance.rule for tolerance in first.tolerances.values()}
    ways = ["skipped"] * (rules <= {"envelope", "sampled"})
    ways += ["truncated"] * (rules == {"envelope"})
    for how, chosen in product(ways, choices):
        if _all_pass(witnesses, partial(_recast, how=how, places=chosen)):
            where = f"{chosen[0][0]} at {', '.join(source for _, source in chosen)}"
            if how == "skipped":
                text = f"passes if the reference does not round to {where}"
                yield Hint(f"{text}: the kernel leaves that rounding out", "skips_a_cast")
            else:
                text = f"rounds toward zero: passes if the reference does so to {where}"
                yield Hint(text, "rounds_toward_zero")
            return


def coarser(check: Check, witnesses: Sequence[Attempt]) -> Iterator[Hint]:
    """Through a long chain a narrower type would excuse a lost term as well, so it gets none."""
    first = witnesses[0].expected
    is_plain = all(tolerance.rule == "envelope" for tolerance in first.tolerances.values())
    for meaning, entry, settings in _ENTRIES if is_plain else ():
        if (
            _applies(first, settings)
            and _all_pass(witnesses, partial(_loosened, settings=settings))
            and not _overflows(witnesses[0], settings)
        ):
            yield Hint(
                f"the error here is that of a kernel that {meaning}. Only if this one is meant to, "
                f"merge into tolerances.yaml:\n  version: 1\n  {_for(check, entry, meaning)}",
                "lower_precision",
            )
            return


def _for(check: Check, entry: str, meaning: str) -> str:
    """One line of YAML, which loosens nothing for the op's other subjects."""

    def key(name: str) -> str:
        return name if name.isidentifier() and yaml.safe_load(name) == name else json.dumps(name)

    own = f'{{{entry}, why: "It {meaning}."}}'
    if len(check.op.subjects) > 1 and not check.subject.trusted:
        own = f"{{subjects: {{{key(check.subject.name)}: {own}}}}}"
    return f"ops: {{{key(check.op.name)}: {own}}}"


def _all_pass(witnesses: Sequence[Attempt], change: Callable[[Expected], Expected]) -> bool:
    """A hint must account for every one, since a small case may fit by chance."""
    return not any(first_miss(change(x.expected), x.result) for x in witnesses)


def _place(node: Node) -> tuple[str, str]:
    return "a whole number" if node.primitive == "round" else node.dtype.name, node.source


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


def _recast(expected: Expected, how: str, places: list[tuple[str, str]]) -> Expected:
    nodes = (x for x in expected.graph.nodes if rounds(x) and _place(x) in places)
    return replace(
        expected, recast={x: how for x in nodes if how != "skipped" or (x.users and narrows(x))}
    )


def _loosened(expected: Expected, settings: dict) -> Expected:
    tolerances = {name: replace(t, **settings) for name, t in expected.tolerances.items()}
    return replace(expected, tolerances=tolerances)
