"""The hand: it waits, swings down, coasts, holds after the touch, swings back and parks."""

import jax
import jax.numpy as jnp

from .model import Model, State

WAIT, SWING, COAST, HOLD, RETURN, PARK = range(6)


def move_hand(model: Model, state: State) -> State:
    """One phase runs. `state.in_contact` is this step's."""
    dt, phase, height = model.time_step, state.phase, state.hand[2]
    touching, top_speed = state.in_contact != 0, state.target_speed
    is_next = jnp.arange(len(model.stroke_start)) == state.stroke

    def during(values: dict[int, jax.Array], otherwise: jax.Array) -> jax.Array:
        for own, value in values.items():
            otherwise = jnp.where(phase == own, value, otherwise)
        return otherwise

    velocity = during(
        {
            SWING: jnp.maximum(state.hand_velocity - model.downswing * dt, -top_speed),
            RETURN: jnp.minimum(state.hand_velocity + model.upswing * dt, top_speed / 2),
            PARK: state.hand_velocity - model.upswing * dt,
        },
        state.hand_velocity,
    )
    hold = state.hold - (phase == HOLD)
    ends = during(
        {
            WAIT: jnp.any(is_next & (state.step >= model.stroke_start)),
            SWING: velocity <= -top_speed,
            COAST: height <= -model.miss_depth,
            HOLD: hold <= 0,
            RETURN: (velocity > 0) & (height >= -velocity * velocity / (2 * model.upswing)),
        },
        (velocity <= 0) | (height >= 0),
    )
    following = jnp.array([SWING, COAST, RETURN, RETURN, PARK, WAIT], jnp.int32)[phase]
    touches = touching & ((phase == SWING) | (phase == COAST))
    starts, parks = ends & (phase == WAIT), ends & (phase == PARK)
    velocity = jnp.where(parks, 0, velocity)
    return state._replace(
        hand=jnp.stack([state.hand[1], height, height + velocity * dt]),
        hand_velocity=velocity,
        target_speed=jnp.where(starts, jnp.where(is_next, model.stroke_speed, 0).sum(), top_speed),
        phase=jnp.where(touches, HOLD, jnp.where(ends, following, phase)),
        stroke=state.stroke + parks,
        hold=jnp.where(touches, model.hold_steps, hold),
    )
