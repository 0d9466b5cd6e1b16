"""Models and states for the shell's ops. A state is built directly, so no long run is needed."""

from typing import Any

import numpy as np

from reference import shell
from reference.shell import hand
from reference.shell.step import PEAK_EVERY

Rng = np.random.Generator


def any_state_case(rng: Rng, dims: Any) -> dict[str, Any]:
    """A case in any phase of a stroke, ring position and contact, often just before a change."""
    plate = _material(rng, dims)
    model = _model(rng, dims, plate)
    # Past 2^24, a counter in float32 stands still.
    step = rng.choice([0, PEAK_EVERY, 5 * PEAK_EVERY, 2**25, *rng.integers(2**16, size=2)])
    step = max(0, step - rng.integers(dims.steps + 2))
    state = shell.at_rest(model)._replace(step=np.array(step, np.int32))
    if rng.random() < 0.85:
        state = _ringing(rng, model, plate, state)
    model, state = _in_stroke(rng, model, state, dims.steps)
    model, state = _near_contact(rng, model, state, dims.steps)
    return _inputs(model, state) | {"steps": dims.steps, "chunk": dims.chunk}


def two_strokes_case(rng: Rng, dims: Any) -> dict[str, Any]:
    """A case of two strokes from rest, by a quick hand that starts close to the shell."""
    strokes = [(0, rng.uniform(0.5, 2)), (dims.steps // 2, rng.uniform(0.5, 2))]
    quick = shell.Hand(downswing=2000, upswing=4000)
    model = shell.build_model(
        strokes, _material(rng, dims), contact=shell.Contact(gap=5e-4), hand=quick
    )
    return shell.in_float32(model)._asdict() | {"steps": dims.steps}


def _inputs(model: shell.Model, state: shell.State) -> dict[str, Any]:
    return shell.in_float32(model)._asdict() | shell.in_float32(state)._asdict()


def _material(rng: Rng, dims: Any) -> shell.Shell:
    return shell.Shell(
        rows=dims.rows,
        angles=dims.angles,
        radius=rng.uniform(0.12, 0.3),
        thickness=rng.uniform(6e-4, 2e-3),
        young=rng.uniform(70e9, 210e9),
        density=rng.uniform(2700, 9000),
        poisson=rng.uniform(0.25, 0.4),
        curvature=rng.choice([0, 1, rng.uniform(0.2, 3), rng.uniform(0.2, 3)]),
        time_weight=rng.choice([0, 0.25, 0.5]),
        loss=rng.uniform(0, 5),
        viscosity=10 ** rng.uniform(-9, -7),
    )


def _model(rng: Rng, dims: Any, plate: shell.Shell) -> shell.Model:
    exponent = rng.choice([1, 1.5, 1.5, 2.5])
    model = shell.build_model(
        [(0, speed) for speed in rng.uniform(0.5, 8, dims.strokes)],
        plate,
        shell.Stick(elements=dims.elements, time_weight=rng.choice([0, 0.4])),
        shell.Contact(stiffness=rng.uniform(20, 80) / 1e-4**exponent, exponent=exponent),
        shell.Hand(
            downswing=rng.uniform(200, 2000),
            upswing=rng.uniform(400, 4000),
            hold_steps=int(rng.choice([0, 2, 44])),
        ),
    )
    if rng.random() < 0.5:
        return model
    places = {
        "strike_row": rng.integers(3, dims.rows - 1),
        "strike_angle": rng.choice([dims.angles - 1, rng.integers(dims.angles)]),
        "pickup_row": rng.integers(3, dims.rows - 1),
        "pickup_angle": rng.integers(dims.angles),
    }
    return model._replace(**{name: np.array(x, np.int32) for name, x in places.items()})


def _ringing(rng: Rng, model: shell.Model, plate: shell.Shell, state: shell.State) -> shell.State:
    """Displace the shell by about its thickness, to be nonlinear. The free slot is filled too."""
    radius = np.linspace(0.5, plate.rows - 4.5, plate.rows - 4)[:, None] / (plate.rows - 4.5)
    angle = 2 * np.pi * np.arange(plate.angles) / plate.angles

    def shape() -> np.ndarray:
        waves = (
            radius**m
            * np.cos(rng.uniform(0, 12) * radius**2 + rng.uniform(0, 7))
            * np.cos(m * angle + rng.uniform(0, 7))
            for m in rng.integers(0, min(6, plate.angles // 2) + 1, 6)
        )
        rough = 2e-3 * radius**2 * rng.standard_normal((len(radius), len(angle)))
        return plate.thickness * (sum(waves) / 3 + rough)

    now = shape()
    slots = [shell.displaced(model, plate, x) for x in (now, shape(), now + 0.02 * shape())]
    rings = {
        name: np.roll([getattr(slot, name)[0] for slot in slots], state.step % 3, axis=0)
        for name in ("displacement", "spectrum")
    }
    peak = np.array(rng.choice([0, 1.0]) * plate.thickness)
    return state._replace(**rings, active=np.array(1, np.int32), peak_displacement=peak)


def _in_stroke(
    rng: Rng, model: shell.Model, state: shell.State, steps: int
) -> tuple[shell.Model, shell.State]:
    """Put the hand in a phase that would end in about `soon` steps, unless a touch ends it."""
    count, dt = len(model.stroke_start), model.time_step
    phase = rng.integers(6) if count else hand.WAIT
    stroke = rng.integers(count + (phase == hand.WAIT))
    soon, speed = rng.uniform(0, 1.3 * steps), rng.uniform(0.5, 8)
    height, velocity = -rng.uniform(1e-3, 0.02), -speed
    if phase == hand.WAIT:
        height, velocity = 0.0, 0.0
    elif phase == hand.SWING:
        velocity += soon * model.downswing * dt
    elif phase == hand.COAST:
        model = model._replace(miss_depth=np.array(soon * speed * dt - height))
    elif phase == hand.RETURN:
        velocity = rng.choice([speed / 2, speed / 2 - soon * model.upswing * dt, -speed / 2])
        height = -(velocity**2) / (2 * model.upswing) - soon * abs(velocity) * dt
    elif phase == hand.PARK and rng.random() < 0.5:
        velocity = soon * model.upswing * dt
    elif phase == hand.PARK:
        height, velocity = -soon * speed * dt, speed
    starts = int(state.step + soon) + 1000 * (np.arange(count) - stroke)
    noted = rng.uniform(-9, -1, count) * (np.arange(count) < stroke + (rng.random() < 0.3))
    return model._replace(stroke_start=starts.clip(0).astype(np.int32)), state._replace(
        phase=np.array(phase, np.int32),
        stroke=np.array(stroke, np.int32),
        hold=np.array(1 + soon, np.int32),
        hand=height + velocity * dt * np.arange(-2, 1),
        hand_velocity=np.array(velocity),
        target_speed=np.array(speed),
        contact_velocity=noted,
    )


def _near_contact(
    rng: Rng, model: shell.Model, state: shell.State, steps: int
) -> tuple[shell.Model, shell.State]:
    """Place a bent stick at the hand, and set the gap to give a chosen compression."""
    unknowns, held = len(model.stick_current) + 1, 2 * shell.Stick.held_node
    along = (np.arange(unknowns) // 2 - held // 2) / (unknowns // 2)
    is_height = np.arange(unknowns) % 2 == 0
    bend = np.delete(np.where(is_height, along**2, 2 * along / (unknowns // 2)), held)
    rigid, flex = np.delete(is_height, held), rng.uniform(-1e-3, 1e-3)
    swing = rng.uniform(-6, 2) * model.time_step
    before, now = state.hand[0] * rigid + (flex - swing) * bend, state.hand[1] * rigid + flex * bend
    stick = np.roll([rng.uniform(-0.01, 0.01, len(now)), before, now], state.step % 3, axis=0)

    closing = abs(now[-2] - before[-2]) * steps
    ahead, pressed = -rng.uniform(0, closing), rng.uniform(1e-5, 2e-4)
    compression = rng.choice([-5e-3, ahead, ahead, pressed, pressed][: 5 if state.active else 3])
    surface = state.displacement[state.step % 3, model.strike_row, model.strike_angle]
    return model._replace(gap=np.array(surface - now[-2] - compression)), state._replace(
        stick=stick,
        in_contact=np.array(compression > 0 and rng.random() < 0.7, np.int32),
        peak_compression=np.array(rng.choice([0, 1e-4]) * state.active),
    )
