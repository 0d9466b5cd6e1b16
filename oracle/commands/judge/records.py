"""What a caller gives the judge, and what it gets back."""

from dataclasses import dataclass

from oracle.errors import OracleError, unknown
from oracle.gate.settings import Settings
from oracle.model.result import Result
from oracle.report.wording import report

from .precisions import PRECISIONS


@dataclass(frozen=True)
class Options:
    precision: str | None = None
    seed: int = 0
    timeout: float = Settings.timeout

    def __post_init__(self) -> None:
        if self.precision not in PRECISIONS:
            raise OracleError(unknown("precision", self.precision, filter(None, PRECISIONS)))


@dataclass(frozen=True, repr=False)
class Judgement:
    """One answer's `verdict`, the `kind` of its failure, and its `report` as the command prints it.

    `other_sizes` says whether it holds at those too. It is None if none of them ran.
    """

    verdict: str
    kind: str | None
    other_sizes: bool | None
    unchecked: list[str]
    report: str

    @classmethod
    def of(cls, result: Result) -> "Judgement":
        kind, others = result.failure.kind.value if result.failure else None, result.other_sizes
        holds = not others.failure if others and (others.failure or others.cases) else None
        return cls(result.verdict, kind, holds, result.unchecked, report(result))

    def __repr__(self) -> str:
        return self.report.partition("\n")[0]

    def __bool__(self) -> bool:
        return self.verdict == "pass"
