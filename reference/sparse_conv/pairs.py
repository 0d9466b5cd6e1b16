"""Reading a rulebook.

Each position p from offsets[j] up to offsets[j + 1] is one pair: output row j, with the input row
and the tap divmod(sorted_indices[p], taps). Every other position is dead, whatever it holds.
"""

import jax.numpy as jnp
from jax import Array

LONGEST_RUN = 128


def pairs_by_tap(
    sorted_indices: Array, offsets: Array, inputs: int, taps: int
) -> tuple[Array, Array, Array]:
    """The pairs in runs that share a tap: input rows [runs, length], taps [runs], output rows.

    JAX needs shapes that no value decides, and a matrix for each pair would not fit in memory.
    An empty slot holds one past the last row or tap.
    """
    size, outputs = len(sorted_indices), len(offsets) - 1
    j = jnp.cumsum(jnp.zeros(size, jnp.int32).at[offsets].add(1, mode="drop")) - 1
    i, k = jnp.divmod(sorted_indices, taps)
    k = jnp.where((j >= 0) & (j < outputs), k, taps)  # the dead make a last tap of their own
    order = jnp.argsort(k)
    i, k, j = i[order], k[order], j[order]

    length = min(max(size // taps, 1), LONGEST_RUN)
    runs = size // length + taps  # each tap may end in a run that is not full
    counts = jnp.zeros(taps + 1, jnp.int32).at[k].add(1)
    spare = -counts % length
    slots = jnp.where(k < taps, jnp.arange(size) + (jnp.cumsum(spare) - spare)[k], runs * length)

    def placed(values: Array, empty: int) -> Array:
        table = jnp.full(runs * length, empty, values.dtype)
        return table.at[slots].set(values, mode="drop").reshape(runs, length)

    return placed(i, inputs), placed(k, taps)[:, 0], placed(j, outputs)
