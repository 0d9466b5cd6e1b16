"""Which cases to run. `sweep` chooses recipes from a `Domain`, and `fill` makes each a case."""

import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from oracle.declare.op import DeclaredOp
from oracle.declare.sizes import LARGEST_SIZE
from oracle.declare.subject import Subject
from oracle.model.case import Case

SWEEP_LIMIT = 16384  # an unbounded dimension is swept to just past this
Scalars = Mapping[str, Any]


@dataclass(frozen=True)
class Domain:
    """The cases that both an op and one of its subjects are declared on."""

    op: DeclaredOp
    subject: Subject
    rules: frozenset[str] = frozenset()  # of its tolerances, which decide how large a case may be

    def sizes(self, name: str, scalars: Scalars, reach: int = 0) -> Sequence[int]:
        """Every size that a dimension may take, in order. An unbounded one goes past `reach`."""
        dims = [dims[name] for dims in (self.op.dims, self.subject.dims) if name in dims]
        if listed := next((dim.values for dim in dims if dim.values), None):
            return [n for n in sorted(set(listed)) if self._admits_size(name, n, scalars)]
        step = math.lcm(*(dim.step(scalars) for dim in dims))
        least = -(-max(dim.least for dim in dims) // step) * step
        unbounded = max(SWEEP_LIMIT, 2 * least, reach) + step
        most = min((dim.max for dim in dims if dim.max is not None), default=unbounded)
        return range(least, min(most, LARGEST_SIZE) + 1, step)

    def edges(self, name: str, scalars: Scalars, reach: int = 0) -> list[int]:
        """A dimension's bounds, and the sizes at and on both sides of each power of two."""
        sizes = self.sizes(name, scalars, reach)
        if isinstance(sizes, list) or not sizes:
            return list(sizes)
        places = {0, 1, 2, 3, len(sizes) - 1}
        for power in range(sizes[-1].bit_length()):
            place = bisect_left(sizes, 2**power)
            places |= {place - 1, place, place + (sizes[place] == 2**power)}
        return [sizes[place] for place in sorted(places) if 0 <= place < len(sizes)]

    def admits(self, dims: Mapping[str, int], scalars: Scalars) -> bool:
        predicates = [p for p in (self.op.is_defined_at, self.subject.supports) if p]
        return all(self._admits_size(name, size, scalars) for name, size in dims.items()) and all(
            predicate({**dims, **scalars}) for predicate in predicates
        )

    def holds(self, case: Case) -> bool:
        """Whether the subject is declared on a case of its op."""
        return (
            self.admits(case.full_dims, case.scalars)
            and all(case.arrays[n].dtype.name in own for n, own in self.subject.dtypes.items())
            and all(layout in self.subject.layouts_of(n) for n, layout in case.layouts.items())
        )

    def elements(self, dims: Mapping[str, int], scalars: Scalars) -> int:
        """How many elements the inputs hold."""
        if self.op.builder:
            return self.op.builder.elements(dims)
        return sum(map(math.prod, self.op.shapes({**dims, **scalars}).values()))

    def _admits_size(self, name: str, size: int, scalars: Scalars) -> bool:
        own, narrowed = self.op.dims[name], self.subject.dims.get(name)
        return own.admits(size, scalars) and (narrowed is None or narrowed.admits(size, scalars))
