"""Searching an output for regions whose errors are too large together: rows, blocks and halves."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

Index = tuple[slice, ...]
# For regions of so many elements: the most root mean square of their errors, and the most lean.
Limits = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]

BLOCKS = 1, 16, 256  # indices along one axis, that make a region
LEAST_REGION = 4  # elements. Fewer are judged only one by one.
TRIED = 3  # regions of each sort, the worst first


def suspects(fields: Sequence[np.ndarray], limits: Limits) -> Iterator[tuple[Index, float, float]]:
    """The regions that are too far off even if all their errors are independent, large ones first.

    `fields` are the errors squared, their products with the true values, those squared, and counts.
    Each region comes with its errors' root mean square and their lean.
    """
    shape = fields[0].shape
    for axes, step, (squares, products, values, counts) in _cuts(fields):
        with np.errstate(all="ignore"):
            rms, lean = np.sqrt(squares / counts), products / np.sqrt(values * counts + 1e-300)
            most_rms, most_lean = limits(counts)
            excess = np.nan_to_num(np.fmax(rms / most_rms, np.abs(lean) / most_lean))
            excess *= counts >= LEAST_REGION
        for flat in np.argsort(-excess, None)[: min(TRIED, np.count_nonzero(excess > 1))]:
            at, index = np.unravel_index(flat, excess.shape), [slice(0, size) for size in shape]
            for axis, place in zip(axes, at, strict=True):
                width = step if axis == axes[-1] else 1
                index[axis] = slice(place * width, min((place + 1) * width, shape[axis]))
            yield (*index,), float(rms[at]), float(lean[at])


def beside(index: Index, shape: tuple[int, ...], count: int) -> Iterator[Index]:
    """Up to so many regions on each side of one, along the last axis on which it is cut."""
    cut = [axis for axis, own in enumerate(index) if len(range(shape[axis])[own]) < shape[axis]]
    for axis in cut[-1:]:
        start, width = index[axis].start, index[axis].stop - index[axis].start
        for other in range(start - count * width, start + (count + 1) * width, width):
            if other != start and 0 <= other < shape[axis]:
                yield (*index[:axis], slice(other, other + width), *index[axis + 1 :])


def named(index: Index, shape: tuple[int, ...]) -> str:
    """A region as it would be indexed, such as "[:, 2048:4096, :]"."""

    def part(own: slice, size: int) -> str:
        if own.stop - own.start == size:
            return ":"
        return str(own.start) if own.stop - own.start == 1 else f"{own.start}:{own.stop}"

    return f"[{', '.join(map(part, index, shape))}]"


def _cuts(fields: Sequence[np.ndarray]) -> Iterator[tuple[list[int], int, np.ndarray]]:
    """Each way to cut an output up: the axes, the step along the last, and each part's sums."""
    leading = list(range(fields[0].ndim - 1))
    rows = np.stack([field.sum(-1, dtype=np.float64) for field in fields])
    by_axis = [rows.sum(tuple(a + 1 for a in leading if a != axis)) for axis in leading]
    by_axis.append(np.stack([field.sum(tuple(leading), dtype=np.float64) for field in fields]))
    yield [], 1, by_axis[0].sum(1)
    cuts = [([axis], sums) for axis, sums in enumerate(by_axis)]
    if len(leading) > 1:  # within each head, say
        cuts.append((leading, rows))
    for axes, sums in cuts:
        length = sums.shape[-1]
        for step in sorted({n for n in (*BLOCKS, -(-length // 2)) if n < max(length, 2)})[::-1]:
            yield axes, step, np.add.reduceat(sums, np.arange(0, length, step), -1)
