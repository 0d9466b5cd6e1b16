"""A force drives a string that stiffens as it stretches, in a ring of three time levels.

    oracle check examples/string_stepper.py

`string_steps` is a few steps from any state. `string_sound` is a whole second, judged by its sound.
"""

import jax
import jax.numpy as jnp
import numpy as np

import oracle

TENSION, STIFFENING, LOSS = 0.5, 0.1, 2.0**-12


def vibrate(ring, clock, force, steps):
    def step(state, push):
        ring, clock = state
        now, old = ring[clock % 3], ring[(clock + 2) % 3]
        slope = jnp.diff(jnp.pad(now, 1))  # both ends are fixed
        pull = jnp.diff(slope * (TENSION + STIFFENING * slope * slope))
        new = now + (1 - LOSS) * (now - old) + pull.at[0].add(push)
        return (ring.at[(clock + 1) % 3].set(new), clock + 1), new[-1]

    (ring, clock), pickup = jax.lax.scan(step, (ring, clock), force, length=steps)
    return {"ring": ring, "clock": clock, "pickup": pickup}


def string(name, points, steps, shape, force, **options):
    return oracle.op(
        name=name,
        inputs={
            "ring": oracle.Array("3 points", range=(-shape, shape)),
            "clock": oracle.Array("", dtypes=["int32"], range=(0, 10**6)),
            "force": oracle.Array("steps", range=(-force, force)),
            "steps": oracle.Size("steps"),
        },
        dims={"points": points, "steps": steps},
        stepper=oracle.Stepper(steps="steps"),
        **options,
    )(vibrate)


string_steps = string("string_steps", oracle.Dim(max=300), oracle.Dim(max=8), 0.1, 0.1)
string_sound = string(
    "string_sound", oracle.Dim(min=16, max=64), oracle.Dim(values=[44100]), 0.01, 0.001, cases=2
)


def in_numpy(ring, clock, force, steps):
    levels, pickup = np.pad(ring, ((0, 0), (1, 1))), np.empty(steps, np.float32)
    for k, push in enumerate(force):
        now, new, old = (levels[(int(clock) + k + ahead) % 3] for ahead in range(3))
        slope = now[1:] - now[:-1]
        stress = TENSION * slope + STIFFENING * slope * slope * slope
        new[1:-1] = (now + (1 - LOSS) * (now - old))[1:-1] + (stress[1:] - stress[:-1])
        new[1] += push
        pickup[k] = new[-2]
    return {"ring": levels[:, 1:-1], "clock": np.asarray(clock + steps), "pickup": pickup}


string_steps.subject(framework="numpy")(in_numpy)
string_sound.subject(framework="numpy")(in_numpy)
