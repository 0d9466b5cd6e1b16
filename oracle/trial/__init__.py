"""One subject on one case."""

from .trial import Attempt, Trial

__all__ = ["Attempt", "Trial"]
