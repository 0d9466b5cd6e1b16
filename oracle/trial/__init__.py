"""One subject on one case."""

from .trial import Attempt, Trial
from .twin import Twin

__all__ = ["Attempt", "Trial", "Twin"]
