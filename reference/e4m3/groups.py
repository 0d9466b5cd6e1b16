"""Padding groups of tokens to a multiple of an alignment, and taking the padding out."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from .quantize import quantize_e4m3


class Padded(NamedTuple):
    y: Array
    starts: Array
    padded_ends: Array


class PaddedQuantized(NamedTuple):
    codes: Array
    scales: Array
    starts: Array
    padded_ends: Array


def pad_token_groups(x: Array, ends: Array, alignment: int = 32) -> Padded:
    """Group j is the rows of x from ends[j - 1] to ends[j]. Every other row of y is +0."""
    tokens = x.shape[0]
    begins = _begins(ends)
    padded_sizes = lax.div(ends - begins + (alignment - 1), alignment) * alignment
    padded_ends = jnp.cumsum(padded_sizes)
    starts = padded_ends - padded_sizes

    row = jnp.arange(alignment * (-(-tokens // alignment) + ends.shape[0]))
    group = _group_of(row, padded_ends)
    token = row + _take(begins - starts, group)
    source = jnp.where(token < _take(ends, group), token, tokens)
    return Padded(_take(jnp.pad(x, ((0, 1), (0, 0))), source), starts, padded_ends)


def unpad_token_groups(
    y: Array, ends: Array, starts: Array, tokens: int, alignment: int = 32
) -> Array:
    """The rows that padding moved. `starts` already holds all that `alignment` would tell."""
    token = jnp.arange(tokens)
    return _take(y, token + _take(starts - _begins(ends), _group_of(token, ends)))


def pad_quantize_e4m3(
    x: Array,
    ends: Array,
    alignment: int = 32,
    group: int = 32,
    rule: str = "rceil",
    blocked: bool = False,
) -> PaddedQuantized:
    y, starts, padded_ends = pad_token_groups(x, ends, alignment)
    return PaddedQuantized(*quantize_e4m3(y, group, rule, blocked), starts, padded_ends)


def _begins(ends: Array) -> Array:
    return jnp.pad(ends[:-1], (1, 0))


def _group_of(row: Array, ends: Array) -> Array:
    """Rows past the last end count to the last group."""
    return (ends[None, :-1] <= row[:, None]).sum(axis=1)


def _take(array: Array, rows: Array) -> Array:
    return jnp.take(array, rows, axis=0, mode="clip")
