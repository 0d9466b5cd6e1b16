"""Judging the results that a worker sends for one case."""

from collections.abc import Mapping

from oracle.judge.compare import misses
from oracle.judge.expected import Expected
from oracle.run.messages import Outcome, Problem, Sample

from .cut import judged_part


def judge_results(
    expected: Expected, outcome: Outcome
) -> tuple[Expected, Mapping[str, Sample], list[Problem]]:
    """The last result that was judged, what was expected of it, and a problem for each miss."""
    judged, result = expected, dict[str, Sample]()
    for own in outcome.results:
        if not own.keys() >= expected.selections.keys():  # a guard has found fault with a choice
            return judged, result, []
        result = dict(judged_part(expected, own))
        followed = expected.following(result)
        judged = followed if isinstance(followed, Expected) else expected
        kind, start = "value", ""
        if outcome.race and own is outcome.results[-1]:
            kind, start = "race", f"{outcome.race}\n"
        if wrong := _problems(judged, result, kind, start):
            break
    else:
        wrong = []
    for rerun in outcome.reruns:
        changed = {**result, **judged_part(expected, rerun.result)}
        again = _problems(expected, changed, rerun.kind, f"{rerun.how}, ")
        seen = {problem.output for problem in wrong if problem.kind in ("value", "race")}
        seen |= {problem.output for problem in wrong if problem.kind == rerun.kind}
        wrong += [problem for problem in again if problem.output not in seen]
    return judged, result, wrong


def _problems(
    expected: Expected, result: Mapping[str, Sample], kind: str, start: str
) -> list[Problem]:
    found = misses(expected, result)
    return [Problem(kind, f"{start}{miss}", miss.output, where=miss.where) for miss in found]
