"""Point clouds and rulebooks, aimed at the faults of sparse convolutions.

Each choice is drawn before anything whose size varies, and a cloud's first points do not depend on
how many follow. So a case keeps its character while it shrinks.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from oracle import Values

FLOATS = ["float32", "float16", "bfloat16"]
NON_FINITE = ["nan", "inf", "-inf"]
KINDS = ("strided", "strided", "submanifold", "submanifold", "repeated", "any")
# Cells in all of a batch's output grids: a few, or just past what a narrow key can tell apart.
CELLS = (0, 0, 0, 0, 2**25, 1.1 * 2**31, 1.1 * 2**31, 1.1 * 2**32, 2**60)
MOST_CANDIDATES = 2**22  # of a larger case, only the last rows are in pairs

Case = dict[str, Any]


@dataclass(frozen=True)
class Scene:
    """A batch of point clouds, with the geometry of one convolution over them."""

    sites: np.ndarray
    grid: np.ndarray
    window: np.ndarray
    stride: np.ndarray
    padding: np.ndarray
    keeps_sites: bool  # only positions that are input sites become outputs


def scene(
    rng: np.random.Generator, points: int, extents: Iterable[int], keeps_sites: bool, repeats: bool
) -> Scene:
    window = np.array([*extents])
    stride, padding = rng.choice([1, 1, 2, 2, 2, 3], 3), (rng.random(3) * window).astype(int)
    if keeps_sites:
        stride, padding = np.ones(3, int), window // 2
    margins = rng.integers(0, 3, (2, 3)) * (rng.random() < 0.5)  # or sites touch every face
    cells, is_sorted = rng.choice(CELLS), rng.random() < 0.2
    first_batch, batches = rng.choice([0, 0, 0, 0, 3, 256]), rng.choice([1, 1, 2, 3])

    positions = _cloud(rng.spawn(1)[0], points, window)
    batch = first_batch + rng.spawn(1)[0].integers(0, batches, points)
    batch[:2] = first_batch + batches - 1
    sites = np.column_stack([batch, positions - positions.min(0, initial=0) + margins[0]])
    if repeats:
        sites[1::3] = sites[:-1:3]
    grid = np.maximum(sites[:, 1:].max(0, initial=0) + 1 + margins[1], window - 2 * padding)
    if cells:  # the cloud goes to the far corner, but for one point
        side = int(np.ceil(np.cbrt(cells / (first_batch + batches))))
        shift = np.maximum(side * stride - grid, 0)
        sites[:, 1:] += shift
        sites[2:3, 1:] *= not shift.any()
        grid = grid + shift
    sites = sites[np.lexsort(sites.T[::-1])] if is_sorted else sites
    return Scene(sites.astype(np.int32), grid, window, stride, padding, keeps_sites)


def _cloud(rng: np.random.Generator, points: int, window: np.ndarray) -> np.ndarray:
    """Distinct positions, which begin at the origin."""
    kind = rng.choice(["clump", "clump", "walk", "walk", "sheet", "isolated", "islands"])
    flat = np.arange(3) != rng.integers(3) if kind == "sheet" else np.ones(3, bool)
    if kind in ("clump", "sheet"):  # a sheet leaves most taps unused
        side = int(np.ceil(points ** (1 / flat.sum())))
        cells = np.indices(np.where(flat, side, 1).tolist()).reshape(3, -1).T
        return cells[np.argsort(cells.max(1), kind="stable")][:points]
    draws = rng.random((8 * points, 4))
    steps = np.rint((2 * draws[:, :3] - 1) * np.maximum(window // 2, 1)).astype(int)
    leaps = draws[:, 3] < {"walk": 0, "islands": 0.2, "isolated": 1}[kind]
    steps[leaps, 0] = window[0] + 1
    steps[:1] = 0
    visited = np.cumsum(steps, 0)
    # Should the walk keep coming back, a straight line makes up the number.
    line = visited.max(0, initial=0) + np.arange(1, points + 1)[:, None] * [0, 0, 1]
    visited = np.concatenate([visited, line])
    moved = visited - visited.min(0, initial=0)
    cells = np.ravel_multi_index(tuple(moved.T), moved.max(0, initial=0) + 1)
    return visited[np.sort(np.unique(cells, return_index=True)[1])[:points]]


def rulebook_of(scene: Scene) -> tuple[np.ndarray, np.ndarray]:
    """A scene's sorted indices and offsets. It is NumPy, as JAX would compile for each shape."""
    taps = np.indices(scene.window.tolist()).reshape(3, -1).T
    extent = (scene.grid + 2 * scene.padding - scene.window) // scene.stride + 1
    q, rest = np.divmod(scene.sites[:, None, 1:] + scene.padding - taps, scene.stride)
    is_live = ((rest == 0) & (q >= 0) & (q < extent)).all(-1)
    scales = np.cumprod([1, *(extent + 1)[::-1]])[::-1]
    keys = np.where(is_live, scene.sites[:, :1] * scales[0] + q @ scales[1:], -1).ravel()
    outputs = scene.sites @ scales if scene.keeps_sites else np.unique(keys[keys >= 0])
    order = np.argsort(outputs)
    place = np.minimum(np.searchsorted(outputs[order], keys), len(outputs) - 1)
    rows = np.where(outputs[order][place] == keys, order[place], -1) if len(outputs) else keys
    counts = np.bincount(rows + 1, minlength=len(outputs) + 1)
    return np.argsort(rows, kind="stable"), np.cumsum(counts)


def _any_rulebook(
    rng: np.random.Generator, points: int, taps: int
) -> tuple[np.ndarray, np.ndarray]:
    """A rulebook that no geometry gives: pairs repeat and crowd one row, and groups are empty."""
    crowded, pairs_each = rng.random(3) < 0.4, rng.choice([1, 3, 8])
    outputs = max(int(points * rng.choice([0.3, 1, 2])), 1)
    pairs = min(pairs_each * points, points + 64)
    i, k, j = (
        np.where(
            is_crowded & (rng.random(pairs) < 0.7), size - 1, rng.integers(0, max(size, 1), pairs)
        )
        for is_crowded, size in zip(crowded, (points, taps, outputs), strict=True)
    )
    return (i * taps + k)[np.argsort(j)], np.cumsum(np.bincount(j + 1, minlength=outputs + 1))


def _disguised(
    rng: np.random.Generator, codes: np.ndarray, offsets: np.ndarray, limit: int
) -> tuple[np.ndarray, np.ndarray]:
    """The same pairs, in any order within a group, between dead entries that look live or wild."""
    (before, after), is_wild = rng.choice([0, 1, 5], 2), rng.random() < 0.3
    groups = np.searchsorted(offsets, np.arange(len(codes)), side="right")
    codes = codes[np.lexsort([rng.random(len(codes)), groups])]
    dead = rng.integers(0, max(limit, 1), before + after)
    dead = rng.choice([-1, limit, 2**31 - 1, -(2**31)], len(dead)) if is_wild else dead
    return np.concatenate([dead[:before], codes, dead[before:]]), offsets + before


def gradient_case(
    rng: np.random.Generator, dims: Any, kinds: Sequence[str] = KINDS, finite_weight: bool = False
) -> Case:
    if not kinds or not set(kinds) <= set(KINDS):
        raise ValueError(f"kinds is a list from {sorted(set(KINDS))}, not {kinds!r}")
    kind = rng.choice(kinds)
    window, taps = (dims.k0, dims.k1, dims.k2), dims.k0 * dims.k1 * dims.k2
    is_disguised = rng.random() < 0.5
    geometry, disguise = rng.spawn(2)
    points = min(dims.points, MOST_CANDIDATES // taps)
    if kind == "any":
        codes, offsets = _any_rulebook(geometry, points, taps)
    else:
        own = scene(geometry, points, window, kind == "submanifold", kind == "repeated")
        codes, offsets = rulebook_of(own)
    codes += (dims.points - points) * taps
    if is_disguised:
        codes, offsets = _disguised(disguise, codes, offsets, dims.points * taps)

    i, k = np.divmod(codes[offsets[0] : offsets[-1]], taps)
    inputs_used = np.bincount(i, minlength=dims.points)[:, None] > 0
    taps_used = np.bincount(k, minlength=taps).reshape(*window, 1, 1) > 0
    outputs_used = np.diff(offsets)[:, None] > 0
    like: Case = {"dtype_of": "features", "specials": NON_FINITE}
    weight: Case = {"dtype_of": "features"} if finite_weight else {"used": taps_used, **like}
    return {
        "features": Values((dims.points, dims.ci), FLOATS, specials=NON_FINITE, used=inputs_used),
        "weight": Values((*window, dims.ci, dims.co), **weight),
        "grad_out": Values((len(outputs_used), dims.co), used=outputs_used, **like),
        "sorted_indices": codes.astype(np.int32),
        "offsets": offsets.astype(np.int32),
    }


def forward_case(rng: np.random.Generator, dims: Any, **options: Any) -> Case:
    return {n: x for n, x in gradient_case(rng, dims, **options).items() if n != "grad_out"}


def strided_sites(rng: np.random.Generator, dims: Any) -> Case:
    repeats = rng.random() < 0.25
    own = scene(rng, dims.points, _window(dims).values(), keeps_sites=False, repeats=repeats)
    arrays = {name: getattr(own, name) for name in ("sites", "grid", "stride", "padding")}
    return {name: x.astype(np.int32) for name, x in arrays.items()} | _window(dims)


def submanifold_sites(rng: np.random.Generator, dims: Any) -> Case:
    own = scene(rng, dims.points, _window(dims).values(), keeps_sites=True, repeats=False)
    return {"sites": own.sites, "grid": own.grid.astype(np.int32), **_window(dims)}


def _window(dims: Any) -> Case:
    return {name: dims[name] for name in ("k0", "k1", "k2")}
