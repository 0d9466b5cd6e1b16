"""Masks, descriptors, block pointers and atomics."""

import pytest
import torch
import triton
import triton.language as tl
from torch import nan
from triton.tools.tensor_descriptor import TensorDescriptor


@triton.jit
def padded(x, made_on_host, out, sums):
    index = tl.arange(0, 16)
    tl.store(out + index, tl.load(x + index, index < 8))
    made_here = tl.make_tensor_descriptor(x, [8], [1], [16], padding_option="nan")
    tl.store(out + 16 + index, made_here.load([0]))
    tl.store(out + 32 + index, made_on_host.load([0]))
    sums.atomic_add([0], made_on_host.load([0]))


def test_masked_lanes_are_zero_and_descriptors_pad(device, same):
    triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device=device))
    x, sums = torch.full([2, 16], 1.5, dtype=torch.bfloat16, device=device)
    out = torch.ones(3, 16, device=device)
    source, target = (TensorDescriptor(base, [8], [1], [16]) for base in (x, sums))
    padded[(1,)](x, source, out, target)
    zeros, nans = ([1.5] * 8 + [padding] * 8 for padding in (0, nan))
    answers = {"no other": zeros, "NaN": nans, "zero": zeros, "atomic_add": [3] * 8 + [1.5] * 8}
    same([*out, sums], answers)


@triton.jit
def block_pointer(x, out):
    source = tl.advance(tl.make_block_ptr(x, (6,), (1,), (0,), (4,), (0,)), (4,))
    tl.store(out + tl.arange(0, 4), tl.load(source, boundary_check=(0,), padding_option="nan"))


@pytest.mark.skipif(
    not hasattr(triton._C.libtriton.ir.builder, "create_make_block_ptr"),
    reason="this Triton has no block pointers",
)
def test_block_pointers_pad(device, same):
    out = torch.zeros(1, 4, device=device)
    block_pointer[(1,)](torch.arange(8, device=device).bfloat16(), out)
    same(out, {"padded": [4, 5, nan, nan]})


@triton.jit
def atomics(x, out):
    index = tl.arange(0, 16)
    values, pair = tl.load(x + index), tl.arange(0, 2)
    tl.atomic_add(out + index % 2, values, index < 15)
    if x.dtype.element_ty.primitive_bitwidth >= 32:
        tl.atomic_max(out + 2 + index % 2, values)
        tl.atomic_min(out + 4 + index % 2, values, index > 0)
        tl.store(out + 8 + pair, tl.atomic_xchg(out + 6 + pair, tl.load(x + pair)))
        tl.atomic_cas(out + 10 + pair, (pair - 9).to(values.dtype), tl.load(x + pair))


@pytest.mark.parametrize(
    "dtype", [torch.bfloat16, torch.float16, torch.float32, torch.float64, torch.int32], ids=str
)
def test_atomics(device, same, dtype):
    out = torch.full([6, 2], -9, dtype=dtype, device=device)
    atomics[(1,)](torch.arange(-12, 4, device=device).to(dtype), out)
    answers = {"add": [-49, -44]}
    if dtype.itemsize >= 4:
        answers |= {"max": [2, 3], "min": [-10, -11], "xchg": [-12, -11], "before xchg": -9}
        answers |= {"cas": [-12, -9]}
    same(out[: len(answers)], answers)


@triton.jit
def ragged(x, starts, stops, out, step):
    row, lanes = tl.program_id(0) * 4 + tl.arange(0, 4)[:, None], tl.arange(0, 64)[None, :]
    live = (lanes >= tl.load(starts + row)) & (lanes < tl.load(stops + row))
    values = tl.load(x + 256 + row * 3 + lanes * step, live, other=-1)
    tl.store(out + (row * 128 + 64 + lanes), values)
    tl.store(out + row * 128 + lanes, values, live)


@pytest.mark.parametrize("step", [1, 3, 0, -2])
@pytest.mark.parametrize(
    ("start", "stops"), [(0, [64]), (0, [0, 64, 17]), (0, [5, 64, 17]), (2, [64, 40])], ids=str
)
def test_rows_of_any_stride_under_masks_of_any_shape(device, same, step, start, stops):
    x, lanes, rows = torch.arange(1024), torch.arange(64), torch.arange(96)[:, None]
    stops, out = torch.tensor(stops).repeat(96)[:96], torch.full([96, 2, 64], -2, device=device)
    given = x, torch.full([96], start), stops
    ragged[(24,)](*(own.to(device) for own in given), out, step)
    live, values = (lanes >= start) & (lanes < stops[:, None]), x[256 + 3 * rows + lanes * step]
    answers = {"stored": values.where(live, -2), "loaded": values.where(live, -1)}
    same(out.unbind(1), answers)
