"""Programs that take different paths, although the emulator runs them together."""

import pytest
import torch
import triton
import triton.language as tl

PROGRAMS = 37


@triton.jit
def halved_if_even(n):
    if n % 2 == 0:
        return n // 2
    return 3 * n + 1


@triton.jit
def paths(a, b, out):
    me = tl.program_id(0) + tl.program_id(1) * tl.num_programs(0)
    lanes, count = tl.arange(0, 4), tl.num_programs(0) * tl.num_programs(1)
    if me % 5 == 4:
        return
    source = a if me % 3 == 0 else b
    total, at = tl.zeros([4], tl.int32), source + lanes
    for turn in range(me % 4, me, me % 3 + 1):
        if turn % 2:
            total += tl.load(at)
        at += 1
    n, steps = me + 1, 0
    while n != 1:
        n, steps = halved_if_even(n), steps + 1
    tl.store(out + me, tl.sum(total))
    tl.store(out + count + me, steps)
    tl.store(out + 2 * count + me, tl.sum(tl.load(a + lanes, lanes < 2, other=me)))


def path_of(me, a, b):
    if me % 5 == 4:
        return -1, -1, -1
    source, turns = a if me % 3 == 0 else b, range(me % 4, me, me % 3 + 1)
    total = sum(int(source[i : i + 4].sum()) for i, turn in enumerate(turns) if turn % 2)
    n, steps = me + 1, 0
    while n != 1:
        n, steps = 3 * n + 1 if n % 2 else n // 2, steps + 1
    return total, steps, int(a[:2].sum()) + 2 * me


@pytest.mark.parametrize("grid", [(PROGRAMS, 1), (1, PROGRAMS), (6, 7)], ids=str)
def test_returns_branches_and_loops_of_each_programs_own(device, same, grid):
    a, b = torch.randint(99, [2, 64], generator=torch.Generator().manual_seed(0), dtype=torch.int32)
    out = torch.full([3, grid[0] * grid[1]], -1, dtype=torch.int32, device=device)
    paths[grid](a.to(device), b.to(device), out)
    wanted = zip(*[path_of(me, a, b) for me in range(out.shape[1])], strict=True)
    same(out, dict(zip(["for", "while", "other"], wanted, strict=True)))


@triton.jit
def tickets(counter, taken):
    lanes = tl.arange(0, 4)
    tl.atomic_add(taken + tl.atomic_add(counter + 0 * lanes, 1), 1)


def test_each_lane_of_each_program_gets_a_ticket_of_its_own(device, same):
    counter, taken = torch.zeros(2, 4 * PROGRAMS, dtype=torch.int32, device=device)
    tickets[(PROGRAMS,)](counter, taken)
    same([counter[0], taken], {"counted": 4 * PROGRAMS, "taken": 1})


@triton.jit
def recast(table, x, out):
    me, lanes = tl.program_id(0), tl.arange(0, 2)
    through_table = tl.load(table + me).to(tl.pointer_type(tl.int32))
    in_bytes = x.to(tl.pointer_type(tl.int8)) + 1
    words = (in_bytes + 4 * me + 3).to(tl.pointer_type(tl.int32))
    tl.store(out + 2 * me + lanes, tl.load(through_table + lanes) + 100 * tl.load(words))


def test_pointers_from_a_table_and_of_other_types(device, same):
    x, y = (torch.arange(start, start + 4, dtype=torch.int32, device=device) for start in (0, 10))
    table, out = torch.tensor([y.data_ptr(), x.data_ptr()], device=device), torch.zeros_like(x)
    recast[(2,)](table, x, out)
    same([out], {"sums": [110, 111, 200, 201]})


@triton.jit
def flags(flag, out):
    me = tl.program_id(0)
    tl.atomic_poll(flag + me + 1, 1)
    tl.store(out + me, tl.atomic_load(out + me + 1) + 1)
    tl.debug_barrier()
    tl.atomic_store(flag + me, 1)


@pytest.mark.skipif(not hasattr(tl, "atomic_poll"), reason="this Triton has no atomic_poll")
def test_a_program_may_wait_for_a_later_one(device, same):
    flag, out = torch.tensor([[0, 0, 0, 1], [0] * 4], dtype=torch.int32, device=device)
    flags[(3,)](flag, out)
    same([out], {"counts": [3, 2, 1, 0]})


@triton.jit
def row_sums(x, out):
    at = tl.program_id(0) * 512 + tl.arange(0, 512)
    block = tl.reshape(tl.exp(tl.load(x + at)), (16, 32))
    product = tl.dot(block, block.T, input_precision="ieee")
    tl.store(out + tl.program_id(0), tl.sum(tl.sum(block, 0)) + tl.sum(product))


def test_a_programs_bits_do_not_depend_on_the_others(device):
    x = torch.randn(300, 512, generator=torch.Generator().manual_seed(0)).to(device)
    together, alone = torch.zeros(2, len(x), device=device)
    row_sums[(len(x),)](x, together)
    for row in range(0, len(x), 4):
        row_sums[(1,)](x[row], alone[row:])
    assert torch.equal(together[::4], alone[::4])
