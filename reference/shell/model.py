"""All that a step reads and writes, and how physical parameters become it."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .parameters import Contact, Hand, Shell, Stick, Stroke
from .plate import Radial, fourier_basis
from .rod import rod_matrices

TIP = -2  # among the stick's unknowns

Value = Any  # an array of NumPy's or JAX's, or a number


class Model(NamedTuple):
    """A stack of matrices has one for each wavenumber."""

    fourier: Value  # [angle, column]
    airy: Value  # [wavenumber, row, row]
    from_load: Value  # the implicit update's share of the load,
    from_current: Value  # of this step's spectrum,
    from_previous: Value  # and of the last step's
    inverse_radius: Value  # [row]
    stick_current: Value  # [unknown, unknown]
    stick_previous: Value
    stick_drive: Value  # [4, unknown]: by the hand's acceleration, speed and height; by the force
    stroke_start: Value  # [stroke]
    stroke_speed: Value
    time_step: Value
    radial_first: Value  # the factors of centred differences
    radial_second: Value
    angular_first: Value
    angular_second: Value
    stretch_stiffness: Value  # Young's modulus times the thickness
    curvature: Value
    load_scale: Value  # the time step squared, over the mass an area
    force_scale: Value  # one over the area that is struck
    contact_stiffness: Value
    contact_exponent: Value
    gap: Value
    stick_weight: Value
    downswing: Value
    upswing: Value
    miss_depth: Value
    hold_steps: Value
    strike_row: Value
    strike_angle: Value
    pickup_row: Value
    pickup_angle: Value


class State(NamedTuple):
    """At step k, slot k % 3 of the shell's rings is the present, and slot (k + 2) % 3 the stick's.

    In each ring, the slot before the present is the last step, and the slot after it is free.
    """

    step: Value
    displacement: Value  # [3, row, angle]
    spectrum: Value  # [3, row, column]: the displacement in the Fourier basis
    stick: Value  # [3, unknown]
    hand: Value  # [3]: its height at the last step, this one and the next
    hand_velocity: Value
    target_speed: Value
    phase: Value  # of the stroke; see hand.py
    stroke: Value  # how many have ended
    hold: Value  # steps left
    in_contact: Value
    active: Value  # 0 until the first touch, while the shell is all zeros
    peak_compression: Value
    peak_displacement: Value  # along the struck radius, at every 512th step
    contact_velocity: Value  # [stroke]: the tip's at its first touch, and 0 until then


def build_model(
    strokes: Iterable[Stroke | tuple[int, float]] = (),
    shell: Shell = Shell(),  # noqa: B008 - these are frozen
    stick: Stick = Stick(),  # noqa: B008
    contact: Contact = Contact(),  # noqa: B008
    hand: Hand = Hand(),  # noqa: B008
    sample_rate: float = 44100.0,
) -> Model:
    """In float64. It raises ValueError for parameters that cannot be stable."""
    if not 0 < sample_rate < np.inf:
        raise ValueError(f"sample_rate must be positive, not {sample_rate}")
    strokes = list(strokes)
    if any(np.shape(stroke) != (2,) for stroke in strokes):
        raise ValueError(f"strokes is a list of (start, speed), not {strokes}")
    for start, speed in strokes:
        if not (0 <= start < 2**31 and start == int(start) and 0 < speed < np.inf):
            raise ValueError(f"a stroke needs a whole start and a positive speed: {(start, speed)}")
    dt, hoop = 1 / sample_rate, 2 * np.pi / shell.angles
    radials = [Radial(shell, wavenumber) for wavenumber in range(shell.angles // 2 + 1)]
    _require_stable_curvature(radials, dt)

    updates = []
    for radial in radials:
        stiffness, damping = radial.motion()
        solve, now, before = _scheme(radial.mass, damping, stiffness, shell.time_weight, dt)
        parts = solve @ radial.mass, now, before
        updates.append([radial.extend @ part @ radial.select for part in parts])
    from_load, from_current, from_previous = np.stack(updates, axis=1)

    rod = rod_matrices(stick)
    mass, damping, stiffness = rod[:, :-1, :-1]
    solve, stick_current, stick_previous = _scheme(mass, damping, stiffness, stick.time_weight, dt)
    (strike_row, strike_angle), grid = shell.strike, radials[0]
    model = Model(
        fourier=fourier_basis(shell.angles),
        airy=np.stack([radial.airy for radial in radials]),
        from_load=from_load,
        from_current=from_current,
        from_previous=from_previous,
        inverse_radius=1 / grid.grid_radii,
        stick_current=stick_current,
        stick_previous=stick_previous,
        stick_drive=np.stack([*(solve @ matrix[:-1, -1] for matrix in rod), solve[:, TIP]]),
        stroke_start=np.array([start for start, _ in strokes], np.int32),
        stroke_speed=np.array([speed for _, speed in strokes], np.float64),
        time_step=dt,
        radial_first=1 / (2 * grid.spacing),
        radial_second=1 / grid.spacing**2,
        # These, and not the plain steps, leave a rigid tilt free of strain.
        angular_first=1 / (2 * np.sin(hoop)),
        angular_second=1 / (2 * np.sin(hoop / 2)) ** 2,
        stretch_stiffness=shell.young * shell.thickness,
        curvature=shell.curvature,
        load_scale=dt**2 / (shell.density * shell.thickness),
        force_scale=1 / ((grid.weights @ grid.select)[strike_row] * hoop),
        contact_stiffness=contact.stiffness,
        contact_exponent=contact.exponent,
        gap=contact.gap,
        stick_weight=stick.time_weight,
        downswing=hand.downswing,
        upswing=hand.upswing,
        miss_depth=hand.miss_depth,
        hold_steps=np.int32(hand.hold_steps),
        strike_row=np.int32(strike_row),
        strike_angle=np.int32(strike_angle),
        pickup_row=np.int32(shell.pickup[0]),
        pickup_angle=np.int32(shell.pickup[1]),
    )
    return Model(*(np.asarray(x, getattr(x, "dtype", np.float64)) for x in model))


def at_rest(model: Model) -> State:
    dtype, rows, angles = model.fourier.dtype, len(model.inverse_radius), len(model.fourier)
    shapes = {
        "displacement": (3, rows, angles),
        "spectrum": (3, rows, angles),
        "stick": (3, len(model.stick_current)),
        "hand": (3,),
        "contact_velocity": model.stroke_speed.shape,
    }
    counts = "step", "phase", "stroke", "hold", "in_contact", "active"
    return State(
        *(np.zeros(shapes.get(n, ()), np.int32 if n in counts else dtype) for n in State._fields)
    )


def displaced(model: Model, shell: Shell, heights: np.ndarray) -> State:
    """Let go from `heights`, which is [row, angle] over the physical rows alone."""
    if np.shape(heights) != (shell.rows - 4, shell.angles):
        raise ValueError(f"heights must be [{shell.rows - 4}, {shell.angles}]")
    basis = fourier_basis(shell.angles)
    columns = (heights @ basis).T
    spectrum = np.stack([Radial(shell, (j + 1) // 2).extend @ x for j, x in enumerate(columns)], 1)
    rings = (np.stack([x] * 3).astype(model.fourier.dtype) for x in (spectrum @ basis.T, spectrum))
    return at_rest(model)._replace(
        displacement=next(rings), spectrum=next(rings), active=np.array(1, np.int32)
    )


Record = TypeVar("Record", Model, State)


def in_float32(record: Record) -> Record:
    """What a kernel is given. Compare it only with a run on these same rounded numbers."""
    arrays = map(np.asarray, record)
    return type(record)(*(x.astype(np.float32) if x.dtype.kind == "f" else x for x in arrays))


def _scheme(
    mass: np.ndarray, damping: np.ndarray, stiffness: np.ndarray, weight: float, dt: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The next step, by a force times dt^2, by this step, and by the last."""
    shared = mass + dt**2 * (1 - weight) / 2 * stiffness
    solve = np.linalg.inv(shared + dt / 2 * damping)
    return (
        solve,
        solve @ (2 * mass - dt**2 * weight * stiffness),
        -solve @ (shared - dt / 2 * damping),
    )


def _require_stable_curvature(radials: Sequence[Radial], dt: float) -> None:
    """The curvature's stiffness is explicit. Its modes must not outrun the time step."""
    shell = radials[0].shell
    ring = shell.curvature**2 * shell.young / shell.density  # the highest frequency, squared
    if dt**2 * ring < 4:
        return
    for radial in radials:
        lifted = radial.mass @ radial.laplacian @ radial.airy @ radial.select.T
        explicit = ring * lifted @ radial.laplacian @ radial.extend
        implicit = (1 - 2 * shell.time_weight) * radial.motion()[0]
        margin = radial.mass + dt**2 / 4 * (implicit - explicit)
        if np.linalg.eigvalsh(margin + margin.T)[0] <= 0:
            raise ValueError(
                f"a curvature of {shell.curvature:g} is unstable at this sample rate: keep it "
                f"below {2 / dt * np.sqrt(shell.density / shell.young):.3g}, or raise the rate"
            )
