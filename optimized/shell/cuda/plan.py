"""How a grid is laid over a cluster, and the source for that. It needs no GPU."""

import re
from dataclasses import dataclass
from importlib.resources import files

from .._packing import Grid, padded
from ..errors import Unavailable

MOST_BLOCKS = 16  # in a cluster, on Hopper. Every device with clusters takes 8.
REGISTER_WORKERS = 352  # that leave each enough registers for two rows of a basis of 64
MOST_WORKERS = 992


@dataclass(frozen=True)
class Limits:
    """A device's."""

    blocks: int  # in a cluster
    multiprocessors: int
    shared_bytes: int  # for a block


@dataclass(frozen=True)
class Plan:
    grid: Grid
    blocks: int
    groups: int
    matrices_on_chip: bool

    @property
    def threads(self) -> int:
        return -(-self.groups * self.grid.angles // 32) * 32 + 32

    @property
    def source(self) -> str:
        sizes = {
            "ROWS": self.grid.rows,
            "ANGLES": self.grid.angles,
            "BLOCKS": self.blocks,
            "GROUPS": self.groups,
            "MATRICES_ON_CHIP": self.matrices_on_chip,
            "BASIS_IN_REGISTERS": self.grid.angles <= 64,
        }
        lines = [f"constexpr int {name} = {int(size)};" for name, size in sizes.items()]
        kernel = re.sub(r'#include "(.+)"', lambda name: source_of(name[1]), source_of("shell.cu"))
        return "\n".join([*lines, kernel])


def source_of(name: str) -> str:
    return files(__package__).joinpath(name).read_text()


def batch_plan(grid: Grid, shells: int, limits: Limits) -> Plan:
    """The widest clusters of which all run at once, but none so narrow as to lose the matrices."""
    plan = plan_for(grid, limits.blocks, limits.shared_bytes)
    for blocks in 8, 5, 4, 3, 2:
        # A cluster lies within one group of multiprocessors, which has 16 to 18 of them.
        if shells <= limits.multiprocessors // 18 * (16 // plan.blocks):
            break
        try:
            narrower = plan_for(grid, blocks, limits.shared_bytes)
        except Unavailable:
            break
        if plan.matrices_on_chip and not narrower.matrices_on_chip:
            break
        plan = narrower
    return plan


def plan_for(grid: Grid, blocks: int, shared_bytes: int) -> Plan:
    """With `blocks` blocks, or fewer if as few would finish as soon."""
    blocks = min(blocks, grid.most_parts)
    rings, waves = -(-grid.rows // blocks), -(-grid.wavenumbers // blocks)
    blocks = max(-(-grid.rows // rings), -(-grid.wavenumbers // waves))
    # A little over what the kernel's own struct takes.
    tiles = 4 * (5 * (rings + 2) * padded(grid.angles) + 11 * waves * padded(grid.rows)) + 2048
    if tiles > shared_bytes or grid.angles > MOST_WORKERS:
        raise Unavailable(f"a grid of {grid.rows} x {grid.angles} is too large for one cluster")
    workers = REGISTER_WORKERS if grid.angles <= 64 else MOST_WORKERS
    passes = -(-(rings + 2) // (workers // grid.angles))
    matrices = 4 * 4 * waves * grid.rows * padded(grid.rows)
    return Plan(grid, blocks, -(-(rings + 2) // passes), tiles + matrices <= shared_bytes)
