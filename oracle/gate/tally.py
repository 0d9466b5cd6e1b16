"""What a subject's cases add up to."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from oracle.declare.targets import Check
from oracle.envelope.accuracy import accuracy
from oracle.envelope.compare import envelope_used
from oracle.envelope.cost import work_of
from oracle.envelope.evidence import Evidence
from oracle.model.case import Case
from oracle.model.dtypes import is_float
from oracle.model.problem import Kind
from oracle.model.result import Accuracy, CaseNote, Coverage, OutputReport, Result
from oracle.worker.client import Worker
from oracle.worker.messages import Ready

from .attempt import Attempt
from .runner import Runner
from .settings import Demand, unmet
from .unrun import unrun

EMPTY_DOMAIN = "no case is in its domain"
GROWTH = 8  # by which an output must be larger, for its error to be measured again
MOST_MEASURED = 2**19  # work, up to which the noise model is run only to measure an error
_STALLED = (
    "one case hung or was killed, and passed when it was run again: the machine was busy or "
    "short of memory, or the kernel deadlocks by chance or leaks. Check it again, on an idle "
    "machine if you can."
)
_DRY = "a dry run, with no data, found no offset that wraps in the first and last programs"

T = TypeVar("T")


@dataclass
class Tally:
    """A result that is being counted up, with what is needed to reach its verdict."""

    result: Result
    evidence: Evidence = field(default_factory=Evidence)
    errors: dict[tuple[str, str], Accuracy] = field(default_factory=dict)  # by output and dtype
    out_of_memory: int = 0  # cases, with those past another limit of the device
    lines: set[tuple[str, int, bool]] = field(default_factory=set)  # and whether a case ran each
    unreached: dict[str, tuple[int, str]] = field(default_factory=dict)  # sizes, and why
    stall: CaseNote | None = None  # a case that hung or was killed once, and then passed
    unchecked: list[str] = field(default_factory=list)
    framework: Ready | None = None  # where the subject's framework started, if it did

    @classmethod
    def of(cls, check: Check, with_coverage: bool = False) -> "Tally":
        result = Result(check.op.name, check.subject.name, domain=list(check.subject.narrowing))
        return cls(replace(result, coverage=Coverage() if with_coverage else None))

    @contextmanager
    def timed(self, worker: Worker, what: str | None = None) -> Iterator[None]:
        """Count a block's time as `what`, or else split it between the kernel and the oracle."""
        start, waited = time.monotonic(), worker.waited
        yield
        whole, waited = time.monotonic() - start, worker.waited - waited
        self.spend(
            {what: whole} if what else {"kernel": waited, "inputs and envelopes": whole - waited}
        )

    def timing(self, worker: Worker, items: Iterator[T]) -> Iterator[T]:
        """Yield the items, and count the time that it takes to get each one as `timed` does."""
        while True:
            with self.timed(worker):
                item = next(items, None)
            if item is None:
                return
            yield item

    def spend(self, seconds: Mapping[str, float]) -> None:
        self.result.spent = {n: round(x, 4) for n, x in _added(self.result.spent, seconds).items()}

    def add(self, attempt: Attempt, is_plain: bool = False) -> None:
        """Count a case. If its values are ordinary, and it passed, its errors may be measured."""
        result, problem, case = self.result, attempt.problem, attempt.case
        if attempt.stall:
            self.stall = CaseNote(case.full_dims, attempt.stall.message)
        if problem is None and case.dry:
            result.cases += 1
            earlier = [note.dims for note in result.sampled if note.text == _DRY]
            result.sampled = [note for note in result.sampled if note.text != _DRY]
            result.sampled.append(CaseNote(_larger(case.full_dims, *earlier) or {}, _DRY))
        elif problem is None:
            result.cases += 1
            result.reach = _furthest(result.reach, case.full_dims)
            self.lines.update(attempt.lines)
            result.largest = _larger(result.largest, case.full_dims)
            self.evidence.add(attempt.expected, attempt.result)
            if is_plain:
                self._measure(attempt)
            if case.repeat:
                result.sampled = _counted(result.sampled, case.full_dims, _sampling(attempt))
            if result.coverage:
                used = round(envelope_used(attempt.expected, attempt.result), 4)
                result.envelope_used = max(used, result.envelope_used or 0)
                result.coverage = _merged(result.coverage, _covered(case, used))
        elif attempt.failed:
            result.cases += 1
        elif problem.kind == Kind.REFUSED:
            for layout in dict.fromkeys(case.layouts.values()):
                result.refused[layout] = result.refused.get(layout, 0) + 1
            result.refusals = _one_of_each([*result.refusals, problem.message])
        else:
            self.leave_out(case.full_dims, problem.message)
            self.out_of_memory += problem.kind in (Kind.OUT_OF_MEMORY, Kind.DRIVER_LIMIT)

    def _measure(self, attempt: Attempt) -> None:
        """Measure each float output that is much larger than any so far, if that costs little."""
        expected = attempt.expected
        is_cheap = work_of(expected.bounded) <= MOST_MEASURED
        for name, sample in attempt.result.items():
            got = sample.period
            if not (is_float(got.dtype) and got.size and name in expected.bounded.outputs):
                continue
            known = self.errors.get(key := (name, got.dtype.name))
            is_larger = not known or expected.judged_mask(name).sum() > GROWTH * known.elements
            if is_larger and (is_cheap or not known or name in expected.noise):
                self.errors[key] = accuracy(expected, name, got)

    def leave_out(self, dims: Mapping[str, int], why: str) -> None:
        self.result.left_out.append(CaseNote(dict(dims), why))

    def absorb(self, other: "Tally") -> None:
        """Add more cases of the same subject. Notes that read alike become one, the smallest."""
        ours, theirs = self.result, other.result
        ours.cases += theirs.cases
        ours.seconds = round(ours.seconds + theirs.seconds, 2)
        ours.device = max(ours.device, theirs.device, key=lambda name: (name != "none", len(name)))
        ours.reason = ours.reason or theirs.reason
        ours.largest = _larger(ours.largest, theirs.largest)
        ours.reach = _furthest(ours.reach, theirs.reach)
        self.lines |= other.lines
        shares = [
            share for share in (ours.envelope_used, theirs.envelope_used) if share is not None
        ]
        ours.envelope_used = max(shares, default=None)
        ours.refused = _added(ours.refused, theirs.refused)
        ours.refusals = _one_of_each([*ours.refusals, *theirs.refusals])
        ours.left_out = _gathered([*ours.left_out, *theirs.left_out])
        ours.sampled = _gathered([*ours.sampled, *theirs.sampled])
        ours.tried |= {n: max(x, ours.tried.get(n, x)) for n, x in theirs.tried.items()}
        ours.unchecked = theirs.unchecked
        ours.spent = _added(ours.spent, theirs.spent)
        if theirs.coverage:
            ours.coverage = _merged(ours.coverage or Coverage(), theirs.coverage)
        ours.claims = theirs.claims or ours.claims
        self.evidence.absorb(other.evidence)
        for key, theirs_own in other.errors.items():
            self.errors[key] = max(
                self.errors.get(key, theirs_own), theirs_own, key=lambda x: x.elements
            )
        self.out_of_memory += other.out_of_memory
        self.stall = self.stall or other.stall
        self.framework = self.framework or other.framework

    def concluded(self, demands: Sequence[Demand]) -> Result:
        """The result with its verdict. One that has a `reason` already could not be judged here."""
        result = replace(self.result, overflowed=self.evidence.overflowed, unrun=unrun(self.lines))
        result.outputs = [*map(self._report, self.evidence.outputs)]
        result.rules = sorted(
            {x.replace("noise", "envelope") for own in result.outputs for x in own.judges}
        )
        if result.failure:
            result.verdict, result.reason = "fail", None
        elif result.reason:
            result.verdict = "not_run"
        elif not result.cases and result.refused:
            result.reason = "it refused every case"
        elif not result.cases:
            result.reason = "no case could run" if result.left_out else EMPTY_DOMAIN
        elif self.out_of_memory >= result.cases or (result.left_out and not self.evidence.elements):
            result.verdict, result.reason = "inconclusive", "too few of its cases could run"
        elif self.stall:
            sizes = " ".join(f"{name}={size}" for name, size in self.stall.dims.items())
            result.verdict = "inconclusive"
            result.reason = f"{_STALLED}\nat {sizes}: {self.stall.text}"
        elif self.unreached:
            result.verdict, result.reason = "inconclusive", self._shortfall()
        elif self.evidence.unproven:
            result.verdict, result.reason = "inconclusive", self.evidence.reason
        else:
            result.verdict = "pass"
        result.unmet = unmet(demands, result, self.framework)
        return result

    def _shortfall(self) -> str:
        reach, lines = self.result.reach, []
        for name, (size, why) in self.unreached.items():
            lines.append(f"{name} may be {size}, but no case past {reach[name]} ran: {why}")
        dims = ", ".join(f'"{name}": oracle.Dim(max={reach[name]})' for name in self.unreached)
        advice = f"to claim only what ran, declare dims={{{dims}}} in subject(...)"
        return "\n".join([*lines, f"{advice}; a GPU goes further, and runs any size in `examples`"])

    def _report(self, name: str) -> OutputReport:
        own = self.evidence.outputs[name]
        share = math.floor(1000 * own.judged / own.elements) / 1000 if own.elements else 0.0
        errors = [error for (output, _), error in self.errors.items() if output == name]
        return OutputReport(name, share, sorted(own.judges), own.named_allowances, errors)


def record_conditions(result: Result, runner: Runner, ready: Ready) -> None:
    """Fill in the device on which cases ran, the claims that held, and what was not checked."""
    subject, worker, history = runner.check.subject, runner.worker, runner.history
    is_sanitized = worker.is_sanitized and ready.is_on("cuda")
    result.device, result.unchecked = ready.device, sorted(history.unchecked)
    if history.most_steps and subject.framework == "torch":
        result.device += " (Triton interpreter)"
    if is_sanitized:
        result.device += ", under compute-sanitizer"
    if "cuda_graph" in subject.claims and not ready.captures:
        needs = "a torch or CuPy subject on a CUDA device"
        needs += ", and no --sanitize" if worker.sanitize else ""
        result.unchecked.append(f"the claim cuda_graph, which needs {needs}")
    if worker.sanitize and not is_sanitized:
        result.unchecked.append("with compute-sanitizer, which sees only CUDA devices")
    properties = () if result.failure else history.properties
    result.claims = [line for own in properties for line in own.held()]
    result.unchecked += [line for own in properties for line in own.unchecked()]


def _added(a: Mapping[Any, Any], b: Mapping[Any, Any]) -> dict[Any, Any]:
    return {key: a.get(key, 0) + b.get(key, 0) for key in {**a, **b}}


def _covered(case: Case, used: float) -> Coverage:
    return Coverage(
        {name: {size: 1} for name, size in case.full_dims.items()},
        {x.dtype.name: 1 for x in case.arrays.values()},
        dict.fromkeys(case.layouts.values() or ["contiguous"], 1),
        [int(tenth == min(int(10 * used), 9)) for tenth in range(10)],
    )


def _merged(a: Coverage, b: Coverage) -> Coverage:
    return Coverage(
        {name: _added(a.sizes.get(name, {}), b.sizes.get(name, {})) for name in a.sizes | b.sizes},
        _added(a.dtypes, b.dtypes),
        _added(a.layouts, b.layouts),
        [x + y for x, y in zip(a.used, b.used, strict=True)],
    )


def _furthest(a: Mapping[str, int], b: Mapping[str, int]) -> dict[str, int]:
    return {name: max(a.get(name, 0), b.get(name, 0)) for name in {**a, **b}}


def _volume(dims: Mapping[str, int]) -> int:
    return math.prod(dims.values())


def _larger(*sizes: dict[str, int] | None) -> dict[str, int] | None:
    return max((dims for dims in sizes if dims is not None), key=_volume, default=None)


def _counted(notes: list[CaseNote], dims: dict[str, int], text: str) -> list[CaseNote]:
    """The notes with one more case, which joins an earlier one that is just like it."""
    same = [note for note in notes if (note.dims, note.text) == (dims, text)]
    cases = 1 + sum(note.cases for note in same)
    return [*(note for note in notes if note not in same), CaseNote(dims, text, cases)]


def _gathered(notes: list[CaseNote]) -> list[CaseNote]:
    """Merge notes that have the same longest dimension, and the same text but for its figures."""
    alike: dict[tuple[str, str], CaseNote] = {}
    for note in sorted(notes, key=lambda note: max(note.dims.values(), default=0)):
        key = _letters(note.text), max(note.dims, key=note.dims.__getitem__, default="")
        known = alike.get(key)
        alike[key] = replace(known, cases=known.cases + note.cases) if known else note
    return list(alike.values())


def _one_of_each(messages: Sequence[str]) -> list[str]:
    """The messages, without those that differ from an earlier one only in their figures."""
    firsts = {_letters(message): message for message in reversed(messages)}
    return [message for message in dict.fromkeys(messages) if message in firsts.values()]


def _letters(text: str) -> str:
    return "".join(c for c in text.partition("\n")[0] if c.isalpha())


def _sampling(attempt: Attempt) -> str:
    case = attempt.case
    assert case.repeat is not None
    dim = case.repeat.dim
    text = f"the inputs repeat every {case.dims[dim]} {dim}, and one period was judged"
    unjudged = [name for name in attempt.expected.allowed if name not in attempt.result]
    return f"{text}, but not {', '.join(unjudged)}" if unjudged else text
