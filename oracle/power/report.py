"""What `oracle power` found, as records of its JSON report and as lines."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from oracle.report.wording import count_cases


@dataclass(frozen=True)
class Missed:
    """A fault planted in a reference that no case caught. It `changed` an output in so many."""

    source: str
    code: str
    kind: str
    step: str
    changed: int


@dataclass(frozen=True)
class Power:
    op: str
    cases: int = 0
    planted: int = 0
    missed: list[Missed] = field(default_factory=list)
    reason: str | None = None  # why none was planted


def power_lines(power: Power) -> Iterator[str]:
    caught = power.planted - len(power.missed)
    yield (
        power.reason
        or f"{caught} of {power.planted} planted faults caught, in {count_cases(power.cases)}"
    )
    headings = {
        True: "the tolerance lets these through:",
        False: "these changed no output: the inputs never reach them, or they are no faults:",
    }
    for changes, heading in headings.items():
        if missed := [own for own in power.missed if bool(own.changed) == changes]:
            yield heading
        for own in missed:
            where = f" in `{own.code}`" * bool(own.code)
            shows = f"; it changes {count_cases(own.changed)}" * changes
            yield f"  {own.source}: {own.kind} ({own.step}){where}{shows}"
