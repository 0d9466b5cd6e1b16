"""What a check found. These are also the records of the JSON report."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from .problem import Kind

WIDTH = 96  # of a line that lists a failure's inputs
Verdict = Literal["pass", "fail", "inconclusive", "not_run"]


@dataclass(frozen=True)
class FirstWrong:
    """Where a stepper goes wrong. Steps count from 1."""

    step: int
    steps: int  # in the whole run
    right_until: int  # the step before, unless no run could stop there or the search was cut short
    fields: list[str]  # the results that are wrong after that step
    later: list[str]  # the others that are wrong at the end

    def __str__(self) -> str:
        first = self.right_until + 1
        when = f"step {first}" if first == self.step else f"one of steps {first} to {self.step}"
        then = f"; then also {', '.join(self.later)}" if self.later else ""
        return f"first wrong after {when} of {self.steps}, in {', '.join(self.fields)}{then}"


@dataclass(frozen=True)
class WrongMap:
    """Where an output is wrong: a grid of cells, each with the percentage of wrong elements."""

    output: str
    shape: list[int]
    steps: list[int]  # the rows and columns that a cell spans
    percent: list[list[int]]
    dims: Mapping[str, int]


@dataclass(frozen=True)
class Survey:
    """The sizes at which a failure shows, over one or two dimensions."""

    sizes: dict[str, list[int]]
    fails: list[list[bool | None]]  # the first dimension runs along a row. None was not run.


@dataclass(frozen=True)
class Failure:
    """One fault of a subject, with the case that shows it, as reports give it."""

    kind: Kind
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
    values: dict[str, str] = field(default_factory=dict)  # of the 0-d arrays
    cuts: list[int] = field(default_factory=list)  # the steps after which a stepper was resumed
    first_wrong: FirstWrong | None = None
    causes: list[str] = field(default_factory=list)  # that experiments found, by name
    maps: list[WrongMap] = field(default_factory=list)
    survey: Survey | None = None
    case: int | None = None  # the number of the gate's case that first showed it
    also_wrong: list[str] = field(default_factory=list)  # the other wrong outputs of this case
    places: list[str] = field(default_factory=list)  # its outputs, inputs and source line
    known: str | None = None  # the reason in the subject's xfail that excuses it
    error_type: str | None = None  # of an exception, or the signal of a crash

    def lines(self) -> Iterator[str]:
        if self.known:
            yield f"known fault: {self.known}"
        yield from _wrapped(self._inputs())
        if self.params:
            yield "with params " + ", ".join(f"{n}={value}" for n, value in self.params.items())
        for kernel, config in self.configs.items():
            yield f"with {kernel}'s config {config}"
        kind = "" if self.kind == Kind.VALUE else f"{self.kind.replace('_', ' ')}: "
        yield kind + self.message
        if self.first_wrong:
            yield str(self.first_wrong)
        elif self.also_wrong:
            yield f"also wrong in this case: {', '.join(self.also_wrong)}"
        yield from self.hints
        if self.command:
            yield f"again: {self.command}"

    def _inputs(self) -> list[str]:
        layouts = dict(self.layouts)
        shown = {n: text for n, text in self.arrays.items() if n not in self.values}
        arrays = [f"{name} {text} {layouts.pop(name, '')}".strip() for name, text in shown.items()]
        arrays += [f"{name} {layout}" for name, layout in layouts.items()]  # buffers, cotangents
        return arrays + [f"{name}={x}" for name, x in (self.values | self.scalars).items()]


def _wrapped(items: Sequence[str]) -> list[str]:
    lines: list[str] = []
    for item in items:
        if lines and len(joined := f"{lines[-1]}   {item}") <= WIDTH:
            lines[-1] = joined
        else:
            lines.append(item)
    return lines


@dataclass(frozen=True)
class CaseNote:
    """A case that was left out, or judged by a sample, and why or how."""

    dims: dict[str, int]
    text: str
    cases: int = 1  # in a campaign, the smallest stands for all that are like it


@dataclass
class Coverage:
    """The cases that passed, counted by size, dtype, layout and share of the envelope used."""

    sizes: dict[str, dict[int, int]] = field(default_factory=dict)
    dtypes: dict[str, int] = field(default_factory=dict)
    layouts: dict[str, int] = field(default_factory=dict)
    used: list[int] = field(default_factory=lambda: [0] * 10)  # cases, by tenths of the envelope


@dataclass(frozen=True)
class Accuracy:
    """An output's error in one dtype, on a case of ordinary values with so many `elements`."""

    dtype: str
    elements: int
    steps: float  # of the dtype, at most
    rms_sigmas: float | None = None  # in σ of the noise model, if that can run
    most_sigmas: float | None = None
    widening: float = 1.0  # of that σ, if even these values were ill-conditioned


@dataclass(frozen=True)
class OutputReport:
    """How closely one output was judged, over the cases that passed."""

    name: str
    judged: float  # the share of its elements that were held to less than the size of the values
    judges: list[str]  # "envelope" or a tolerance's other rule, and "noise"
    allowances: list[str]
    errors: list[Accuracy]


@dataclass(frozen=True)
class Listing:
    """Some of a kernel's source, from line `first` on, with the numbers of lines that never ran."""

    file: str
    first: int
    lines: list[str]
    unrun: list[int]


@dataclass(frozen=True)
class OtherSizes:
    """How an answer fared away from its problem's own shapes. That is no part of its verdict."""

    cases: int  # that passed
    reach: dict[str, int]
    failure: Failure | None


@dataclass
class Result:
    """The verdict on one subject, and what was and was not checked."""

    op: str
    subject: str
    verdict: Verdict = "not_run"
    device: str = "none"
    cases: int = 0
    thinned: bool = False  # it was given fewer cases than the sweep has
    largest: dict[str, int] | None = None  # the dimensions of the largest case that passed
    reach: dict[str, int] = field(default_factory=dict)  # each one's largest size that passed
    unrun: list[Listing] = field(default_factory=list)
    reason: str | None = None
    failure: Failure | None = None
    more_failures: list[Failure] = field(default_factory=list)  # its other distinct faults
    xfail: str | None = None  # the faults that it is known to have on this device
    unmet: str | None = None  # how it falls short of --require
    domain: list[str] = field(default_factory=list)  # how the subject narrows its op's
    refused: dict[str, int] = field(default_factory=dict)  # cases, by layout
    refusals: list[str] = field(default_factory=list)  # their messages, one of each sort
    left_out: list[CaseNote] = field(default_factory=list)
    sampled: list[CaseNote] = field(default_factory=list)
    tried: dict[str, tuple[int, int]] = field(default_factory=dict)  # tunings: (tried, of how many)
    claims: list[str] = field(default_factory=list)  # that were checked, and held
    unchecked: list[str] = field(default_factory=list)  # claims, each with the reason
    rules: list[str] = field(default_factory=list)  # that the cases which passed were judged by
    outputs: list[OutputReport] = field(default_factory=list)
    overflowed: int = 0  # elements that proved nothing, since a right kernel may overflow there
    envelope_used: float | None = None  # the greatest share, in a campaign or with pictures
    coverage: Coverage | None = None
    other_sizes: OtherSizes | None = None  # of an answer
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
        """A copy with these failures in place of its own. With none, the verdict stays."""
        if not failures:
            return replace(self, failure=None, more_failures=[])
        first, *more = failures
        return replace(self, verdict="fail", reason=None, failure=first, more_failures=more)


@dataclass(frozen=True)
class Run:
    """The results of one command, from which each report is written."""

    results: Sequence[Result]
    seed: int
    complete: bool
    bare_ops: Sequence[str] = ()  # the names of the ops that have no subject


def exit_status(results: Sequence[Result]) -> int:
    labels = {result.label for result in results}
    if "fail" in labels:
        return 1
    is_open = "inconclusive" in labels or any(result.unmet for result in results)
    return 0 if labels & {"pass", "xfail"} and not is_open else 3
