"""A whole scan as case files of the sparse convolution's ops, for `oracle check --case`.

python -m benchmarks.scan_cases FOLDER [POINT_FILE]
"""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.scans import LAYERS, sites_of
from oracle.model.case import Case
from oracle.storage.case_files import encode_case
from oracle.suite.sparse_cases import Scene, rulebook_of

WINDOW = {"k0": 3, "k1": 3, "k2": 3}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("points", type=Path, nargs="?", help="by default, a synthetic scan")
    arguments, rng = parser.parse_args(), np.random.default_rng(0)
    sites, grid = sites_of(arguments.points)
    arguments.folder.mkdir(parents=True, exist_ok=True)

    def save(op: str, label: str, arrays: dict, scalars: dict, **dims: int) -> None:
        case = Case(arrays, scalars, {"points": len(sites), **dims, **WINDOW})
        path = arguments.folder / f"{op}{label}.safetensors"
        path.write_bytes(encode_case(op, case))
        print(path)

    place = {"sites": sites, "grid": np.int32(grid)}
    halving = {"stride": np.int32([2] * 3), "padding": np.int32([1] * 3)}
    save("sparse_conv_rulebook", "", place | halving, WINDOW)
    save("sparse_conv_submanifold_rulebook", "", place, WINDOW)
    for stride, ci, co in LAYERS:
        axes = (np.full(3, size) for size in (3, stride or 1, 1))
        codes, offsets = rulebook_of(Scene(sites, np.array(grid), *axes, keeps_sites=not stride))
        shapes = {"features": (len(sites), ci), "weight": (3, 3, 3, ci, co)}
        arrays = {
            name: rng.standard_normal(shape).astype(np.float16) for name, shape in shapes.items()
        }
        arrays |= {"sorted_indices": codes.astype(np.int32), "offsets": offsets.astype(np.int32)}
        save("sparse_conv", f"-{ci}-{co}", arrays, {}, ci=ci, co=co)
        arrays["grad_out"] = rng.standard_normal((len(offsets) - 1, co)).astype(np.float16)
        save("sparse_conv_grad", f"-{ci}-{co}", arrays, {}, ci=ci, co=co)


if __name__ == "__main__":
    main()
