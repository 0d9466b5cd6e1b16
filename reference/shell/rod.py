"""The stick, as Hermite beam elements. Each node has a height, and a slope times the element."""

import numpy as np

from .parameters import Stick

_MASS = np.array([[156, 22, 54, -13], [22, 4, 13, -3], [54, 13, 156, -22], [-13, -3, -22, 4]]) / 420
_STIFFNESS = np.array([[12, 6, -12, 6], [6, 4, -6, 2], [-12, -6, 12, -6], [6, 2, -6, 4]])


def rod_matrices(stick: Stick) -> np.ndarray:
    """Mass, damping and stiffness, stacked. Their last unknown is the height of the held node."""
    length, size = stick.length / stick.elements, 2 * stick.elements + 2
    line_density = stick.density * np.pi * stick.diameter**2 / 4
    rigidity = stick.young * np.pi * stick.diameter**4 / 64
    mass, stiffness = np.zeros((2, size, size))
    for first in range(0, size - 2, 2):
        own = np.s_[first : first + 4, first : first + 4]
        mass[own] += line_density * length * _MASS
        stiffness[own] += rigidity / length**3 * _STIFFNESS
    damping, held = stick.viscosity * stiffness, 2 * stick.held_node
    stiffness[held + 1, held + 1] += stick.grip_stiffness / length**2
    damping[held + 1, held + 1] += stick.grip_damping / length**2
    order = [*range(held), *range(held + 1, size), held]
    return np.stack([matrix[np.ix_(order, order)] for matrix in (mass, damping, stiffness)])
