"""How often a version must pass. One failure proves a fault, but a pass may be luck."""

from dataclasses import dataclass
from itertools import count

import numpy as np
from scipy.special import bdtrc

SEARCH_RISK = 0.1  # of a lucky pass on the way, which confirming the answer finds out

_RATES = np.geomspace(1e-4, 1, 2000)


@dataclass(frozen=True)
class Odds:
    """The fault showed in `failed` of so many fresh `processes` at the bad end."""

    failed: int
    processes: int

    def of_luck(self, passes: int) -> float:
        """The chance of that, and of so many passes with the same fault, at the worst rate.

        No rate is assumed, so a fault that has shown every time is not taken for a certain one.
        """
        as_often = bdtrc(self.failed - 1, self.processes, _RATES)
        return float(np.max(as_often * (1 - _RATES) ** passes))

    def passes_for(self, risk: float) -> int:
        return next(passes for passes in count(1) if self.of_luck(passes) <= risk)
