"""Which warp makes each lane of an access, and where warps wait, as the real compiler has it."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from ..cuda.hardware import PROPERTIES
from .ir import Line, Op

EVERY_WARP = -1
_INSTRUCTION = re.compile(r"(ld|st)\.global.*!dbg (!\d+)|call .*(?:nvvm\.barrier|bar\.sync)")
_LOCATION = re.compile(r"(!\d+) = (?:distinct )?!DILocation\(line: (\d+)")
_LAYOUT = re.compile(
    r"^(#\w+) = #ttg.blocked<{sizePerThread = \[(.*?)], threadsPerWarp = \[(.*?)], "
    r"warpsPerCTA = \[(.*?)], order = \[(.*?)]",
    re.MULTILINE,
)
_ACCESS = re.compile(r"(tt\.load|tt\.store) .*: tensor<([\dx]+)x!tt\.ptr<.*?>, (#\w+)>")


class Lanes(NamedTuple):
    """Some lanes of a load or a store, numbered through its block in row-major order."""

    op: Op
    line: Line | None
    numbers: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.op.operands[0].type.shape


class Warps:
    """`compiled` gives a kernel's "llir" and "ttgir". It is slow, and is called only in doubt."""

    def __init__(self, ops: Sequence[Op], compiled: Callable[[], Mapping[str, str]]) -> None:
        self._ops, self._compiled = ops, compiled

    def may_overtake(self, load: Lanes, store: Lanes) -> np.ndarray:
        """For each pair of lanes, whether they lie in two warps with no barrier between."""
        is_apart = (load.numbers != store.numbers) | (load.op in self._loads_by_all)
        is_plain = (load.op.name, store.op.name) == ("tt.load", "tt.store")  # a descriptor waits
        if not (is_apart.any() and is_plain) or self._may_wait(load.line, store.line):
            return np.zeros_like(is_apart)
        pairs = [a != b for a, b in product(self._warps_of(load), self._warps_of(store))]
        return is_apart & np.all(pairs, 0) & bool(pairs)

    def _warps_of(self, lanes: Lanes) -> list[np.ndarray]:
        """Each lane's warp, under each layout that the kernel has for such an access."""
        if not lanes.shape:
            warp = EVERY_WARP if lanes.op in self._loads_by_all else 0
            return [np.full_like(lanes.numbers, warp)]
        found = []
        for runs, threads, warps, order in self._layouts[lanes.op.name, lanes.shape]:
            place = np.transpose(np.unravel_index(lanes.numbers, lanes.shape)) // (runs * threads)
            found.append((place % warps)[:, order] @ np.cumprod([1, *warps[order][:-1]]))
        return found

    def _may_wait(self, load: Line | None, store: Line | None) -> bool:
        if not (load and store):
            return True
        places, barriers = self._instructions
        loads, stores = places["ld", load.number], places["st", store.number]
        if not (loads and stores):
            return True
        if min(loads) > max(stores):  # only a loop leads from one to the other
            return bool(barriers)
        return any(min(loads) < place < max(stores) for place in barriers)

    @cached_property
    def _loads_by_all(self) -> set[Op]:
        """The loads of a scalar that goes into a block of more than one warp's lanes."""
        splats = (op for op in self._ops if op.name == "tt.splat")
        found = {op for op in splats if op.type.size > PROPERTIES.warp_size}
        for op in (pending := list(found)):
            pending += (new := {x.op for x in op.operands if x.op} - found)
            found |= new
        return {op for op in found if op.name == "tt.load" and not op.type.shape}

    @cached_property
    def _instructions(self) -> tuple[dict[tuple[str, int], list[int]], list[int]]:
        """The places in the code of each source line's loads and stores, and of all barriers."""
        text, places, barriers = self._compiled()["llir"], defaultdict(list), []
        lines = dict(_LOCATION.findall(text))
        for found in _INSTRUCTION.finditer(text):
            if found[1]:
                places[found[1], int(lines.get(found[2], 0))].append(found.start())
            else:
                barriers.append(found.start())
        return places, barriers

    @cached_property
    def _layouts(self) -> dict[tuple[str, tuple[int, ...]], list[list[np.ndarray]]]:
        text, found = self._compiled()["ttgir"], defaultdict(list)
        named = {
            name: [np.array(own.split(","), int) for own in lists]
            for name, *lists in _LAYOUT.findall(text)
        }
        for kind, shape, name in set(_ACCESS.findall(text)):
            if name in named:
                found[kind, (*map(int, shape.split("x")),)].append(named[name])
        return found
