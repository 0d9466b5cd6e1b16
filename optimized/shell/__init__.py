"""A struck cymbal, stepped in WGSL or CUDA. It needs NumPy, and wgpu or CuPy.

A model and a state are named tuples or mappings of arrays, as `reference.shell` makes them.
"""

from .errors import BlowUp, Incomplete, Unavailable
from .simulation import BACKENDS, Batch, Simulation, Sound

__all__ = ["BACKENDS", "Batch", "BlowUp", "Incomplete", "Simulation", "Sound", "Unavailable"]
