"""Running each case under several of a subject's params and autotuner configs."""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations

from oracle.cases import SWEEP_LIMIT
from oracle.model.case import Case, Tuning

from .runner import Attempt, Runner

LEAST_HAND = 4  # tunings for each case. Up to this many, all are tried on every case.
LEAST_SHARE = 8  # each tuning meets at least one case in this many
TILES = range(4, 2**17 + 1)  # the whole numbers in a tuning that may be a tile's length


class Tunings:
    """How many configs there are is learnt from the kernels, as they are launched."""

    def __init__(self, runner: Runner, cases: int, seed: int) -> None:
        self._runner, self._share = runner, max(1, min(cases, LEAST_SHARE))
        self._rng = random.Random(seed)
        self._turns = Counter[Tuning]()
        self._choices: dict[str, int] = {}  # by kernel
        self._params: set[int] = set()  # those that have passed a case
        self._configs: set[tuple[str, str]] = set()
        self._numbers: dict[str, Sequence[Sequence[int]]] = {}  # in each config, by kernel
        self._met = defaultdict[tuple[str, int], set[Tuning]](set)  # by dimension and size

    def attempt(
        self,
        case: Case,
        warm_up: bool = True,
        meanwhile: Callable[[], object] = lambda: None,
        every: bool = False,
        only: Sequence[Tuning] = (),
    ) -> Attempt:
        """The first attempt that fails, or else one that passed, if any did."""
        expected, attempts = self._runner.expect(case), []
        for tuning in only or self._hand(case.tuning, every):
            attempt = self._runner.attempt(
                replace(case, tuning=tuning), warm_up, meanwhile, expected
            )
            for tuned in attempt.tuned:
                self._choices[tuned.kernel] = max(tuned.choices, self._choices.get(tuned.kernel, 0))
                self._numbers[tuned.kernel] = tuned.tiles
            if attempt.failed:
                return attempt
            if attempt.problem is None:
                self._params.add(tuning.params)
                for size in case.full_dims.items():
                    self._met[size].add(tuning)
                self._configs.update((tuned.kernel, tuned.config) for tuned in attempt.tuned)
            attempts.append(attempt)
        return min(attempts, key=lambda attempt: attempt.problem is not None)

    @property
    def tried(self) -> dict[str, tuple[int, int]]:
        """How many params and configs have passed a case, and how many there are."""
        params, tried = self._runner.check.subject.params, {}
        if any(params):
            tried["params"] = len(self._params), len(params)
        if self._choices:
            total = max(sum(self._choices.values()), len(self._configs))
            tried["configs"] = len(self._configs), total
        return tried

    @property
    def tiles(self) -> dict[Tuning, set[int]]:
        """A tuning for each set of params and each config, with the lengths that may be tiles."""
        params, configs = self._runner.check.subject.params, max(self._choices.values(), default=1)
        tiles = {}
        for turn in range(max(len(params), configs)):
            tuning = Tuning(turn % len(params), turn % configs)
            tiles[tuning] = _tiles_among(params[tuning.params].values(), with_products=True)
            for numbers in self._numbers.values():
                tiles[tuning] |= _tiles_among(numbers[tuning.config % len(numbers)])
        return tiles

    def yet_to_meet(self, name: str, size: int, tunings: Iterable[Tuning]) -> list[Tuning]:
        """Those of the tunings that have passed no case with this size."""
        return [tuning for tuning in tunings if tuning not in self._met[name, size]]

    def _hand(self, own: Tuning, every: bool) -> Iterator[Tuning]:
        """Those that have had the fewest turns, or every one with the case's own first."""
        dealt: set[Tuning] = set()
        while True:
            params = range(len(self._runner.check.subject.params))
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


def _tiles_among(values: Collection[object], with_products: bool = False) -> set[int]:
    """A tile may also be a product, such as that of its threads and the items of each."""
    numbers = [value for value in values if type(value) is int]
    products = (
        a * b for a, b in combinations(numbers, 2) if with_products and a * b <= SWEEP_LIMIT
    )
    return {number for number in (*numbers, *products) if number in TILES}
