"""Running each case under several of a subject's params and autotuner configs."""

import math
import random
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace

from oracle.generate.case import Case, Tuning
from oracle.trial import Attempt, Trial

LEAST_HAND = 4  # tunings for each case. Up to this many, all are tried on every case.
LEAST_SHARE = 8  # each tuning meets at least one case in this many


class Tunings:
    """How many configs there are is learnt from the kernels, as they are launched."""

    def __init__(self, trial: Trial, cases: int, seed: int) -> None:
        self._trial, self._share = trial, max(1, min(cases, LEAST_SHARE))
        self._rng = random.Random(seed)
        self._turns = Counter[Tuning]()
        self._choices: dict[str, int] = {}  # by kernel
        self._params: set[int] = set()  # those that have passed a case
        self._configs: set[tuple[str, str]] = set()

    def attempt(
        self,
        case: Case,
        decoy: bool = True,
        meanwhile: Callable[[], object] = lambda: None,
        every: bool = False,
    ) -> Attempt:
        """The first attempt that fails, or else one that passed, if any did."""
        expected, attempts = self._trial.expect(case), []
        for tuning in self._hand(case.tuning, every):
            attempt = self._trial.attempt(replace(case, tuning=tuning), decoy, meanwhile, expected)
            if attempt.failed:
                return attempt
            for tuned in attempt.tuned:
                self._choices[tuned.kernel] = max(tuned.choices, self._choices.get(tuned.kernel, 0))
            if attempt.problem is None:
                self._params.add(tuning.params)
                self._configs.update((tuned.kernel, tuned.config) for tuned in attempt.tuned)
            attempts.append(attempt)
        return min(attempts, key=lambda attempt: attempt.problem is not None)

    @property
    def tried(self) -> dict[str, tuple[int, int]]:
        """How many params and configs have passed a case, and how many there are."""
        params, tried = self._trial.check.subject.params, {}
        if any(params):
            tried["params"] = len(self._params), len(params)
        if self._choices:
            total = max(sum(self._choices.values()), len(self._configs))
            tried["configs"] = len(self._configs), total
        return tried

    def _hand(self, own: Tuning, every: bool) -> Iterator[Tuning]:
        """Those that have had the fewest turns, or every one with the case's own first."""
        dealt: set[Tuning] = set()
        while True:
            params = range(len(self._trial.check.subject.params))
            configs = range(max(self._choices.values(), default=1))
            known = [Tuning(p, c) for p in params for c in configs]
            if every and not dealt and own.params in params:
                known = [own]
            size = math.inf if every else max(LEAST_HAND, len(known) / self._share)
            left = [tuning for tuning in known if tuning not in dealt]
            if not left or len(dealt) >= size:
                return
            # At random, since a fixed order could fall in step with the sweep's own.
            tuning = min(left, key=lambda tuning: (self._turns[tuning], self._rng.random()))
            self._turns[tuning] += 1
            dealt.add(tuning)
            yield tuning
