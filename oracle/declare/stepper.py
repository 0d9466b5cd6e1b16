"""An op that advances a state through time, and can be resumed from the state that it returns."""

from collections.abc import Sequence
from dataclasses import dataclass

from oracle.errors import DeclarationError

from .inputs import as_tuple


class Stepper:
    """A result named like an input is state. Any other has one entry a step along its first axis.

    steps: the integer input that says how many steps to take.
    per_step: inputs with one entry a step along their first axis, such as a driving force.
        Where a declared shape begins with the steps, that goes without saying.
    """

    def __init__(self, steps: str, *, per_step: Sequence[str] = ()) -> None:
        if not isinstance(steps, str):
            raise DeclarationError(f"a Stepper's steps is the name of an input, not {steps!r}")
        self.steps, self.per_step = steps, as_tuple(per_step)


@dataclass(frozen=True)
class Stepping:
    """A `Stepper`, as it applies to its op's inputs."""

    steps: str
    dim: str | None  # the dimension that the steps equal
    per_step: tuple[str, ...]
    others: tuple[str, ...]  # the other arrays

    def is_state(self, result: str) -> bool:
        return result in self.others

    def is_signal(self, result: str) -> bool:
        """A per-step input that is filtered in place is one too."""
        return not self.is_state(result) and not result.startswith("grad:")
