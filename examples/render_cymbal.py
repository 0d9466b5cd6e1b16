"""Strike a cymbal a few times, and save the sound and its spectrogram.

python examples/render_cymbal.py [cymbal.wav] [--seconds 3] [--backend cuda]
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from rich.progress import track
from scipy import signal
from scipy.io import wavfile

from optimized.shell import BACKENDS, Simulation, Unavailable
from reference import shell

RATE = 44100
BLOCK = RATE // 20  # steps between two moves of the progress bar
STROKES = [(0.0, 0.7), (0.2, 2.0), (0.45, 5.0)]  # when, as a share of the whole, and m/s


def player(model, backend):
    """Its name, and a function that gives the next samples. With no GPU, JAX is the fastest."""
    for name in ["cuda", "wgsl_persistent"] if backend == "best" else {backend} - {"jax"}:
        try:
            own = Simulation(model, backend=name, fallback=backend != "best")
            return f"{own.backend} on {own.device_name}", lambda steps, own=own: own.run(steps)
        except Unavailable:
            if backend != "best":
                raise
    state = shell.at_rest(model)

    def play(steps):
        nonlocal state
        state, sound = shell.simulate(model, state, steps)
        return sound

    return "the JAX reference", play


def draw(sound, path):
    window = signal.get_window("hann", 2048)
    transform = signal.ShortTimeFFT(window, hop=256, fs=RATE, scale_to="magnitude")
    power = transform.spectrogram(sound)
    decibels = 10 * np.log10(power / power.max() + 1e-12)
    seconds = len(sound) / RATE

    figure = Figure(figsize=(9, 5.5), layout="constrained")
    wave, levels = figure.subplots(2, sharex=True, height_ratios=[1, 3])
    wave.plot(np.arange(len(sound)) / RATE, sound, linewidth=0.3)
    wave.set(ylabel="acceleration, m/s²", title="A struck cymbal, at the pickup")
    times, kilohertz = transform.t(len(sound)), transform.f / 1000
    mesh = levels.pcolormesh(times, kilohertz, decibels, vmin=-90, vmax=0, cmap="magma")
    levels.set(xlim=(0, seconds), ylim=(0, 12), xlabel="time, s", ylabel="frequency, kHz")
    figure.colorbar(mesh, ax=levels, label="dB below the loudest")
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("wav", nargs="?", type=Path, default=Path("cymbal.wav"))
    parser.add_argument("--seconds", type=float, default=3.0)
    parser.add_argument("--backend", choices=["best", "jax", *BACKENDS], default="best")
    options = parser.parse_args()
    if not 0.1 <= options.seconds <= 3600:
        parser.error("--seconds must be from 0.1 to 3600")
    if options.wav.suffix != ".wav" or not options.wav.parent.is_dir():
        parser.error(f"{options.wav} must be a .wav file, in a folder that exists")

    steps = round(options.seconds * RATE)
    strokes = [shell.Stroke(int(share * steps), speed) for share, speed in STROKES]
    try:
        name, play = player(shell.in_float32(shell.build_model(strokes)), options.backend)
    except Unavailable as reason:
        parser.error(str(reason))
    blocks = track(range(0, steps, BLOCK), description=name)
    sound = np.concatenate([play(BLOCK).acceleration for _ in blocks])[:steps]

    wavfile.write(options.wav, RATE, np.round(30000 * sound / np.abs(sound).max()).astype(np.int16))
    draw(sound, options.wav.with_suffix(".png"))
    print(f"wrote {options.wav} and {options.wav.with_suffix('.png')}")


if __name__ == "__main__":
    main()
