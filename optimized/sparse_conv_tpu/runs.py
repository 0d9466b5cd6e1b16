"""A rulebook's pairs, packed into runs. Each is one tap's, and one step of the kernel's grid."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

RUN = 128  # pairs: the side of a matrix unit


class Runs(NamedTuple):
    """Sorted by tap and then by input row, so that a row's pairs in a run are neighbours."""

    used: Array  # how many of the runs hold pairs
    taps: Array  # [runs]
    lengths: Array  # [runs]
    input_rows: Array  # [runs, 1, RUN]
    output_rows: Array


def runs_of(codes: Array, offsets: Array, inputs: int, taps: int) -> tuple[Runs, Array]:
    """And whether the rulebook is well formed. If it is not, it has no runs."""
    position = jnp.arange(len(codes), dtype=jnp.int32)
    is_live = (offsets[0] <= position) & (position < offsets[-1])
    is_well_formed = (
        (offsets[0] >= 0)
        & (offsets[-1] <= len(codes))
        & jnp.all(offsets[:-1] <= offsets[1:])
        & jnp.all(~is_live | ((codes >= 0) & (codes < inputs * taps)))
    )
    tap = jnp.where(is_live & is_well_formed, codes % taps, taps)
    output_row = jnp.searchsorted(offsets, position, side="right") - 1
    tap, *rows = lax.sort([tap, codes // taps, output_row], num_keys=2, is_stable=True)

    bounds = jnp.searchsorted(tap, jnp.arange(taps + 1))
    shares = (jnp.diff(bounds) + RUN - 1) // RUN
    ends = jnp.cumsum(shares, dtype=jnp.int32)
    run = jnp.arange(len(codes) // RUN + min(taps, len(codes)), dtype=jnp.int32)
    own = jnp.minimum(jnp.searchsorted(ends, run, side="right"), taps - 1)
    first = bounds[own] + (run - (ends - shares)[own]) * RUN
    slots = first[:, None, None] + jnp.arange(RUN)
    input_rows, output_rows = (jnp.append(column, 0).take(slots, mode="clip") for column in rows)
    lengths = jnp.clip(bounds[own + 1] - first, 0, RUN)
    return Runs(ends[-1], own, lengths, input_rows, output_rows), is_well_formed
