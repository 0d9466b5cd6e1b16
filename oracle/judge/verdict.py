"""What a check found. These are also the records of the JSON report."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from .failure import Failure

Verdict = Literal["pass", "fail", "inconclusive", "not_run"]


@dataclass(frozen=True)
class Note:
    """A case that was left out, or judged by a sample, and why or how."""

    dims: dict[str, int]
    text: str
    cases: int = 1  # in a campaign, the smallest stands for all that are like it


@dataclass
class Coverage:
    """The cases that passed: how many had each size, dtype and layout, and what each one used."""

    sizes: dict[str, dict[int, int]] = field(default_factory=dict)
    dtypes: dict[str, int] = field(default_factory=dict)
    layouts: dict[str, int] = field(default_factory=dict)
    used: list[int] = field(default_factory=lambda: [0] * 10)  # cases, by tenths of the envelope


@dataclass
class Result:
    op: str
    subject: str
    verdict: Verdict = "not_run"
    device: str = "none"
    cases: int = 0
    thinned: bool = False  # it was given fewer cases than the sweep has
    largest: dict[str, int] | None = None  # the dimensions of the largest case that passed
    reason: str | None = None
    failure: Failure | None = None
    more_failures: list[Failure] = field(default_factory=list)  # its other distinct faults
    xfail: str | None = None  # the faults that it is known to have on this device
    unmet: str | None = None  # how it falls short of --require
    domain: list[str] = field(default_factory=list)  # how the subject narrows its op's
    refused: dict[str, int] = field(default_factory=dict)  # cases, by layout
    refusals: list[str] = field(default_factory=list)  # their messages, one of each sort
    left_out: list[Note] = field(default_factory=list)
    sampled: list[Note] = field(default_factory=list)
    tried: dict[str, tuple[int, int]] = field(default_factory=dict)  # so many, of so many
    claims: list[str] = field(default_factory=list)  # that were checked, and held
    unchecked: list[str] = field(default_factory=list)  # claims, each with the reason
    rules: list[str] = field(default_factory=list)  # that the cases which passed were judged by
    overflowed: int = 0
    envelope_used: float | None = None  # the greatest share, in a campaign or with pictures
    coverage: Coverage | None = None
    spent: dict[str, float] = field(default_factory=dict)  # seconds, by what they went on
    seconds: float = 0.0

    @property
    def failures(self) -> list[Failure]:
        return [self.failure, *self.more_failures] if self.failure else []

    @property
    def label(self) -> str:
        """The verdict, but "xfail" where each of its faults is a known one."""
        is_known = self.failure and all(failure.known for failure in self.failures)
        return "xfail" if is_known else self.verdict

    def with_failures(self, failures: Sequence[Failure]) -> "Result":
        """A copy with these in place of its own. With none, the verdict stays as it is."""
        if not failures:
            return replace(self, failure=None, more_failures=[])
        first, *more = failures
        return replace(self, verdict="fail", reason=None, failure=first, more_failures=more)


@dataclass(frozen=True)
class Run:
    """What a report is made of."""

    results: Sequence[Result]
    seed: int
    complete: bool
    bare_ops: Sequence[str] = ()  # the names of those that have no subject


def exit_status(results: Sequence[Result]) -> int:
    labels = {result.label for result in results}
    if "fail" in labels:
        return 1
    is_open = "inconclusive" in labels or any(result.unmet for result in results)
    return 0 if labels & {"pass", "xfail"} and not is_open else 3
