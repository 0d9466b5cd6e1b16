"""A note for each element of a tensor, so that a check's memory never grows with the grid."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from oracle.model.memory import reserved

from ..memory import Access
from ..places import Places
from ..values import ALIGNMENT, Owner
from ..watch import Extent

MOST_DENSE = 2**24  # notes. More take memory only once they are touched.


def blank(extent: Extent, width: int) -> np.ndarray:
    """A zero of `width` bytes for each cell of a tensor."""
    count = (extent.stop - _origin(extent)) // extent.width + 1
    return np.zeros(count, f"i{width}") if count <= MOST_DENSE else reserved(count, width)


def cells_of(access: Access, tensors: Sequence[Owner]) -> Iterator[tuple[Owner, Any, Places]]:
    """Each tensor that an access touches, with which of its live lanes and in which cells.

    A lane that is wider than the tensor's elements comes once for each of them.
    """
    owners, seen = access.owners, set()
    if len(owners) == 1 and owners[0].extent.width == access.width:
        yield owners[0], slice(None), access.places
        return
    for owner in owners or tensors:
        extent = owner.extent
        if extent not in seen and access.start < extent.stop and extent.start < access.stop:
            seen.add(extent)
            addresses = access.addresses
            lanes = np.flatnonzero((extent.start <= addresses) & (addresses < extent.stop))
            for byte in range(0, access.width if lanes.size else 0, extent.width):
                cells = (addresses[lanes] + byte - _origin(extent)) // extent.width
                yield owner, lanes, Places(cells)


def _origin(extent: Extent) -> int:
    return extent.start // ALIGNMENT * ALIGNMENT
