"""What a subject's cases add up to."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from oracle.declare.targets import Check
from oracle.judge.evidence import Evidence
from oracle.judge.verdict import Note, Result
from oracle.run.messages import Ready
from oracle.trial import Attempt

from .required import Demand, unmet

EMPTY_DOMAIN = "no case is in its domain"


@dataclass
class Tally:
    result: Result
    evidence: Evidence = field(default_factory=Evidence)
    out_of_memory: int = 0  # cases, with those past another limit of the device
    framework: Ready | None = None  # where the subject's started, if it did

    @classmethod
    def of(cls, check: Check) -> "Tally":
        return cls(Result(check.op.name, check.subject.name, domain=list(check.subject.narrowing)))

    def add(self, attempt: Attempt) -> None:
        result, problem, case = self.result, attempt.problem, attempt.case
        if problem is None:
            result.cases += 1
            result.largest = _larger(result.largest, case.full_dims)
            self.evidence.add(attempt.expected, attempt.result)
            result.sampled += [Note(case.full_dims, _sampling(attempt))] if case.repeat else []
        elif attempt.failed:
            result.cases += 1
        elif problem.kind == "refused":
            for layout in dict.fromkeys(case.layouts.values()):
                result.refused[layout] = result.refused.get(layout, 0) + 1
        else:
            self.leave_out(case.full_dims, problem.message)
            self.out_of_memory += problem.kind in ("out_of_memory", "driver_limit")

    def leave_out(self, dims: Mapping[str, int], why: str) -> None:
        self.result.left_out.append(Note(dict(dims), why))

    def absorb(self, other: "Tally") -> None:
        """Add more cases of the same subject. Notes that read alike become one, the smallest."""
        ours, theirs = self.result, other.result
        ours.cases += theirs.cases
        ours.seconds = round(ours.seconds + theirs.seconds, 2)
        ours.device = max(ours.device, theirs.device, key=lambda name: (name != "none", len(name)))
        ours.reason = ours.reason or theirs.reason
        ours.largest = _larger(ours.largest, theirs.largest)
        shares = [
            share for share in (ours.envelope_used, theirs.envelope_used) if share is not None
        ]
        ours.envelope_used = max(shares, default=None)
        ours.refused = dict(Counter(ours.refused) + Counter(theirs.refused))
        ours.left_out = _gathered([*ours.left_out, *theirs.left_out])
        ours.sampled = _gathered([*ours.sampled, *theirs.sampled])
        ours.tried |= {n: max(x, ours.tried.get(n, x)) for n, x in theirs.tried.items()}
        ours.unchecked, ours.xfail = theirs.unchecked, ours.xfail or theirs.xfail
        ours.claims = theirs.claims or ours.claims
        self.evidence.absorb(other.evidence)
        self.out_of_memory += other.out_of_memory
        self.framework = self.framework or other.framework

    def concluded(self, demands: Sequence[Demand]) -> Result:
        """A `reason` that is there already says why the subject cannot be judged here."""
        result = replace(self.result, overflowed=self.evidence.overflowed)
        result.rules = sorted(self.evidence.rules)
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
        elif self.evidence.unproven:
            result.verdict, result.reason = "inconclusive", self.evidence.reason
        else:
            result.verdict = "pass"
        result.unmet = unmet(demands, result, self.framework)
        return result


def _volume(dims: Mapping[str, int]) -> int:
    return math.prod(dims.values())


def _larger(*sizes: dict[str, int] | None) -> dict[str, int] | None:
    return max((dims for dims in sizes if dims is not None), key=_volume, default=None)


def _gathered(notes: list[Note]) -> list[Note]:
    """One for each reason and longest dimension. Reasons that differ in a figure are alike."""
    alike: dict[tuple[str, str], Note] = {}
    for note in sorted(notes, key=lambda note: max(note.dims.values(), default=0)):
        words = "".join(c for c in note.text.partition("\n")[0] if c.isalpha())
        key = words, max(note.dims, key=note.dims.__getitem__, default="")
        known = alike.get(key)
        alike[key] = replace(known, cases=known.cases + note.cases) if known else note
    return list(alike.values())


def _sampling(attempt: Attempt) -> str:
    case = attempt.case
    assert case.repeat is not None
    dim = case.repeat.dim
    text = f"the inputs repeat every {case.dims[dim]} {dim}, and one period was judged"
    unjudged = [name for name in attempt.expected.allowed if name not in attempt.result]
    return f"{text}, but not {', '.join(unjudged)}" if unjudged else text
