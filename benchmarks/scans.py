"""LiDAR scans as sites: read from a point file, or else made up."""

from pathlib import Path

import numpy as np

VOXEL = 0.05  # metres

# A layer's stride (none for a submanifold one), and its channels in and out. Windows are 3 x 3 x 3.
LAYERS = [(2, 32, 64), (None, 64, 64), (None, 128, 128)]

_PLY_TYPES = {"float": "f4", "double": "f8", "char": "i1", "uchar": "u1", "short": "i2"}
_PLY_TYPES |= {"ushort": "u2", "int": "i4", "uint": "u4"}


def sites_of(path: Path | None, copies: int = 1) -> tuple[np.ndarray, list[int]]:
    """The occupied voxels, so many times over as a batch, and their grid."""
    try:
        points = read_points(path) if path else synthetic_scan()
    except (OSError, ValueError, IndexError, TypeError) as error:
        raise SystemExit(f"cannot read points from {path}: {error}") from None
    points = points[np.isfinite(points).all(1) & points.any(1)]  # the origin stands for no echo
    if not len(points):
        raise SystemExit(f"{path} holds no points")
    voxels = np.unique(np.floor(points / VOXEL).astype(np.int64), axis=0)
    voxels -= voxels.min(0)
    batch = np.repeat(np.arange(copies), len(voxels))
    sites = np.column_stack([batch, np.tile(voxels, (copies, 1))])
    return sites.astype(np.int32), (voxels.max(0) + 1).tolist()


def read_points(path: Path) -> np.ndarray:
    """[points, 3], from PLY, KITTI's .bin, .npy, or text with a point a line."""
    match path.suffix.lower():
        case ".ply":
            return _read_ply(path.read_bytes())
        case ".bin":
            table = np.fromfile(path, "<f4").reshape(-1, 4)
        case ".npy":
            table = np.load(path)
        case _:
            lines = path.read_text("utf-8-sig").replace(",", " ").splitlines()
            table = np.genfromtxt(lines, ndmin=2)  # a heading reads as NaN
    return table[:, [0, 1, 2]]


def _read_ply(content: bytes) -> np.ndarray:
    header, _, rest = content.partition(b"end_header")
    body, lines = rest.partition(b"\n")[2], [line.split() for line in header.decode().splitlines()]
    form = next((words[1] for words in lines if words[:1] == ["format"]), "")
    starts = [n for n, words in enumerate(lines) if words[:1] == ["element"]] + [len(lines)]
    _, element, count = lines[starts[0]]
    if element != "vertex":
        raise ValueError("its first element is not the vertices")
    order = ">" if form == "binary_big_endian" else "<"
    fields = [words[1:] for words in lines[starts[0] : starts[1]] if words[:1] == ["property"]]
    dtype = np.dtype(
        [(name, np.dtype(_PLY_TYPES.get(kind, kind)).newbyteorder(order)) for kind, name in fields]
    )
    if form == "ascii":
        vertices = np.loadtxt(body.splitlines(), dtype, max_rows=int(count), ndmin=1)
    else:
        vertices = np.frombuffer(body, dtype, int(count))
    return np.column_stack([vertices[axis] for axis in "xyz"])


def synthetic_scan() -> np.ndarray:
    """A spinning scanner of 32 beams, 1.7 m over the floor of a yard with walls and pillars."""
    rng = np.random.default_rng(0)
    up, around = np.meshgrid(
        np.radians(np.linspace(-30, 10, 32)), np.radians(np.arange(0, 360, 1 / 6))
    )
    rays = np.stack([np.cos(up) * np.cos(around), np.cos(up) * np.sin(around), np.sin(up)], -1)
    rays = rays.reshape(-1, 1, 3) + 1e-9
    yard = np.array([[-14, -4, -1.7], [20, 6, 30]])
    reach = (yard / rays).max(1).min(1)
    for centre in rng.uniform(yard[0, :2], yard[1, :2], (24, 2)):
        if np.hypot(*centre) > 2:
            ends = np.array([[*(centre - 0.4), -1.7], [*(centre + 0.4), 2]]) / rays
            enters, leaves = ends.min(1).max(1), ends.max(1).min(1)
            reach = np.where((enters > 0) & (enters < leaves), np.minimum(reach, enters), reach)
    return rays[:, 0] * (reach + rng.normal(0, 0.02, len(reach)))[:, None]
