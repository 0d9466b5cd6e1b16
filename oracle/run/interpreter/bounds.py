"""Every access must stay within the tensor that its pointer was made from."""

import numpy as np

from ..messages import Stop
from .pointers import Owner, kernel_line

WRAP = 2**31  # elements


def require_inside(owners: tuple[Owner, ...], addresses: np.ndarray, width: int, verb: str) -> None:
    """`addresses` are those of the live lanes. A load from between strided elements is harmless."""
    low, high = addresses.min(), addresses.max() + width
    for owner in owners:
        extent = owner.extent
        if extent.start <= low and high <= extent.stop and (verb == "reads" or not extent.axes):
            return
    outside = np.ones(addresses.shape, bool)
    for extent in (owner.extent for owner in owners):
        inside = (extent.start <= addresses) & (addresses + width <= extent.stop)
        outside &= ~inside if verb == "reads" else ~inside | extent.in_gaps(addresses)
    if owners and outside.any():
        first = int(addresses[outside][0])
        owner = min(owners, key=lambda owner: abs(first - owner.extent.start))
        lanes = f", the first of {outside.sum()} such lanes" * (int(outside.sum()) > 1)
        message = f"{kernel_line()} {verb} outside {owner.name}: {_place(first, owner)}"
        raise Stop("out_of_bounds", message + lanes, prevented=True)


def _place(address: int, owner: Owner) -> str:
    extent = owner.extent
    offset, size = ((x - extent.start) // extent.width for x in (address, extent.stop))
    if 0 <= offset < size and extent.axes:
        return f"offset {offset} lies between its elements"
    wrapped = ", as if it had wrapped in int32" * (-WRAP <= offset < 0 and size > WRAP)
    return f"offset {offset} of {size}{wrapped}"
