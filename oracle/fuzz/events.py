"""What a hunting job tells its campaign. `index` is the place of a check."""

from dataclasses import dataclass

from oracle.engine.faults import Fault
from oracle.engine.tally import Tally
from oracle.generate.case import Recipe
from oracle.judge.failure import Failure

from .corpus import Entry


@dataclass(frozen=True)
class Started:
    """Its subjects are loaded, and its clock runs."""


@dataclass(frozen=True)
class Counted:
    """The cases since the last of these, and what they changed in the corpus."""

    index: int
    tally: Tally
    kept: list[Entry]
    mended: list[Recipe]  # that failed in an earlier campaign, and now pass


@dataclass(frozen=True)
class Found:
    """A fault comes twice: at once, so that a kill cannot lose it, and then shrunk."""

    index: int
    fault: Fault
    failure: Failure
    recipe: Recipe
    case_file: bytes

    @property
    def is_shrunk(self) -> bool:
        return self.failure.shrink_seconds is not None
