"""For each run of pairs: gather its rows by DMA, do the tap's two products, and scatter-add."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

from .runs import RUN, Runs

LANES = 128
WIDEST = 512  # channels in a tile, so that the blocks of W and dW fit in any TPU's vector memory


def gather_multiply_scatter(
    x: Array, matrices: Array, g: Array, runs: Runs, is_bfloat16: bool
) -> tuple[Array, Array]:
    """All are float32, and `x`, `g` and dX are [tiles, rows, 1, width].

    Tiles of input channels share no results, so two cores may take them at once.
    """
    x_width, g_width = x.shape[-1], g.shape[-1]
    in_hbm = pl.BlockSpec(memory_space=pl.ANY)
    rows = pl.BlockSpec((None, 1, RUN), lambda i, o, run, *_: (run, 0, 0), memory_space=pltpu.SMEM)
    matrix = pl.BlockSpec((None, x_width, g_width), lambda i, o, run, taps, _: (taps[run], i, o))
    grid = pltpu.PrefetchScalarGridSpec(
        num_scalar_prefetch=2,
        grid=(len(x), len(g), jnp.maximum(runs.used, 1)),
        in_specs=[rows, rows, in_hbm, matrix, in_hbm, in_hbm, in_hbm],
        out_specs=[in_hbm, matrix],
        scratch_shapes=[
            *(
                pltpu.VMEM((RUN, width), jnp.float32)
                for width in (x_width, g_width, x_width, x_width)
            ),
            pltpu.SemaphoreType.DMA,
        ],
    )
    return pl.pallas_call(
        partial(_kernel, is_bfloat16=is_bfloat16),
        out_shape=[jax.ShapeDtypeStruct(like.shape, jnp.float32) for like in (x, matrices)],
        grid_spec=grid,
        input_output_aliases={7: 0, 8: 1},  # so that what no pair reaches stays zero
        compiler_params=pltpu.CompilerParams(
            dimension_semantics=("parallel", "arbitrary", "arbitrary")
        ),
        name="sparse_conv_grad",
    )(
        runs.taps, runs.lengths, runs.input_rows, runs.output_rows,
        x, matrices, g, jnp.zeros_like(x), jnp.zeros_like(matrices),
    )  # fmt: skip


def _kernel(*refs: Any, is_bfloat16: bool) -> None:
    taps, lengths, input_rows, output_rows, x, w, g, _, _, dx, dw, *scratch = refs
    x_rows, g_rows, dx_rows, products, semaphore = scratch
    x_tile, g_tile, run = map(pl.program_id, range(3))
    length = lengths[run]

    def gathers(slot: Any) -> list[Any]:
        i, j, place = input_rows[0, slot], output_rows[0, slot], pl.ds(slot, 1)
        return [
            pltpu.make_async_copy(x.at[x_tile, i], x_rows.at[place], semaphore),
            pltpu.make_async_copy(g.at[g_tile, j], g_rows.at[place], semaphore),
            pltpu.make_async_copy(dx.at[x_tile, i], dx_rows.at[place], semaphore),
        ]

    @pl.loop(0, length)
    def _start_gathers(slot: Any) -> None:
        for copy in gathers(slot):
            copy.start()

    @pl.loop(0, length)
    def _wait_for_gathers(slot: Any) -> None:
        for copy in gathers(slot):
            copy.wait()

    # The slots past the run's end hold old rows, or nothing yet.
    is_pair = lax.broadcasted_iota(jnp.int32, (RUN, 1), 0) < length
    x_run, g_run = (jnp.where(is_pair, rows[...], 0) for rows in (x_rows, g_rows))

    @pl.when((run == 0) | (taps[run] != taps[jnp.maximum(run - 1, 0)]))
    def _start_tap() -> None:
        dw[...] = jnp.zeros_like(dw)

    dw[...] += _product(x_run, g_run, 0, is_bfloat16)
    products[...] = _product(g_run, w[...], 1, is_bfloat16)
    dx_rows[...] += products[...]

    # No geometry gives a row two pairs on one tap, but a rulebook may. The last takes their sum.
    def is_repeated(slot: Any) -> Any:
        following = jnp.minimum(slot + 1, RUN - 1)
        return (slot + 1 < length) & (input_rows[0, slot] == input_rows[0, following])

    def scatter(slot: Any) -> Any:
        target = dx.at[x_tile, input_rows[0, slot]]
        return pltpu.make_async_copy(dx_rows.at[pl.ds(slot, 1)], target, semaphore)

    @pl.loop(0, length)
    def _start_scatters(slot: Any) -> None:
        def pass_on() -> None:
            following = pl.ds(slot + 1, 1)
            dx_rows[following] = dx_rows[pl.ds(slot, 1)] + products[following]

        lax.cond(is_repeated(slot), pass_on, lambda: scatter(slot).start())

    @pl.loop(0, length)
    def _wait_for_scatters(slot: Any) -> None:
        pl.when(~is_repeated(slot))(lambda: scatter(slot).wait())


def _product(a: Array, b: Array, summed_axis: int, is_bfloat16: bool) -> Array:
    """A matrix unit multiplies bfloat16 exactly in one pass, and anything else in several."""
    if is_bfloat16:
        a, b = a.astype(jnp.bfloat16), b.astype(jnp.bfloat16)
    return lax.dot_general(
        a,
        b,
        (((summed_axis,), (summed_axis,)), ((), ())),
        precision=None if is_bfloat16 else lax.Precision.HIGHEST,
        preferred_element_type=jnp.float32,
    )
