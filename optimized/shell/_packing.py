"""A model and a state as the kernels read them. Their structs have the same fields, in order."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

Arrays = Mapping[str, np.ndarray]

MOST_UNKNOWNS = 65  # of a stick of 32 elements

MATRICES = "airy", "from_load", "from_current", "from_previous"
PLACES = "strike_row", "strike_angle", "pickup_row", "pickup_angle"
FACTORS = (
    "time_step", "radial_first", "radial_second", "angular_first", "angular_second",
    "stretch_stiffness", "curvature", "load_scale", "force_scale", "contact_stiffness",
    "contact_exponent", "gap", "stick_weight", "downswing", "upswing", "miss_depth",
)  # fmt: skip
COUNTS = "step", "phase", "stroke", "hold", "in_contact", "active"
MEASURES = "hand_velocity", "target_speed", "peak_compression"

CONSTANTS = np.dtype(
    [(name, "i4") for name in ("rows", "angles", "unknowns", "strokes", "hold_steps", *PLACES)]
    + [(name, "f4") for name in FACTORS]
)
PLAYER = np.dtype(
    [
        *((name, "i4") for name in COUNTS),
        *((name, "f4") for name in MEASURES),
        ("hand", "f4", 3),
        ("stick", "f4", (3, MOST_UNKNOWNS)),
    ]
)
STROKE = np.dtype([("start", "i4"), ("speed", "f4"), ("contact_velocity", "f4")])


@dataclass(frozen=True)
class Grid:
    rows: int
    angles: int

    @property
    def wavenumbers(self) -> int:
        return self.angles // 2 + 1

    @property
    def most_parts(self) -> int:
        """Each part owns some rings and some wavenumbers, so each hears from every other."""
        return min(self.rows, self.wavenumbers)


@dataclass(frozen=True)
class PackedModel:
    grid: Grid
    constants: np.ndarray
    quads: np.ndarray  # the analysis, the synthesis, and then each wavenumber's four matrices
    tables: np.ndarray  # the inverse radii, and then the stick's columns
    strokes: np.ndarray  # with one more that never starts, since a buffer cannot be empty


@dataclass(frozen=True)
class PackedState:
    fields: np.ndarray  # the displacement's ring, and the spectrum's
    player: np.ndarray
    strokes: np.ndarray
    peak: np.ndarray


def padded(size: int) -> int:
    return -(-size // 4) * 4


def pack_model(model: Arrays) -> PackedModel:
    grid, unknowns = (
        Grid(*map(len, (model["inverse_radius"], model["fourier"]))),
        len(model["stick_current"]),
    )
    sizes = grid.rows, grid.angles, unknowns, len(model["stroke_start"])
    constants = np.array(
        (*sizes, *(model[n] for n in ("hold_steps", *PLACES, *FACTORS))), CONSTANTS
    )
    matrices = model["fourier"].T, model["fourier"], np.stack([model[n] for n in MATRICES], axis=1)
    stick = model["stick_drive"], model["stick_current"].T, model["stick_previous"].T
    strokes = np.zeros(len(model["stroke_start"]) + 1, STROKE)
    strokes["start"][:-1], strokes["speed"][:-1] = model["stroke_start"], model["stroke_speed"]
    return PackedModel(
        grid,
        constants,
        np.concatenate([_in_quads(matrix).ravel() for matrix in matrices]),
        np.concatenate([model["inverse_radius"], np.concatenate(stick).ravel()]),
        strokes,
    )


def pack_state(model: PackedModel, state: Arrays) -> PackedState:
    player, strokes = np.zeros((), PLAYER), model.strokes.copy()
    for name in (*COUNTS, *MEASURES, "hand"):
        player[name] = state[name]
    player["stick"][:, : state["stick"].shape[1]] = state["stick"]
    strokes["contact_velocity"][:-1] = state["contact_velocity"]
    fields = np.stack([state["displacement"], state["spectrum"]])
    return PackedState(fields, player, strokes, np.array(state["peak_displacement"]))


def unpack_state(model: PackedModel, packed: PackedState) -> dict[str, Any]:
    state = {name: packed.player[name] for name in (*COUNTS, *MEASURES, "hand")}
    state["stick"] = packed.player["stick"][:, : model.constants["unknowns"]]
    state["displacement"], state["spectrum"] = packed.fields
    state["contact_velocity"] = packed.strokes["contact_velocity"][:-1]
    state["peak_displacement"] = packed.peak
    return {name: np.array(value) for name, value in state.items()}


def _in_quads(matrices: np.ndarray) -> np.ndarray:
    """[..., term // 4, row, 4], so that threads on neighbouring rows read neighbouring vectors."""
    *stack, rows, terms = matrices.shape
    wide = np.zeros((*stack, rows, padded(terms)), np.float32)
    wide[..., :terms] = matrices
    return wide.reshape(*stack, rows, -1, 4).swapaxes(-2, -3)
