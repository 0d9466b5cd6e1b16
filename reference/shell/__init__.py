"""A stick, moved by a hand, strikes a shallow von Karman shell: a cymbal.

`build_model` turns physical parameters into float64 operators. `run` steps a `State` in pure JAX.
"""

from .model import Model, State, at_rest, build_model, displaced, in_float32
from .parameters import Contact, Hand, Shell, Stick, Stroke
from .step import Sound, run, simulate, step

__all__ = [
    "Contact",
    "Hand",
    "Model",
    "Shell",
    "Sound",
    "State",
    "Stick",
    "Stroke",
    "at_rest",
    "build_model",
    "displaced",
    "in_float32",
    "run",
    "simulate",
    "step",
]
