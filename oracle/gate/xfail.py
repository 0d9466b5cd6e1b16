"""Matching a subject's failures with the faults that its `xfail` names."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from oracle.declare.subject import KnownFault, Subject
from oracle.model.problem import Kind
from oracle.model.result import Failure, Result
from oracle.worker.messages import Ready


def with_known_faults(
    result: Result, subject: Subject, device: Ready | None, is_whole: bool = False
) -> Result:
    """Mark the failures that `xfail` excuses. After a whole gate, an unused mark is a failure."""
    on_device = (own for name, own in subject.xfail.items() if device and device.is_on(name))
    marks = [mark for own in on_device for mark in own]
    if not marks:
        return result
    failures = result.failures
    named = _paired([mark for mark in marks if mark.names_one], failures)
    plain = [mark for mark in marks if not mark.names_one]
    excuses = {n: named.get(n) or plain[0] for n in range(len(failures)) if n in named or plain}
    used = [*named.values(), *(plain if len(excuses) > len(named) else ())]
    unused = [mark for mark in marks if all(mark is not own for own in used)]
    for index, mark in excuses.items():
        failures[index] = replace(failures[index], known=mark.reason)
    failures = [x if x.known else replace(x, hints=[*x.hints, _mark_for(x)]) for x in failures]
    if is_whole and result.verdict in ("pass", "fail"):
        failures = [*(_mended(mark, failures) for mark in unused), *failures]
    marked = replace(result, xfail="; ".join(dict.fromkeys(mark.reason for mark in marks)))
    return marked.with_failures(failures)


def _paired(marks: Sequence[KnownFault], failures: Sequence[Failure]) -> dict[int, KnownFault]:
    """Match as many marks to failures as can be, one to one. The keys index the failures."""
    from scipy.optimize import linear_sum_assignment  # slow to import, and seldom needed

    fits = np.reshape([[_fits(x, y) for y in failures] for x in marks], (len(marks), len(failures)))
    pairs = zip(*linear_sum_assignment(fits, maximize=True), strict=True)
    return {int(index): marks[own] for own, index in pairs if fits[own, index]}


def _fits(mark: KnownFault, failure: Failure) -> bool:
    files = [place.partition(".py:")[0] + ".py" for place in failure.places if ".py:" in place]
    outputs = {failure.output, *failure.also_wrong}
    return (
        mark.kind in (None, failure.kind)
        and mark.cause in (None, *failure.causes)
        and {*mark.places} <= {*failure.places, *files}
        and (outputs <= {*mark.places} or not outputs & {*mark.places})
    )


def _mark_for(failure: Failure) -> str:
    """A hint with the mark that would excuse this failure."""
    if "past_2_31" in failure.causes:
        fields = "cause='past_2_31'"
    else:
        places = [place for place in failure.places if ".py:" not in place] or failure.places
        fields = f"kind={failure.kind.value!r}"
        if places:
            fields += f", place={places if places[1:] else places[0]!r}"
    return f"its xfail does not name this fault; oracle.KnownFault('...', {fields}) would"


def _mended(mark: KnownFault, failures: Sequence[Failure]) -> Failure:
    finding = "no fault fits it" if failures else "every case passes"
    message = f"{finding}, so remove its xfail: {mark.reason}"
    return Failure(Kind.MENDED, message, None, {}, {}, {}, {}, [], None)
