"""Pallas TPU subjects: right ones pass in the simulator, and each kind of fault fails."""

import pytest

pytestmark = pytest.mark.usefixtures("unshrunk")

IMPORTS = """
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
"""

KINDS = {
    "uninitialised": "unwritten",
    "late_wait": "race",
    "no_wait": "race",
    "one_wait_0": "race",
    "one_wait_1": "race",
    "no_start": "hang",
    "past_the_end": "out_of_bounds",
    "negative": "out_of_bounds",
    "negative_write": "out_of_bounds",
}

ROWS = (
    f"FAULTS = {[*KINDS]}"
    + """
@op(
    inputs={"table": Array("rows 4"), "index": Array("picks", index_of="rows")},
    dims={"rows": Dim(min=2, max=9), "picks": Dim(min=2, max=3)},
    cases=1,
)
def sum_rows(table, index):
    return table[index].sum(0, keepdims=True)

def kernel(fault, index, table, out, row, total, spare, done):
    if fault != "uninitialised":
        total[...] = jnp.zeros_like(total)

    @pl.loop(0, index.shape[0])
    def _(pick):
        at = index[pick] + {"past_the_end": 1, "negative": -1}.get(fault, 0) * table.shape[0]
        copy = pltpu.make_async_copy(table.at[at], row, done)
        copy.start()  # the copy
        if fault != "late_wait":
            copy.wait()
        total[...] += row[...]  # the read
        if fault == "late_wait":
            copy.wait()

    if fault == "no_wait":
        pltpu.make_async_copy(table.at[0], row, done).start()
    if fault == "no_start":
        pltpu.make_async_copy(table.at[0], row, done).wait()
    if fault.startswith("one_wait"):  # for two DMAs, either of which may end first
        copies = [pltpu.async_copy(table.at[0], spare.at[n], done) for n in (0, 1)]
        copies[0].wait()
        row[...] = spare[int(fault[-1])]
        copies[1].wait()
    if fault == "negative_write":
        pltpu.sync_copy(row, spare.at[-1])  # the helper
    if fault == "endless":
        jax.lax.while_loop(lambda _: index[0] >= 0, lambda _: row.set(row[...]), None)
    out[...] = total[...]

def declare(fault, **options):
    @sum_rows.subject(framework="jax", name=fault, **options)
    @jax.jit
    def _(table, index):
        return pl.pallas_call(
            lambda *refs: kernel(fault, *refs),
            jax.ShapeDtypeStruct((1, 4), table.dtype),
            in_specs=[pl.BlockSpec(memory_space=space) for space in (pltpu.SMEM, pl.ANY)],
            scratch_shapes=[
                *(pltpu.VMEM(shape, table.dtype) for shape in ((1, 4), (1, 4), (2, 1, 4))),
                pltpu.SemaphoreType.DMA,
            ],
        )(index, table[:, None])

for fault in ["right", "endless", *FAULTS]:
    declare(fault, device="tpu")
declare("no_device", device="cpu")
"""
)

BLOCKS = """
@op(inputs={"x": Array("20 128")}, cases=1)
def column_sums(x):
    return x.sum(0, keepdims=True)

def declare(name, semantics, masks=True):
    @column_sums.subject(framework="jax", device="tpu", name=name)
    @jax.jit
    def _(x):
        def kernel(block, out):
            @pl.when(pl.program_id(0) == 0)
            def _():
                out[...] = jnp.zeros_like(out)

            row = 8 * pl.program_id(0) + jax.lax.broadcasted_iota(jnp.int32, (8, 1), 0)
            out[...] += jnp.where((row < len(x)) | (not masks), block[...], 0).sum(0, keepdims=True)

        return pl.pallas_call(
            kernel,
            jax.ShapeDtypeStruct((1, 128), x.dtype),
            grid=[pl.cdiv(len(x), 8)],
            in_specs=[pl.BlockSpec((8, 128), lambda i: (i, 0))],
            out_specs=pl.BlockSpec((1, 128), lambda i: (0, 0)),
            compiler_params=pltpu.CompilerParams(dimension_semantics=[semantics]),
        )(x)

declare("right", "arbitrary")
declare("two_cores", "parallel")
declare("unmasked", "arbitrary", masks=False)
"""


STYLES = """
@op(inputs={"x": Array("12 128")}, cases=1)
def twice(x):
    return 2 * x

BLOCK, ANY = pl.BlockSpec((8, 128), lambda i: (i, 0)), pl.BlockSpec(memory_space=pl.ANY)
PARALLEL = pltpu.CompilerParams(dimension_semantics=["parallel"])
subject = twice.subject(framework="jax", device="tpu")

def double(x, y):
    y[...] = 2 * x[...]

def call(kernel, x, out_shape=None, **options):
    return pl.pallas_call(kernel, out_shape or jax.ShapeDtypeStruct(x.shape, x.dtype), **options)(x)

@subject
def vmapped(x):
    return jax.vmap(lambda y: call(double, y, grid=[1], compiler_params=PARALLEL))(x[None])[0]

@subject
@jax.jit
def in_place_on_a_dynamic_grid(x):
    blocks = {"in_specs": [BLOCK], "out_specs": BLOCK, "input_output_aliases": {0: 0}}
    return call(double, x, grid=[2 + 0 * x.argmax()], compiler_params=PARALLEL, **blocks)

@subject
@jax.jit
def pipelined(x):
    pipeline = pltpu.emit_pipeline(double, grid=(2,), in_specs=[BLOCK], out_specs=[BLOCK])
    return call(lambda x, y: pipeline(x, y), x, in_specs=[ANY], out_specs=ANY)

@subject
@jax.jit
def with_an_output_as_scratch(x):
    def kernel(x, y, spare):
        double(x, spare)
        y[...] = spare[...]

    shapes = [jax.ShapeDtypeStruct((rows, 128), x.dtype) for rows in (12, 8)]
    blocks = {"in_specs": [BLOCK], "out_specs": [BLOCK, pl.BlockSpec((8, 128), lambda i: (0, 0))]}
    return call(kernel, x, shapes, grid=[2], compiler_params=PARALLEL, **blocks)[0]

@subject
def reshaped(x):
    return call(lambda x, y: double(x.reshape(3, 4, 128), y.reshape(3, 4, 128)), x)
"""


def line_of(mark, path):
    return next(n for n, line in enumerate(path.read_text().splitlines(), 1) if mark in line)


def test_dmas(gate, write):
    path = write(IMPORTS + ROWS)
    found = gate(path, subjects=["right", *KINDS])
    assert found.wrong == KINDS
    assert found["right"].device == "cpu (simulated TPU)"
    copy, read = (f"checks.py:{line_of(mark, path)}" for mark in ("# the copy", "# the read"))
    assert copy in found["late_wait"].failure.message and read in found["late_wait"].failure.message
    assert copy in found["past_the_end"].failure.message
    assert f"checks.py:{line_of('# the helper', path)}" in found["negative_write"].failure.message


def test_right_kernels_that_the_bare_simulator_would_fail(gate):
    assert gate(IMPORTS + STYLES).wrong == {"reshaped": "not_run"}


def test_blocks_and_cores(gate):
    assert gate(IMPORTS + BLOCKS).wrong == {"two_cores": "race", "unmasked": "stray_read"}


@pytest.mark.slow
def test_an_endless_loop_is_a_hang(gate):
    assert gate(IMPORTS + ROWS, subjects=["endless"], timeout=15).wrong == {"endless": "hang"}


def test_a_subject_that_names_no_tpu_is_told_how(gate):
    result = gate(IMPORTS + ROWS, subjects=["no_device"])["no_device"]
    assert result.verdict == "not_run" and 'device="tpu"' in result.reason


def test_the_simulator_does_not_meet_a_demand_for_a_tpu(cli, write):
    process = cli("check", write(IMPORTS + ROWS), "--subject", "right", "--require", "tpu")
    assert process.returncode == 3 and "did not run on such a device" in process.stdout
