"""Matching a subject's failures with the faults that its `xfail` names."""

from collections.abc import Sequence
from dataclasses import replace

from oracle.declare.known_faults import KnownFault
from oracle.declare.subject import Subject
from oracle.judge.failure import Failure
from oracle.judge.verdict import Result
from oracle.run.messages import Ready


def with_known_faults(
    result: Result, subject: Subject, device: Ready | None, is_whole: bool = False
) -> Result:
    """Each mark excuses one failure. After a whole gate, a mark that excuses none is a failure."""
    on_device = (own for name, own in subject.xfail.items() if device and device.is_on(name))
    marks = sorted((mark for own in on_device for mark in own), key=lambda mark: -mark.detail)
    if not marks:
        return result
    failures, unused = result.failures, []
    for mark in marks:
        fitting = [n for n, x in enumerate(failures) if not x.known and _fits(mark, x)]
        unused += [] if fitting else [mark]
        for index in fitting[:1] if mark.detail else fitting:
            failures[index] = replace(failures[index], known=mark.reason)
    failures = [x if x.known else replace(x, hints=[*x.hints, _mark_for(x)]) for x in failures]
    if is_whole and result.verdict in ("pass", "fail"):
        failures = [*(_mended(mark, failures) for mark in unused), *failures]
    marked = replace(result, xfail="; ".join(dict.fromkeys(mark.reason for mark in marks)))
    return marked.with_failures(failures)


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
    if "past_2_31" in failure.causes:
        fields = "cause='past_2_31'"
    else:
        places = [place for place in failure.places if ".py:" not in place] or failure.places
        fields = f"kind={failure.kind!r}"
        if places:
            fields += f", place={places if places[1:] else places[0]!r}"
    return f"its xfail does not name this fault; oracle.KnownFault('...', {fields}) would"


def _mended(mark: KnownFault, failures: Sequence[Failure]) -> Failure:
    finding = "no fault fits it" if failures else "every case passes"
    message = f"{finding}, so remove its xfail: {mark.reason}"
    return Failure("mended", message, None, {}, {}, {}, {}, [], None)
