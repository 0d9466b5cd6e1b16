"""One time step, and many."""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .hand import move_hand
from .model import TIP, Model, State, Value, at_rest
from .parameters import FIRST_ROW

PEAK_EVERY = 512  # steps

_EXACT = jax.lax.Precision.HIGHEST  # or a GPU would take TF32


class Sound(NamedTuple):
    acceleration: Value  # at the pickup
    force: Value  # of the contact


def step(model: Model, state: State) -> tuple[State, Sound]:
    state = _note_peak(model, state)
    state, force = _touch(model, state)
    state = move_hand(model, _move_stick(model, state, force))
    state, acceleration = _move_shell(model, state, force)
    return state._replace(step=state.step + 1), Sound(acceleration, force)


def run(model: Model, state: State, steps: int) -> tuple[State, Sound]:
    model, state = jax.tree.map(jnp.asarray, (model, state))
    return jax.lax.scan(lambda state, _: step(model, state), state, length=steps)


def simulate(model: Model, state: State | Mapping[str, Value], steps: int) -> tuple[State, Sound]:
    """`run`, compiled, in the model's own precision. A blow-up raises FloatingPointError."""
    given = State(**state) if isinstance(state, Mapping) else state
    state = State(*(np.asarray(x, own.dtype) for x, own in zip(given, at_rest(model), strict=True)))
    if not 0 <= steps < 2**31 - 2 - int(state.step):
        raise ValueError(f"it cannot take {steps} steps from step {state.step}")
    if not state.active and state.displacement.any():
        raise ValueError("a shell that is displaced must have active=1")
    with jax.enable_x64(model.fourier.dtype == np.float64):
        after, sound = jax.device_get(_compiled_run(model, state, steps))
    finite = np.isfinite(sound).all(axis=0)
    if not finite.all():
        raise FloatingPointError(f"the shell blew up at step {state.step + finite.argmin()}")
    return after, sound


_compiled_run = jax.jit(run, static_argnums=2)


def _note_peak(model: Model, state: State) -> State:
    is_due = (state.active != 0) & (state.step > 0) & (state.step % PEAK_EVERY == 0)
    radius = state.displacement[state.step % 3, :, model.strike_angle]
    peak = jnp.maximum(state.peak_displacement, jnp.abs(radius).max())
    return state._replace(peak_displacement=jnp.where(is_due, peak, state.peak_displacement))


def _touch(model: Model, state: State) -> tuple[State, jax.Array]:
    k = state.step
    tip, tip_before = state.stick[(k + 2) % 3, TIP], state.stick[(k + 1) % 3, TIP]
    compression = state.displacement[k % 3, model.strike_row, model.strike_angle] - tip - model.gap
    touching, depth = compression > 0, jnp.maximum(compression, 0)
    is_unset = (jnp.arange(len(model.stroke_start)) == state.stroke) & (state.contact_velocity == 0)
    is_first = touching & (state.in_contact == 0) & is_unset
    velocity = (tip - tip_before) / model.time_step
    touched = state._replace(
        in_contact=touching.astype(jnp.int32),
        active=jnp.where(touching, 1, state.active),
        peak_compression=jnp.maximum(state.peak_compression, depth),
        contact_velocity=jnp.where(is_first, velocity, state.contact_velocity),
    )
    return touched, model.contact_stiffness * depth**model.contact_exponent


def _move_stick(model: Model, state: State, force: jax.Array) -> State:
    k, dt, weight = state.step, model.time_step, model.stick_weight
    before, now, after = state.hand
    drive = [
        -(after - 2 * now + before),
        -dt / 2 * (after - before),
        -dt * dt * (weight * now + (1 - weight) / 2 * (after + before)),
        dt * dt * force,
    ]
    moved = (
        jnp.dot(jnp.stack(drive), model.stick_drive, precision=_EXACT)
        + jnp.dot(model.stick_current, state.stick[(k + 2) % 3], precision=_EXACT)
        + jnp.dot(model.stick_previous, state.stick[(k + 1) % 3], precision=_EXACT)
    )
    return state._replace(stick=state.stick.at[k % 3].set(moved))


def _move_shell(model: Model, state: State, force: jax.Array) -> tuple[State, jax.Array]:
    now, new, old = ((state.step + ahead) % 3 for ahead in range(3))
    rows, angles = state.displacement.shape[1:]
    row, angle = jnp.arange(rows)[:, None], jnp.arange(angles)

    def analyse(field: jax.Array) -> jax.Array:
        return jnp.dot(field, model.fourier, precision=_EXACT)

    def synthesise(spectrum: jax.Array) -> jax.Array:
        return jnp.dot(spectrum, model.fourier.T, precision=_EXACT)

    def apply(matrices: jax.Array, spectrum: jax.Array) -> jax.Array:
        by_column = matrices[(np.arange(angles) + 1) // 2]
        return jnp.einsum("jlp,pj->lj", by_column, spectrum, precision=_EXACT)

    u_a, u_b, u_c = _curvatures(model, state.displacement[now])
    strain = model.curvature * (u_a + u_b) - (u_a * u_b - u_c * u_c)
    source = jnp.where((row >= FIRST_ROW) & (row < rows - 2), model.stretch_stiffness * strain, 0)
    p_a, p_b, p_c = _curvatures(model, synthesise(apply(model.airy, analyse(source))))

    pressure = p_a * u_b + u_a * p_b - 2 * p_c * u_c - model.curvature * (p_a + p_b)
    is_struck = (row == model.strike_row) & (angle == model.strike_angle)
    pressure -= jnp.where(is_struck, force * model.force_scale, 0)
    load = jnp.where((row >= FIRST_ROW) & (row < rows - 1), model.load_scale * pressure, 0)

    spectrum = (
        apply(model.from_current, state.spectrum[now])
        + apply(model.from_previous, state.spectrum[old])
        + apply(model.from_load, analyse(load))
    )
    field, active = synthesise(spectrum), state.active != 0
    change = field - 2 * state.displacement[now] + state.displacement[old]
    acceleration = change[model.pickup_row, model.pickup_angle] / model.time_step**2

    def written(ring: jax.Array, value: jax.Array) -> jax.Array:
        return ring.at[new].set(jnp.where(active, value, ring[new]))

    moved = state._replace(
        displacement=written(state.displacement, field), spectrum=written(state.spectrum, spectrum)
    )
    return moved, jnp.where(active, acceleration, 0)


def _curvatures(model: Model, field: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Along the radius, around the ring, and the twist. They mean nothing on the outermost rows."""
    inner, outer = jnp.roll(field, 1, 0), jnp.roll(field, -1, 0)
    slope, inverse = model.radial_first * (outer - inner), model.inverse_radius[:, None]

    def turning(values: jax.Array) -> jax.Array:
        return model.angular_first * (jnp.roll(values, -1, 1) - jnp.roll(values, 1, 1))

    around = model.angular_second * (jnp.roll(field, 1, 1) - 2 * field + jnp.roll(field, -1, 1))
    return (
        model.radial_second * (inner - 2 * field + outer),
        inverse * slope + inverse * inverse * around,
        inverse * turning(slope) - inverse * inverse * turning(field),
    )
