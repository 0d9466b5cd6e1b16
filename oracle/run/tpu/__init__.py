"""Pallas TPU kernels on the CPU, in JAX's simulator. What it would only print becomes a failure.

JAX offers no hooks for this, so the worker patches the simulator's internals.
"""

from .patches import install
from .self_test import find_flaw
from .watch import call, cannot_model, watched

__all__ = ["call", "cannot_model", "find_flaw", "install", "watched"]
