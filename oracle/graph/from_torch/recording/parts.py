"""Taking an array apart along an axis, and putting it together: what a loop does turn by turn."""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax


class Join(NamedTuple):
    """Pieces side by side along an axis, which is new to them in a stack."""

    axis: int
    is_stack: bool

    def of(self, are_runs: Sequence[bool], *pieces: Array) -> Array:
        """A run holds several pieces, along its first axis."""
        pairs = zip(pieces, are_runs, strict=True)
        return lax.concatenate([self._laid(x if run else x[None]) for x, run in pairs], self.axis)

    def _laid(self, run: Array) -> Array:
        x = jnp.moveaxis(run, 0, self.axis)
        return x if self.is_stack else lax.collapse(x, self.axis, self.axis + 2)


class Part(NamedTuple):
    """One of `count` equal lengths of an axis. If it is selected, it has lost the axis."""

    axis: int
    length: int
    count: int  # type: ignore[assignment]
    is_selected: bool

    def take(self, index: int, x: Array) -> Array:
        part = self._between(index, index + 1, x)
        return lax.squeeze(part, [self.axis]) if self.is_selected else part

    def run(self, indices: range, x: Array) -> Array:
        """These parts, along a new first axis."""
        first, last = sorted([indices[0], indices[-1]])
        x, axis = self._between(first, last + 1, x), self.axis
        if not self.is_selected:
            x = x.reshape(*x.shape[:axis], last + 1 - first, self.length, *x.shape[axis + 1 :])
        x = jnp.moveaxis(x, axis, 0)
        return x if indices.step == 1 else x[:: indices.step]

    def put(self, index: int, x: Array, new: Array) -> Array:
        """The array with as many parts replaced, from this one on, as `new` holds side by side."""
        start = index * self.length
        before = lax.slice_in_dim(x, 0, start, 1, self.axis)
        after = lax.slice_in_dim(x, start + new.shape[self.axis], None, 1, self.axis)
        return lax.concatenate([x for x in (before, new, after) if x.shape[self.axis]], self.axis)

    def _between(self, first: int, end: int, x: Array) -> Array:
        return lax.slice_in_dim(x, first * self.length, end * self.length, 1, self.axis)
