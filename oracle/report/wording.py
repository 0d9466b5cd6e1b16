"""Putting results into plain lines, which the terminal, the report files and pytest share."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from oracle.errors import printable
from oracle.model.problem import Kind
from oracle.model.result import Accuracy, Listing, OtherSizes, OutputReport, Result

UNFINISHED = "the run did not finish"
NO_SUBJECT = "not checked, for want of a subject"
MOST_SPANS = 8  # of lines that no case ran

_TUNINGS = {"params": "sets of params", "configs": "autotune configs"}
_JUDGES = {"envelope": "the envelope", "noise": "the noise model", "allclose": "atol and rtol"}
_RULES = {
    "sampled": "rule: sampled is statistical: its bounds come from runs with random rounding",
    "signal": "rule: signal judges octave-band levels, and not single samples",
}


def report(result: Result) -> str:
    """The verdict's line, and the details under it."""
    return printable("\n  ".join([f"{result.label.upper()} {headline(result)}", *details(result)]))


def headline(result: Result) -> str:
    """What follows the verdict on its line."""
    parts, failure = [f"{result.op} / {result.subject}"], result.failure
    if result.device != "none":
        parts.append(result.device)
    if result.more_failures:
        parts.append(f"{len(result.failures)} faults in {plural(result.cases, 'case')}")
    elif failure and result.cases and failure.kind != Kind.MENDED:
        shrunk = "" if failure.shrink_seconds is None else f", shrunk in {failure.shrink_seconds} s"
        parts.append(f"case {failure.case or result.cases}{shrunk}")
    elif result.cases:
        parts.append(plural(result.cases, "case"))
    return "      ".join(parts)


def details(result: Result) -> list[str]:
    """The lines under the verdict: each failure and, unless it failed, what was covered."""
    texts = [result.unmet] if result.unmet else []
    for index, failure in enumerate(result.failures):
        if index:
            texts.append("\n")
        texts += failure.lines()
    if result.label != "fail":
        texts += _coverage(result)
    return [line for text in texts for line in text.splitlines()]


def gist(result: Result) -> str:
    """One line on why a subject did not simply pass, or nothing if it did."""
    failure = next((f"{x.kind}: {x.message}" for x in result.failures if not x.known), None)
    why = f"known fault: {result.xfail}" if result.label == "xfail" else failure or result.reason
    return "; ".join(text.partition("\n")[0] for text in (result.unmet, why) if text)


def totals(results: Sequence[Result], bare_ops: Sequence[str] = ()) -> str:
    """One line that counts each verdict, and names the `bare_ops`, which have no subject."""
    counts = Counter(result.label for result in results)
    counts["short of --require"] = sum(bool(result.unmet) for result in results)
    order = "pass", "fail", "xfail", "inconclusive", "not_run", "short of --require"
    text = ", ".join(f"{counts[n]} {n}" for n in order if counts[n]) or "no subject to run"
    return f"{text}; {NO_SUBJECT}: {', '.join(bare_ops)}" if bare_ops else text


def plural(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"


def _coverage(result: Result) -> Iterator[str]:
    if result.reason:
        yield result.reason
    if result.reach:
        yield _reach(result)
    if result.thinned:
        yield "only a spread of the sweep, which may miss what the whole would catch"
    yield from (_RULES[rule] for rule in result.rules if rule in _RULES)
    yield from _outputs(result.outputs)
    if result.envelope_used:
        yield f"used up to {result.envelope_used:.0%} of the envelope"
    if result.domain:
        yield f"only for: {'; '.join(result.domain)}"
    for what, (tried, total) in result.tried.items():
        yield f"tried {tried} of {total} {_TUNINGS[what]}"
    if result.unrun:
        yield f"no case ran {_unrun(result.unrun)}"
    yield from result.claims
    yield from (f"not checked: {claim}" for claim in result.unchecked)
    if result.refused:
        counts = ", ".join(f"{layout} ({count})" for layout, count in result.refused.items())
        yield f"refused layouts: {counts}"
        yield from (f"  with {message.splitlines()[0]}" for message in result.refusals)
    by_reason = defaultdict(list)
    for note in result.left_out:
        by_reason[note.text.splitlines()[0]].append(note)
    for reason, notes in by_reason.items():
        count = sum(note.cases for note in notes)
        least = _sizes(min((note.dims for note in notes), key=lambda x: math.prod(x.values())))
        which = least if count == 1 else f"the smallest: {least}"
        yield f"left out {plural(count, 'case')} ({which}): {reason}"
    for note in result.sampled:
        yield f"sampled {_sizes(note.dims)}: {note.text}"
    if result.overflowed:
        yield (
            f"{result.overflowed} elements proved nothing: on the hardest values a right kernel "
            "may overflow there, or divide by a sum that may be 0"
        )
    if result.other_sizes:
        yield from _other_sizes(result.other_sizes)


def _other_sizes(others: OtherSizes) -> Iterator[str]:
    if others.failure:
        yield "at other sizes, which are no part of the verdict, it fails:"
        yield from (f"  {line}" for text in others.failure.lines() for line in text.splitlines())
    elif others.cases:
        each = ", ".join(f"{name} to {size}" for name, size in others.reach.items())
        yield f"at other sizes it holds, in {plural(others.cases, 'case')}: {each}"
    else:
        yield "at other sizes no case ran"


def _reach(result: Result) -> str:
    """How far each dimension went. That is not how far they went together."""
    each = ", ".join(f"{name} to {size}" for name, size in result.reach.items())
    if not result.largest or result.largest == result.reach:
        return f"sizes: {each}"
    return f"sizes, one at a time: {each}; the largest case: {_sizes(result.largest)}"


def _unrun(listings: Sequence[Listing]) -> str:
    """Such as "kernels.py:12-14, 20"."""
    spans: list[tuple[str, list[int]]] = []
    for file, number in ((own.file, number) for own in listings for number in own.unrun):
        if spans and (spans[-1][0], spans[-1][1][-1]) == (file, number - 1):
            spans[-1][1].append(number)
        else:
            spans.append((file, [number]))
    by_file = defaultdict(list)
    for file, (first, *rest) in spans[:MOST_SPANS]:
        by_file[file].append(f"{first}-{rest[-1]}" if rest else str(first))
    text = "; ".join(f"{file}:{', '.join(own)}" for file, own in by_file.items())
    more = sum(len(numbers) for _, numbers in spans[MOST_SPANS:])
    return f"{text}, or {plural(more, 'more line')} that --html shows" if more else text


def _outputs(outputs: Sequence[OutputReport]) -> Iterator[str]:
    """A line for each output, and then one for each set of allowances that some of them had."""
    by_allowances = defaultdict(list)
    for output in outputs:
        judges = " and ".join(_JUDGES.get(judge, f"rule: {judge}") for judge in output.judges)
        errors = "".join(f"; {_error(own)}" for own in output.errors)
        yield f"{output.name}: {100 * output.judged:.4g}% judged, by {judges}{errors}"
        by_allowances[", ".join(output.allowances)].append(output.name)
    for allowances, names in by_allowances.items():
        if allowances:
            yield f"allowances for {', '.join(names)}: {allowances}"


def _error(error: Accuracy) -> str:
    text = f"{error.dtype} within {error.steps:g} steps"
    if error.most_sigmas is None:
        return text
    widened = f", with σ widened {error.widening:g} times" if error.widening > 1 else ""
    return f"{text} and {error.most_sigmas:g}σ ({error.rms_sigmas:g}σ rms{widened})"


def _sizes(dims: Mapping[str, int]) -> str:
    return " ".join(f"{name}={size}" for name, size in dims.items())
