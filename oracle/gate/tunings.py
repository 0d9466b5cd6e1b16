"""Choosing the tunings under which to run each case: a subject's params, and autotuner configs."""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any

from oracle.cases import SWEEP_LIMIT
from oracle.model.case import Tuning

from .attempt import Attempt

LEAST_PER_CASE = 4  # tunings. Up to this many, all are tried on every case.
LEAST_SHARE = 8  # each tuning meets at least one case in this many
TILES = range(4, 2**17 + 1)  # the whole numbers in a tuning that may be a tile's length


class Tunings:
    """Gives each tuning its share of the cases. It learns the configs as kernels are launched."""

    def __init__(self, params: Sequence[Mapping[str, Any]], cases: int, seed: int) -> None:
        self._params, self._share = params, max(1, min(cases, LEAST_SHARE))
        self._rng = random.Random(seed)
        self._turns = Counter[Tuning]()
        self._config_counts: dict[str, int] = {}  # by kernel
        self._numbers: dict[str, Sequence[Sequence[int]]] = {}  # in each config, by kernel
        self._passed_params: set[int] = set()
        self._passed_configs: set[tuple[str, str]] = set()
        self._passed_at = defaultdict[tuple[str, int], set[Tuning]](set)  # by dimension and size

    def choose(self, own: Tuning, every: bool) -> Iterator[Tuning]:
        """The tunings for one case: those that have had fewest turns, or `every` one, `own` first.

        Call `record` after each, since its run may reveal more configs to choose from.
        """
        chosen: set[Tuning] = set()
        while True:
            params = range(len(self._params))
            known = [Tuning(p, c) for p in params for c in range(self._configs)]
            if every and not chosen and own.params in params:
                known = [own]
            size = math.inf if every else max(LEAST_PER_CASE, len(known) / self._share)
            left = [tuning for tuning in known if tuning not in chosen]
            if not left or len(chosen) >= size:
                return
            # At random, since a fixed order could fall in step with the sweep's own.
            tuning = min(left, key=lambda tuning: (self._turns[tuning], self._rng.random()))
            self._turns[tuning] += 1
            chosen.add(tuning)
            yield tuning

    def record(self, attempt: Attempt) -> None:
        for tuned in attempt.tuned:
            known = self._config_counts.get(tuned.kernel, 0)
            self._config_counts[tuned.kernel] = max(tuned.choices, known)
            self._numbers[tuned.kernel] = tuned.tiles
        if attempt.problem is None and not attempt.case.dry:
            self._passed_params.add(attempt.case.tuning.params)
            self._passed_configs.update((tuned.kernel, tuned.config) for tuned in attempt.tuned)
            for size in attempt.case.full_dims.items():
                self._passed_at[size].add(attempt.case.tuning)

    @property
    def tried(self) -> dict[str, tuple[int, int]]:
        """How many params and configs have passed a case, and how many there are."""
        tried = {}
        if any(self._params):
            tried["params"] = len(self._passed_params), len(self._params)
        if self._config_counts:
            passed = len(self._passed_configs)
            tried["configs"] = passed, max(sum(self._config_counts.values()), passed)
        return tried

    @property
    def tiles(self) -> dict[Tuning, set[int]]:
        """A tuning for each set of params and each config, with the lengths that may be tiles."""
        tiles = {}
        for turn in range(max(len(self._params), self._configs)):
            tuning = Tuning(turn % len(self._params), turn % self._configs)
            tiles[tuning] = _tiles_among(self._params[tuning.params].values(), with_products=True)
            for numbers in self._numbers.values():
                tiles[tuning] |= _tiles_among(numbers[tuning.config % len(numbers)])
        return tiles

    def yet_to_meet(self, name: str, size: int, tunings: Iterable[Tuning]) -> list[Tuning]:
        """Those of the tunings that have passed no case in which a dimension has this size."""
        return [tuning for tuning in tunings if tuning not in self._passed_at[name, size]]

    @property
    def _configs(self) -> int:
        return max(self._config_counts.values(), default=1)


def _tiles_among(values: Collection[object], with_products: bool = False) -> set[int]:
    """The numbers that may be a tile's length. So may a product, as of threads and their items."""
    numbers = [value for value in values if type(value) is int]
    if with_products:
        numbers += [a * b for a, b in combinations(numbers, 2) if a * b <= SWEEP_LIMIT]
    return {number for number in numbers if number in TILES}
