"""Wall-clock time for one second of the struck shell's sound, on each back end and in JAX.

python -m benchmarks.shell [--grids 32x50 64x64] [--batches 7 14 28 35 105]
"""

import argparse
import os
from functools import partial

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import numpy as np

from optimized.shell import BACKENDS, Batch, Simulation, Unavailable
from oracle.worker.frameworks import Framework
from oracle.worker.timing.stopwatch import Stopwatch, in_turns
from reference import shell

RATE = 44100
STROKES = [(0, 2.0), (11025, 1.0), (22050, 4.0), (33075, 2.0)]


def model_of(rows, angles, thickness=1e-3):
    plate = shell.Shell(rows=rows, angles=angles, thickness=thickness)
    return shell.in_float32(shell.build_model(STROKES, plate))


def seconds_for(runs, repeats):
    """Each run's median time, from rest until its sound is on the host."""
    times = in_turns(Stopwatch(Framework()).whole, runs, repeats)
    return {name: microseconds / 1e6 for name, microseconds in times.items()}


def second_of(simulation, at_rest):
    simulation.load(at_rest)
    return simulation.run(RATE).acceleration


def second_in_jax(model):
    return np.asarray(shell.simulate(model, shell.at_rest(model), RATE)[1].acceleration)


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
        times = seconds_for({name: run for name, (_, run) in runs.items()}, options.repeats)
        for name, (device, run) in runs.items():
            seconds, peer = times[name], times["JAX, jitted"]
            level = 10 * np.log10(np.mean(np.square(run(), dtype=float)))
            figures = f"{1e6 * seconds / RATE:.2f} | {1 / seconds:.2f} | {peer / seconds:.1f}"
            print(f"| {grid[0]} x {grid[1]} | {name} | {device} | {figures} | {level:.2f} |")

    models = [model_of(*grids[0], x) for x in np.linspace(1e-3, 2e-3, max(options.batches or [0]))]
    for count in options.batches:
        batch = Batch(models[:count])
        run = partial(second_of, batch, [None] * count)
        seconds = seconds_for({count: run}, options.repeats)[count]
        print(f"a batch of {count}: {count / seconds:.0f} seconds of sound a second")


if __name__ == "__main__":
    main()
