"""Wall-clock time for one second of the struck shell's sound, on each back end and in JAX.

python -m benchmarks.shell [--grids 32x50 64x64] [--batches 7 14 28 35 105]
"""

import argparse
import os
import statistics
import time
from functools import partial

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import numpy as np

from optimized.shell import BACKENDS, Batch, Simulation, Unavailable
from reference import shell

RATE = 44100
STROKES = [(0, 2.0), (11025, 1.0), (22050, 4.0), (33075, 2.0)]


def model_of(rows, angles, thickness=1e-3):
    plate = shell.Shell(rows=rows, angles=angles, thickness=thickness)
    return shell.in_float32(shell.build_model(STROKES, plate))


def timed(run, repeats):
    """The median seconds, from rest until the sound is on the host, and that sound's level."""
    seconds = []
    for _ in range(1 + repeats):  # the first compiles
        start = time.perf_counter()
        sound = run()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[1:]), 10 * np.log10(np.mean(np.square(sound, dtype=float)))


def second_of(simulation, at_rest):
    simulation.load(at_rest)
    return simulation.run(RATE).acceleration


def second_in_jax(model):
    return shell.simulate(model, shell.at_rest(model), RATE)[1].acceleration


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--grids", nargs="+", default=["32x50", "64x64"])
    parser.add_argument("--batches", nargs="*", type=int, default=[7, 14, 28, 35, 105])
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    grids = [tuple(map(int, grid.split("x"))) for grid in options.grids]

    print("| grid | back end | device | us a step | x real time | x JAX | level, dB |")
    for grid in grids:
        model = model_of(*grid)
        runs = {"JAX, jitted": (jax.devices()[0].device_kind, partial(second_in_jax, model))}
        for backend in BACKENDS:
            try:
                own = Simulation(model, backend=backend, fallback=False)
                runs[backend] = own.device_name, partial(second_of, own, None)
            except Unavailable as reason:
                print(f"{backend} is not run: {reason}")
        peer = None
        for name, (device, run) in runs.items():
            seconds, level = timed(run, options.repeats)
            peer = peer or seconds
            figures = f"{1e6 * seconds / RATE:.2f} | {1 / seconds:.2f} | {peer / seconds:.1f}"
            print(f"| {grid[0]} x {grid[1]} | {name} | {device} | {figures} | {level:.2f} |")

    models = [model_of(*grids[0], x) for x in np.linspace(1e-3, 2e-3, max(options.batches or [0]))]
    for count in options.batches:
        batch = Batch(models[:count])
        seconds, _ = timed(partial(second_of, batch, [None] * count), options.repeats)
        print(f"a batch of {count}: {count / seconds:.0f} seconds of sound a second")


if __name__ == "__main__":
    main()
