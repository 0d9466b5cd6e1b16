"""What noisy samples say of their true mean, where more are taken until the answer is clear."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from scipy.special import stdtr, stdtrit

LEAST_SAMPLES = 3


@dataclass(frozen=True)
class Estimate:
    """Of a ratio, from independent samples. Their logarithms are taken to be normal."""

    ratios: Sequence[float]

    @property
    def mean(self) -> float:
        return statistics.geometric_mean(self.ratios)

    def chance_of_luck(self, level: float) -> float:
        """The chance of a mean so far from `level`, were the true one on the level's other side.

        It is Student's t-test. The k-th look at the samples gets 1 / (k (k + 1)) of the risk, which
        sums to 1, so the chance holds however often they have been looked at.

        Samples may also agree by luck: an autotuner that tosses between two configs gives one
        version the slower and the other the quicker in a quarter of all pairs.
        """
        if (looks := len(self.ratios) - LEAST_SAMPLES + 1) < 1:
            return 1.0
        distance = abs(math.log(self.mean / level)) / self._error
        by_test = float(stdtr(len(self.ratios) - 1, -distance)) * looks * (looks + 1)
        return min(1.0, max(by_test, 2 * 0.25 ** len(self.ratios)))

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% confidence interval."""
        factor = math.exp(stdtrit(len(self.ratios) - 1, 0.975) * self._error)
        return self.mean / factor, self.mean * factor

    @property
    def _error(self) -> float:
        deviation = statistics.stdev(map(math.log, self.ratios))
        return max(deviation, 1e-9) / math.sqrt(len(self.ratios))
