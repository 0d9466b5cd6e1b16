"""Testing a reference against the function that its author trusts, before any kernel is blamed."""

from collections.abc import Iterable

from oracle.errors import DeclarationError
from oracle.judge.verdict import Result


def require_agreement(results: Iterable[Result], must_run: bool) -> None:
    """`results` are those of each way to call the function, and are taken until one has run."""
    reasons = []
    for result in results:
        if result.failure:
            raise DeclarationError(
                f"{result.op}: the reference and the trusted function in {result.subject} differ, "
                "so no kernel is judged. What is allowed below comes from the reference.\n"
                + _indented(result.failure.lines())
            )
        if result.cases:
            return
        reasons.append(f"{result.subject}: {result.reason}")
    if reasons and must_run:
        raise DeclarationError(f"{result.op}: agrees_with ran on no case\n{_indented(reasons)}")


def _indented(texts: Iterable[str]) -> str:
    return "\n".join(f"  {line}" for text in texts for line in text.splitlines())
