"""Checking a model and a state, since a kernel indexes by what they say."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from ._packing import COUNTS, FACTORS, MATRICES, MEASURES, MOST_UNKNOWNS, PLACES, Arrays

LAST_STEP = 2**31 - 8  # some thirteen hours of sound

Shapes = dict[str, tuple[int, ...]]


def checked_model(model: Any) -> Arrays:
    """In float32 and int32."""
    given = _by_name("model", model)
    keys = "inverse_radius", "fourier", "stick_current", "stroke_start"
    rows, angles, unknowns, strokes = (next(iter(np.shape(given.get(n, 0))), 0) for n in keys)
    shapes: Shapes = {
        "fourier": (angles, angles),
        "inverse_radius": (rows,),
        **dict.fromkeys(MATRICES, (angles // 2 + 1, rows, rows)),
        **dict.fromkeys(["stick_current", "stick_previous"], (unknowns, unknowns)),
        "stick_drive": (4, unknowns),
        **dict.fromkeys(["stroke_start", "stroke_speed"], (strokes,)),
        **dict.fromkeys([*FACTORS, *PLACES, "hold_steps"], ()),
    }
    own = _converted("model", given, shapes, [*PLACES, "hold_steps", "stroke_start"])
    _require(rows >= 8 and angles >= 3, "a shell needs 8 rows and 3 angles, or more")
    _require(
        2 <= unknowns <= MOST_UNKNOWNS,
        f"a stick may have 2 to {MOST_UNKNOWNS} unknowns (32 elements), not {unknowns}",
    )
    _require(3 <= own["strike_row"] < rows - 1, f"strike_row must be from 3 to {rows - 2}")
    _require(0 <= own["pickup_row"] < rows, f"pickup_row must be from 0 to {rows - 1}")
    for name in "strike_angle", "pickup_angle":
        _require(0 <= own[name] < angles, f"{name} must be from 0 to {angles - 1}")
    for name in "stroke_speed", "time_step", "downswing", "upswing":
        _require((own[name] > 0).all(), f"{name} must be positive")
    return own


def checked_state(model: Arrays, state: Any | None) -> Arrays:
    """None is the state at rest."""
    ring = 3, len(model["inverse_radius"]), len(model["fourier"])
    shapes: Shapes = {
        **dict.fromkeys(["displacement", "spectrum"], ring),
        "stick": (3, len(model["stick_current"])),
        "hand": (3,),
        "contact_velocity": model["stroke_start"].shape,
        **dict.fromkeys([*COUNTS, *MEASURES, "peak_displacement"], ()),
    }
    at_rest = {name: np.zeros(shape, int) for name, shape in shapes.items()}
    own = _converted(
        "state", at_rest if state is None else _by_name("state", state), shapes, COUNTS
    )
    _require(0 <= own["step"] <= LAST_STEP, f"step must be from 0 to {LAST_STEP}")
    _require(0 <= own["phase"] <= 5, "phase must be from 0 to 5")
    _require(own["stroke"] >= 0, "stroke must not be negative")
    _require(not np.signbit(own["peak_displacement"]), "peak_displacement must not be negative")
    moves = own["displacement"].any() or own["spectrum"].any()
    _require(own["active"] or not moves, "a shell that is displaced must have active=1")
    _require(
        own["target_speed"] > 0 or not own["phase"], "a stroke's target_speed must be positive"
    )
    live = [(own["step"] - back) % 3 for back in (0, 1)]
    heights = own["displacement"][live].astype(float)
    error = np.abs(heights - own["spectrum"][live] @ model["fourier"].T.astype(float)).max()
    _require(
        error <= 1e-3 * np.abs(heights).max() + 1e-30,
        "spectrum must be the displacement in the Fourier basis, at this step and the last",
    )
    return own


def _by_name(what: str, record: Any) -> Mapping[str, Any]:
    if not isinstance(record, Mapping) and not hasattr(record, "_asdict"):
        raise TypeError(f"a {what} is a named tuple or a mapping, not {type(record).__name__}")
    return record if isinstance(record, Mapping) else record._asdict()


def _converted(
    what: str, given: Mapping[str, Any], shapes: Shapes, whole: Collection[str]
) -> Arrays:
    _require(not (lacks := shapes.keys() - given.keys()), f"the {what} lacks {sorted(lacks)}")
    arrays = {}
    for name, shape in shapes.items():
        value = np.asarray(given[name])
        _require(value.shape == shape, f"{name} must be {list(shape)}, not {list(value.shape)}")
        with np.errstate(all="ignore"):
            arrays[name] = value.astype(np.int32 if name in whole else np.float32)
        if name in whole:
            _require((arrays[name] == value).all(), f"{name} must hold 32-bit integers")
        _require(np.isfinite(arrays[name]).all(), f"{name} must be finite in float32")
    return arrays


def _require(holds: Any, message: str) -> None:
    if not holds:
        raise ValueError(message)
