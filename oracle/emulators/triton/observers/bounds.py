"""Each access must stay in the tensor that its pointer was made from."""

import numpy as np

from oracle.model.problem import Kind

from ..faults import fault
from ..memory import Access, AccessKind, Observer
from ..values import Owner

WRAP = 2**31  # elements
_VERBS = {AccessKind.LOAD: "reads", AccessKind.STORE: "writes", AccessKind.ATOMIC: "updates"}


class Bounds(Observer):
    """A load from between a strided tensor's elements is harmless."""

    has_skipped = False  # an access through a pointer that belongs to no tensor

    def before(self, access: Access) -> None:
        self.has_skipped |= not access.owners
        is_load = access.kind == AccessKind.LOAD
        extents = [owner.extent for owner in access.owners]
        if not extents or any(
            x.start <= access.start and access.stop <= x.stop and (is_load or not x.axes)
            for x in extents
        ):
            return
        addresses = access.addresses
        outside = np.ones(addresses.shape, bool)
        for extent in extents:
            inside = (extent.start <= addresses) & (addresses + access.width <= extent.stop)
            outside &= ~inside if is_load else ~inside | extent.in_gaps(addresses)
        if outside.any():
            first = int(addresses[outside][0])
            owner = min(access.owners, key=lambda owner: abs(first - owner.extent.start))
            count = np.count_nonzero(access.programs[outside] == access.programs[outside][0])
            lanes = f", the first of {count} such lanes" if count > 1 else ""
            what = f"{_VERBS[access.kind]} outside {owner.name}: {_place(first, owner)}{lanes}"
            raise fault(Kind.OUT_OF_BOUNDS, access.line, what)


def _place(address: int, owner: Owner) -> str:
    extent = owner.extent
    offset, size = ((x - extent.start) // extent.width for x in (address, extent.stop))
    if 0 <= offset < size and extent.axes:
        return f"offset {offset} lies between its elements"
    wrapped = ", as if it had wrapped in int32" if -WRAP <= offset < 0 and size > WRAP else ""
    return f"offset {offset} of {size}{wrapped}"
