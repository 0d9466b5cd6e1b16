"""Faults that leave the values right when programs run in order, and right kernels like them."""

import re

import pytest

pytestmark = pytest.mark.usefixtures("lasting_workers")

SOURCE = """
import torch, triton, triton.language as tl

@op(inputs={"x": Array("rows 4", range=(1, 3))}, dims={"rows": Dim(values=[3, 5])})
def total(x):
    return x.sum(0)

@triton.jit
def atomic_acquire(lock):
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass

@triton.jit
def barrier(count, arrivals):
    tl.atomic_add(count, 1)
    while tl.atomic_add(count, 0) < arrivals:
        pass

@triton.jit
def kernel(x, y, parts, lock, rows, HOW: tl.constexpr):
    row, i = tl.program_id(0), tl.arange(0, 4)
    own = tl.load(x + row * 4 + i)
    every = tl.arange(0, 8)[:, None]
    if HOW == "atomic":
        tl.atomic_add(y + i, own)
    if HOW == "lost update":
        tl.store(y + i, tl.load(y + i) + own)  # lost update
    if HOW == "cleared by the first":
        if row == 0:
            tl.store(y + i, own)
        else:
            tl.atomic_add(y + i, own)  # cleared by the first
    if HOW == "lock" or HOW == "unlocked too soon":
        atomic_acquire(lock)
        if HOW == "unlocked too soon":
            tl.atomic_xchg(lock, 0)
        tl.store(y + i, tl.load(y + i) + own)  # unlocked too soon
        if HOW == "lock":
            tl.atomic_xchg(lock, 0)
    if HOW == "last to arrive" or HOW == "last by number":
        tl.store(parts + row * 4 + i, own)
        arrived = row
        if HOW == "last to arrive":
            arrived = tl.atomic_add(lock, 1)
        else:
            tl.atomic_add(lock, 1)
        if arrived == rows - 1:
            tl.store(y + i, tl.sum(tl.load(parts + every * 4 + i, every < rows, 0), 0))  # last by number
    if HOW == "flag" or HOW == "uncached flag":
        while tl.load(lock, volatile=HOW == "flag", cache_modifier="" if HOW == "flag" else ".cv") != row:
            pass
        tl.store(y + i, tl.load(y + i) + own)
        tl.store(lock, row + 1)
    if HOW == "all write the same" or HOW == "a sink":
        tl.store(y + i, tl.sum(tl.load(x + every * 4 + i, every < rows, 0), 0))
        if HOW == "a sink":
            tl.store(parts + i, own)
    if HOW == "shared scratch":
        tl.store(parts + i, own)  # shared scratch
        tl.atomic_add(y + i, tl.load(parts + i))
    if HOW == "read before a later write":
        tl.atomic_add(y + i, own + tl.load(parts + (row + 1) * 4 + i))  # read before a later write
        tl.store(parts + row * 4 + i, own)
    if HOW == "read and dropped":
        block = tl.load(x + every * 4 + i)  # read and dropped
        tl.store(y + i, tl.sum(tl.where(every < rows, block, 0), 0))
    if HOW == "adds zero past the end":
        tl.atomic_add(y + tl.arange(0, 8), tl.load(x + row * 4 + tl.arange(0, 8), tl.arange(0, 8) < 4, 0))  # adds zero past the end
    if HOW == "reads its own back":
        tl.store(parts + i, 1.0)
        tl.atomic_add(y + i, own * tl.load(parts + i))
    if HOW == "stale store of no change":
        whole = tl.sum(tl.load(x + every * 4 + i, (every < rows) & (row == 0), 0), 0)
        tl.store(y + i, tl.load(y + i) + whole)  # stale store of no change
    if HOW == "resized":
        tl.atomic_add(y + i, own)
    if HOW == "barriers" or HOW == "outside after a barrier":
        tl.store(parts + row * 4 + i, own)
        barrier(lock, rows)
        whole = tl.sum(tl.load(parts + every * 4 + i, every < rows, 0), 0)
        barrier(lock, 2 * rows)
        tl.store(parts + tl.program_id(0) * 4 + i, 0.0)
        tl.store(y + i + (HOW != "barriers"), whole, tl.program_id(0) == 1)  # outside after a barrier
    if HOW == "chosen pointers":
        source = tl.where(i < 2, x + row * 4 + i, parts + i)
        tl.atomic_add(y + i, tl.load(source) + tl.load(x + row * 4 + i, i >= 2, 0))

def declare(how):
    @total.subject(framework="torch", device="cpu", name=how, layouts=["contiguous"], deterministic=DETERMINISTIC)
    def _(x):
        y, parts, lock = torch.zeros(4), torch.zeros(8, 4), torch.zeros(1, dtype=torch.int32)
        y = torch.empty(1).resize_(4).zero_() if how == "resized" else y
        kernel[(len(x),)](x, y, parts[:1], lock, len(x), how)
        return y

for how in NAMES:
    declare(how)
"""
RIGHT = ["atomic", "lock", "last to arrive", "flag", "all write the same", "a sink"]
RIGHT += ["chosen pointers", "uncached flag", "reads its own back", "resized", "barriers"]
RACES = ["lost update", "cleared by the first", "unlocked too soon", "last by number"]
RACES += ["shared scratch", "read before a later write", "stale store of no change"]
OUTSIDE = ["read and dropped", "adds zero past the end", "outside after a barrier"]


@pytest.mark.parametrize("deterministic", [True, False])
def test_each_fault_is_found_at_its_line_and_no_right_kernel_fails(gate, write, deterministic):
    text = SOURCE.replace("NAMES", repr(RIGHT + RACES + OUTSIDE))
    path = write(text.replace("DETERMINISTIC", str(deterministic)))
    found, lines = gate(path, cases=3), path.read_text().splitlines()
    assert found.wrong == dict.fromkeys(RACES, "race") | dict.fromkeys(OUTSIDE, "out_of_bounds")
    for name in RACES + OUTSIDE:
        number = re.search(r"checks.py:(\d+)", found[name].failure.message)[1]
        assert lines[int(number) - 1].endswith(f"# {name}")
    assert "program (1) reads y at offset 0, which program (0)" in found[RACES[0]].failure.message
    assert "reads outside x: offset 12 of 12" in found[OUTSIDE[0]].failure.message
    unchecked = {name: result.unchecked for name in RIGHT if (result := found[name]).unchecked}
    assert unchecked == {"barriers": ["races, in a launch whose programs wait for later ones"]}


def test_a_store_between_strided_elements_and_a_descriptor_that_is_too_large(gate):
    found = gate(
        """
        import torch, triton, triton.language as tl

        @op(inputs={"x": Array("2 4")})
        def same(x):
            return x

        @triton.jit
        def dense(x, y):
            tl.store(y + tl.arange(0, 8), tl.load(x + tl.arange(0, 8)))

        triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8))

        @triton.jit
        def described(x, y):
            block = tl.make_tensor_descriptor(x, [3, 4], [4, 1], [4, 4]).load([0, 0])
            tl.make_tensor_descriptor(y, [2, 4], [4, 1], [4, 4]).store([0, 0], block)

        for kernel, layouts in (dense, ["contiguous", "padded"]), (described, ["contiguous"]):
            same.subject(
                framework="torch", device="cpu", name=kernel.__name__, out=["y"],
                layouts={"x": ["contiguous"], "y": layouts},
            )(lambda x, y, kernel=kernel: kernel[(1,)](x, y))
        """
    )
    assert "writes outside y: offset 4 lies between" in found["dense"].failure.message
    assert "reads outside x: offset 8 of 8" in found["described"].failure.message


BARRIERS = """
import torch, triton, triton.language as tl

@op(inputs={"x": Array("256")})
def flipped(x):
    return x[::-1]

@triton.jit
def kernel(x, y, scratch, lock, BETWEEN: tl.constexpr):
    i, start = tl.arange(0, 256), 0
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    for _ in range(1):
        start = tl.multiple_of(start, 256)
        tl.store(scratch + start + i, tl.load(x + i))
        start += 256
    if BETWEEN == "a barrier":
        tl.debug_barrier()
    if BETWEEN == "a relaxed atomic":
        tl.atomic_add(lock, 1, sem="relaxed")
    tl.store(y + i, tl.load(scratch + 255 - i))

for name in "a barrier", "a relaxed atomic", "nothing":
    flipped.subject(framework="torch", device="cpu", name=name, out=["y"], layouts=["contiguous"])(
        lambda x, y, name=name: kernel[(1,)](x, y, 0 * x, torch.zeros(1, dtype=torch.int32), name)
    )
"""


def test_a_load_of_another_lanes_store_needs_a_barrier_even_under_a_lock(gate):
    assert gate(BARRIERS, cases=1).wrong == {"a relaxed atomic": "race", "nothing": "race"}


IN_PLACE = """
import torch, triton, triton.language as tl

@triton.jit
def kernel(x, HOW: tl.constexpr):
    i, j = tl.arange(0, 256), tl.arange(0, 16)
    x += tl.program_id(0) * 256
    if HOW == "transposed":
        tl.store(x + j[:, None] + 16 * j[None, :], tl.load(x + 16 * j[:, None] + j[None, :]))
    elif HOW == "less the first":
        tl.store(x + i, tl.load(x + i) - tl.load(x))
    elif HOW == "within a warp":
        rows = x + 64 * tl.arange(0, 4)[:, None]
        tl.store(rows + tl.arange(0, 64), tl.load(rows + (tl.arange(0, 64) + 32) % 64))
    elif HOW == "a counter":
        tl.store(x, tl.load(x) + 1)
    elif HOW == "a descriptor":
        rows = tl.make_tensor_descriptor(x, [16, 16], [16, 1], [16, 16])
        rows.store([0, 0], rows.load([4, 0]))
    else:
        value = tl.load(x + (i ^ 1 if HOW == "pairs" else (i + 1) % 256)) + tl.load(x + i)
        if HOW == "a barrier":
            tl.debug_barrier()
        tl.store(x + i, value)

def declare(how, formula):
    same = op(inputs={"x": Array("rows 256")}, name=how, writes=["x"])(lambda x: {"x": formula(x)})
    same.subject(framework="torch", device="cpu", name=how, layouts=["contiguous"])(
        lambda x: kernel[(len(x),)](x, how, num_warps=1 if how == "one warp" else 4) and None
    )
    globals()[how] = same

for how in "a barrier", "one warp", "nothing":
    declare(how, lambda x: jnp.roll(x, -1, 1) + x)
triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8))
declare("a descriptor", lambda x: jnp.pad(x[:, 64:], [(0, 0), (0, 64)]))
declare("less the first", lambda x: x - x[:, :1])
declare("within a warp", lambda x: jnp.roll(x.reshape(-1, 64), 32, 1).reshape(x.shape))
declare("a counter", lambda x: x.at[:, 0].add(1))
declare("pairs", lambda x: x[:, np.arange(256) ^ 1] + x)
declare("transposed", lambda x: x.reshape(-1, 16, 16).mT.reshape(x.shape))
"""


def test_a_store_over_what_another_warp_loads_needs_a_barrier(gate):
    found = gate(IN_PLACE, cases=3)
    assert len(found) == 9 and found.wrong == {"nothing": "race", "less the first": "race"}
    assert ", which another of its threads" in found["nothing"].failure.message
