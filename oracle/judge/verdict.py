"""What a check found. These are also the records of the JSON report."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

Verdict = Literal["pass", "fail", "inconclusive", "not_run"]


@dataclass(frozen=True)
class Failure:
    kind: str
    message: str
    output: str | None
    dims: dict[str, int]
    arrays: dict[str, str]  # such as "float32[1, 3]"
    scalars: dict[str, Any]
    layouts: dict[str, str]
    hints: list[str]
    shrink_seconds: float | None
    case_file: str | None = None
    command: str | None = None
    params: dict[str, Any] = field(default_factory=dict)
    configs: dict[str, str] = field(default_factory=dict)  # by autotuned kernel

    def lines(self) -> Iterator[str]:
        layouts = dict(self.layouts)
        inputs = [f"{n} {text} {layouts.pop(n, '')}".strip() for n, text in self.arrays.items()]
        inputs += [f"{name} {layout}" for name, layout in layouts.items()]  # buffers, cotangents
        if inputs:
            yield "   ".join(inputs + [f"{name}={value}" for name, value in self.scalars.items()])
        if self.params:
            yield "with params " + ", ".join(f"{n}={value}" for n, value in self.params.items())
        for kernel, config in self.configs.items():
            yield f"with {kernel}'s config {config}"
        kind = "" if self.kind == "value" else f"{self.kind.replace('_', ' ')}: "
        yield kind + self.message
        yield from self.hints
        if self.command:
            yield f"again: {self.command}"


def mended(xfail: str) -> Failure:
    message = f"every case passes, so remove its xfail: {xfail}"
    return Failure("mended", message, None, {}, {}, {}, {}, [], None)


@dataclass(frozen=True)
class Note:
    """A case that was left out, or judged by a sample, and why or how."""

    dims: dict[str, int]
    text: str
    cases: int = 1  # in a campaign, the smallest stands for all that are like it


@dataclass
class Result:
    op: str
    subject: str
    verdict: Verdict = "not_run"
    device: str = "none"
    cases: int = 0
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
    unchecked: list[str] = field(default_factory=list)  # claims, each with the reason
    rules: list[str] = field(default_factory=list)  # that the cases which passed were judged by
    overflowed: int = 0
    envelope_used: float | None = None  # the greatest share, in a campaign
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
