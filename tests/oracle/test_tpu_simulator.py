"""Pallas TPU subjects: right ones pass in the simulator, and each kind of fault fails."""

import pytest

pytestmark = pytest.mark.usefixtures("unshrunk")

IMPORTS = """
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
"""

ROWS = """
@op(
    inputs={"table": Array("rows 4"), "index": Array("picks", index_of="rows")},
    dims={"rows": Dim(min=2, max=9), "picks": Dim(min=2, max=3)},
    cases=1,
)
def sum_rows(table, index):
    return table[index].sum(0, keepdims=True)

def kernel(fault, index, table, out, row, total, done):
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
            scratch_shapes=[*[pltpu.VMEM((1, 4), table.dtype)] * 2, pltpu.SemaphoreType.DMA],
        )(index, table[:, None])

for fault in "right uninitialised late_wait no_wait past_the_end negative endless".split():
    declare(fault, device="tpu")
declare("no_device", device="cpu")
"""

BLOCKS = """
@op(inputs={"x": Array("rows 128")}, dims={"rows": Dim(min=9, max=30)}, cases=1)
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


def line_of(mark, path):
    return next(n for n, line in enumerate(path.read_text().splitlines(), 1) if mark in line)


def test_dmas(gate, write):
    path = write(IMPORTS + ROWS)
    names = ["uninitialised", "late_wait", "no_wait", "right", "past_the_end", "negative"]
    found = gate(path, subjects=names)
    assert found.wrong == {
        "uninitialised": "unwritten",
        "late_wait": "race",
        "no_wait": "race",
        "past_the_end": "out_of_bounds",
        "negative": "out_of_bounds",
    }
    assert found["right"].device == "cpu (simulated TPU)"
    copy, read = (f"checks.py:{line_of(mark, path)}" for mark in ("# the copy", "# the read"))
    assert copy in found["late_wait"].failure.message and read in found["late_wait"].failure.message
    assert copy in found["past_the_end"].failure.message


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
