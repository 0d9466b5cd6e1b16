"""What a check found. These are also the records of the JSON report."""

from collections.abc import Sequence
from dataclasses import dataclass, field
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
    more_failures: list[Failure] = field(default_factory=list)  # a campaign's other faults
    xfail: str | None = None  # the fault that it is known to have on this device
    unmet: str | None = None  # how it falls short of --require
    domain: list[str] = field(default_factory=list)  # how the subject narrows its op's
    refused: dict[str, int] = field(default_factory=dict)  # cases, by layout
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
        """The verdict, but "xfail" for a known fault."""
        is_known = self.xfail and self.failure and self.failure.kind != "mended"
        return "xfail" if is_known else self.verdict


def exit_status(results: Sequence[Result]) -> int:
    labels = {result.label for result in results}
    if "fail" in labels:
        return 1
    is_open = "inconclusive" in labels or any(result.unmet for result in results)
    return 0 if labels & {"pass", "xfail"} and not is_open else 3
