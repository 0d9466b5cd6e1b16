"""`agrees_with`: testing a reference against a function that its author trusts.

The function goes through the gate as a subject would. But what is on trial is the reference, so
the function is judged for what it means, and not as a kernel would be.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

from oracle.envelope.expected import Expected
from oracle.errors import DeclarationError
from oracle.model.case import Case
from oracle.model.problem import Kind
from oracle.model.result import Result
from oracle.worker.messages import CaseRequest

from .attempt import Attempt
from .runner import Runner

_WIDE = {"float32", "float64"}


@dataclass(frozen=True)
class AgreementRunner(Runner):
    """Judges the trusted function's values alone, and lets it decline cases."""

    @classmethod
    def of(cls, *args: Any, **fields: Any) -> Self:
        return super().of(*args, **fields).with_history(properties=())

    def expect(self, case: Case) -> Expected:
        """The envelope of eager code, which on 16-bit arrays rounds after every step."""
        expected = super().expect(case)
        if (half := expected.graph.half) is None:
            return expected
        tolerances = {
            name: replace(own, compute=str(half)) if own.rule in ("envelope", "sampled") else own
            for name, own in expected.tolerances.items()
        }
        return replace(expected, tolerances=tolerances)

    def _judge(self, case: Case, *args: Any, **options: Any) -> Attempt:
        attempt = super()._judge(case, *args, **options)
        is_declined = attempt.kind in (Kind.EXCEPTION, Kind.NO_GRADIENT, Kind.REFUSED) or (
            attempt.kind == Kind.VALUE and self._has_a_wider_dtype(case)
        )
        if attempt.problem and is_declined:
            return replace(attempt, problem=replace(attempt.problem, kind=Kind.DECLINED))
        return attempt

    def _request(self, case: Case, warm_up: bool) -> CaseRequest:
        return replace(super()._request(case, warm_up), across_calls=False, later_calls=0)

    def _has_a_wider_dtype(self, case: Case) -> bool:
        """Whether the op also takes float32 or float64, in which values are better compared."""
        return any(
            _WIDE & set(own) and case.arrays[name].dtype.name not in _WIDE
            for name, own in self.check.op.dtype_choices.items()
        )


def require_agreement(results: Iterable[Result], must_run: bool) -> list[str]:
    """Raise if the reference and the function differ. Return what could not be compared.

    `results` has one for each way to call the function, and is read until one of them has run.
    """
    reasons = []
    for result in results:
        if result.failure:
            raise DeclarationError(
                f"{result.op}: the reference and the trusted function in {result.subject} differ, "
                "so no kernel is judged. What is allowed below comes from the reference.\n"
                + _indented(result.failure.lines())
            )
        if result.cases:
            return list(_not_compared(result))
        reasons.append(f"{result.subject}: {result.reason}")
    if reasons and must_run:
        raise DeclarationError(f"{result.op}: agrees_with ran on no case\n{_indented(reasons)}")
    return []


def _not_compared(result: Result) -> Iterator[str]:
    if "forward only" in result.domain:
        yield "the reference's gradients against agrees_with, which autograd does not reach"
    if result.left_out:
        first, count = result.left_out[0], len(result.left_out)
        yield (
            f"the reference against agrees_with in {count} of {count + result.cases} cases, "
            f"such as {first.dims}: {first.text.splitlines()[0]}"
        )


def _indented(texts: Iterable[str]) -> str:
    return "\n".join(f"  {line}" for text in texts for line in text.splitlines())
