"""A result in plain lines."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from oracle.judge.verdict import Note, Result

_TUNINGS = {"params": "sets of params", "configs": "autotune configs"}


def headline(result: Result) -> str:
    """What follows the verdict on its line."""
    parts = [f"{result.op} / {result.subject}"] + [result.device] * (result.device != "none")
    if failure := result.failure:
        shrunk = "" if failure.shrink_seconds is None else f", shrunk in {failure.shrink_seconds} s"
        parts.append(f"case {result.cases}{shrunk}")
    elif result.cases:
        parts.append(
            _cases(result.cases) + (f", up to {_sizes(result.largest)}" if result.largest else "")
        )
    return "      ".join(parts)


def details(result: Result) -> list[str]:
    lines = result.failure.lines() if result.failure else _coverage(result)
    return [line for text in lines for line in text.splitlines()]


def _coverage(result: Result) -> Iterator[str]:
    if result.reason:
        yield result.reason
    if result.domain:
        yield f"only for: {'; '.join(result.domain)}"
    for what, (tried, total) in result.tried.items():
        yield f"tried {tried} of {total} {_TUNINGS[what]}"
    yield from (f"not checked: {claim}" for claim in result.unchecked)
    if result.refused:
        counts = ", ".join(f"{layout} ({count})" for layout, count in result.refused.items())
        yield f"refused layouts: {counts}"
    by_reason = defaultdict(list)
    for note in result.left_out:
        by_reason[note.text.splitlines()[0]].append(note)
    for reason, notes in by_reason.items():
        yield f"left out {_cases(len(notes))} ({_least_sizes(notes)}): {reason}"
    for note in result.sampled:
        yield f"sampled {_sizes(note.dims)}: {note.text}"
    if result.overflowed:
        yield f"{result.overflowed} elements proved nothing: the envelope is unbounded there"


def _least_sizes(notes: Sequence[Note]) -> str:
    """Each case goes by its longest dimension."""
    least: dict[str, int] = {}
    for dims in (note.dims for note in notes if note.dims):
        name = max(dims, key=dims.__getitem__)
        least[name] = min(least.get(name, dims[name]), dims[name])
    if len(notes) == 1:
        return _sizes(notes[0].dims)
    return ", ".join(f"{name} from {size}" for name, size in least.items())


def _sizes(dims: Mapping[str, int]) -> str:
    return " ".join(f"{name}={size}" for name, size in dims.items())


def _cases(count: int) -> str:
    return f"{count} case{'s' * (count != 1)}"
