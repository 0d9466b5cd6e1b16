"""Measuring a subject's error on a case, under each of its tunings."""

from dataclasses import dataclass, replace

from oracle.envelope.accuracy import error_sizes
from oracle.model.case import Case
from oracle.model.error_size import ErrorSize

from .attempt import Attempt
from .runner import Runner
from .tunings import Tunings


@dataclass(frozen=True)
class Measurement:
    errors: dict[str, ErrorSize]  # by output: the worst under any tuning that gave a result
    attempt: Attempt  # the first that failed, or else the last


def measure(runner: Runner, case: Case) -> Measurement:
    """The errors are measured whether or not they are allowed."""
    tunings, expected = Tunings(runner.check.subject.params, 1, 0), runner.expect(case)
    errors, attempts = dict[str, ErrorSize](), []
    for tuning in tunings.choose(case.tuning, every=True):
        attempts.append(runner.attempt(replace(case, tuning=tuning), False, expected=expected))
        tunings.record(attempts[-1])
        for name, own in error_sizes(attempts[-1].expected, attempts[-1].result).items():
            errors[name] = ErrorSize(*map(max, own, errors.get(name, own)))
    return Measurement(errors, next((x for x in attempts if x.failed), attempts[-1]))
