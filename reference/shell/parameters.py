"""The physical parameters, in SI units."""

import math
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any, NamedTuple

FIRST_ROW = 3  # rows 0 and 1 stay zero, and row 2 mirrors this one through the pole


@dataclass(frozen=True, kw_only=True)
class Shell:
    """A spherical cap with a free rim, on a soft mount at its centre. The defaults are bronze."""

    rows: int = 32  # of the grid. Four of them are not on the shell.
    angles: int = 50
    radius: float = 0.2
    thickness: float = 1e-3
    young: float = 110e9
    density: float = 8600.0
    poisson: float = 0.33
    curvature: float = 1.0  # 1/m; 0 is a flat plate
    time_weight: float = 0.0  # the share of the bending force that is taken at the present step
    loss: float = 1.0  # 1/s, at every frequency
    viscosity: float = 2e-8  # s; its loss grows with the square of the frequency
    mount_radius: float = 0.02
    mount_stiffness: float = 1e9  # Pa/m
    mount_damping: float = 1e5  # Pa s/m

    def __post_init__(self) -> None:
        _require_numbers(self, "radius", "thickness", "young", "density")
        _require(self.rows >= 8 and self.angles >= 3, "a shell needs 8 rows and 3 angles, or more")
        _require(self.poisson < 0.5, "poisson must be below 0.5")
        _require_stable_weight(self)

    @property
    def bending_stiffness(self) -> float:
        return self.young * self.thickness**3 / (12 * (1 - self.poisson**2))

    @property
    def strike(self) -> tuple[int, int]:
        """A row and an angle: three quarters of the way out."""
        return FIRST_ROW + (3 * (self.rows - 5) + 2) // 4, 0

    @property
    def pickup(self) -> tuple[int, int]:
        return self.rows - 4, (3 * self.angles + 5) // 10


@dataclass(frozen=True, kw_only=True)
class Stick:
    """A uniform rod that bends. The hand holds one node, through a spring against turning."""

    length: float = 0.4
    diameter: float = 0.014
    young: float = 15e9
    density: float = 800.0
    elements: int = 8
    held_node: int = 2
    viscosity: float = 1e-5  # s
    grip_stiffness: float = 60.0  # N m/rad
    grip_damping: float = 0.1  # N m s/rad
    time_weight: float = 0.4

    def __post_init__(self) -> None:
        _require_numbers(self, "length", "diameter", "young", "density", "elements")
        _require(self.held_node < self.elements, "held_node must come before the stick's tip")
        _require_stable_weight(self)


@dataclass(frozen=True, kw_only=True)
class Contact:
    """The force is stiffness * compression^exponent. The tip rests `gap` above the shell."""

    stiffness: float = 5e7
    exponent: float = 1.5
    gap: float = 0.01

    def __post_init__(self) -> None:
        _require_numbers(self, "stiffness")
        _require(self.exponent >= 1, "the contact's exponent must be at least 1")


@dataclass(frozen=True, kw_only=True)
class Hand:
    downswing: float = 400.0  # m/s^2
    upswing: float = 800.0  # m/s^2
    miss_depth: float = 0.03  # it turns back here if the stick has touched nothing
    hold_steps: int = 44  # that it keeps going after the touch

    def __post_init__(self) -> None:
        _require_numbers(self, "downswing", "upswing", "miss_depth")
        _require(self.hold_steps < 2**31, "hold_steps must fit in 32 bits")


class Stroke(NamedTuple):
    """It begins at this step, or once the stroke before it has ended."""

    start: int
    speed: float  # m/s, of the hand


def _require(holds: bool, message: str) -> None:
    if not holds:
        raise ValueError(message)


def _require_numbers(parameters: Any, *positive: str) -> None:
    """None may be negative."""
    for field in fields(parameters):
        value, name = getattr(parameters, field.name), f"{type(parameters).__name__}.{field.name}"
        kind, word = (Integral, "an integer") if field.type is int else (Real, "a finite number")
        _require(isinstance(value, kind) and math.isfinite(value), f"{name} must be {word}")
        if field.name in positive:
            _require(value > 0, f"{name} must be positive, not {value}")
        _require(value >= 0, f"{name} must not be negative, but is {value}")


def _require_stable_weight(parameters: Shell | Stick) -> None:
    name = type(parameters).__name__
    _require(parameters.time_weight <= 0.5, f"{name}.time_weight above 0.5 is unstable")
