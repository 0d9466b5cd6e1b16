"""Arguments, statements and launches."""

import collections

import pytest
import torch
import triton
import triton.language as tl
from triton.language import arange, static_range

Pair = collections.namedtuple("Pair", "first second")
WIDE = tl.constexpr(tl.int64)


@triton.jit
def store(out, results):
    for row in static_range(len(results)):
        tl.store(out + row, results[row])


@triton.jit(do_not_specialize=["kept"])
def arguments(
    out, small, large, huge, one, kept, wide: tl.int64, flag, real, precise: tl.float64,
    nothing, pair, DTYPE: tl.constexpr, SIZE: tl.constexpr = 4,
):  # fmt: skip
    store(
        out,
        (
            small * 4,
            large * 2,
            huge >> 63,
            tl.sum(arange(0, one * 2)),
            kept.to(tl.float32),
            wide * 4,
            flag.to(tl.int32) + (not flag),
            real,
            precise,
            nothing is None,
            pair.first * 4 + pair.second,
            real.to(DTYPE),
            SIZE.value + tl.zeros([], WIDE).dtype.primitive_bitwidth,
            tl.num_programs(1).to(WIDE),
        ),
    )


def test_arguments_have_the_types_of_their_values(device, same):
    out = torch.zeros(14, dtype=torch.float64, device=device)
    scalars = 2**30, 2**31, 2**63, 1, 1, 2**30, True, 0.1, 0.1, None, Pair(2**30, 0.5)
    arguments[lambda given: [1, given["small"] // 2**29]](out, *scalars, tl.bfloat16)
    answers = {
        "int32 wraps": 0,
        "int64": 2**32,
        "uint64": 1,
        "1 is a constant": 1,
        "unless it is not to be specialised": 1,
        "annotated integer": 2**32,
        "bool": 1,
        "float32": torch.tensor(0.1),
        "annotated float": 0.1,
        "None": 1,
        "tuple": 0.5,
        "dtype": torch.tensor(0.1).bfloat16(),
        "constants": 68,
        "num_programs": 2,
    }
    same(out, answers)


@triton.jit
def statements(x, y):
    size: tl.constexpr = x.shape[0]
    big, tenth = 1073741824, 0.1
    wrapped, negative, widened = 0, 0, tl.zeros([], tl.int64)
    for i in range(4, 5):
        wrapped += i * big
    for i in tl.range(-3, -4, -1, num_stages=1):
        negative += i // 2
    for i in range(4, tl.max(y).to(tl.int64) + 2):
        widened += i * big
    turns = 0
    while turns < tl.max(y):
        turns += 1
    if turns:
        turns *= 2
    assert turns < 0, "which is checked only when debugging"
    tl.assume(turns > 0)
    tl.static_assert(size == 4)
    tl.debug_barrier()
    return (
        wrapped,
        negative,
        widened,
        tenth,
        turns,
        x > 0 and y > 0,
        x > 0 or y > 0 or size < 0,
        not (x > 0),
        min(turns, size, 5).to(tl.float32),
        max(x, y),
        (x.shape[0] * x).to(tl.float32),
        tl.load(tl.zeros([], tl.int64).to(tl.pointer_type(tl.int32)), turns < 0, 7),
    )


@pytest.mark.filterwarnings("ignore::UserWarning")  # the compiler prefers & and tl.maximum
def test_statements_work_on_tensors(conforms):
    x, y = torch.tensor([[0, 0, 2, 2], [0, 3, 0, 3]], dtype=torch.int32)
    answers = {
        "a loop's counter wraps": 0,
        "and divides as in C": -1,
        "and is as wide as its bounds": 2**32,
        "a variable is float32": torch.tensor(0.1),
        "while and if": 6,
        "and": [0, 0, 0, 1],
        "or": [0, 1, 1, 1],
        "not": [1, 1, 0, 0],
        "min": 4,
        "max": [0, 3, 2, 3],
        "a shape times a tensor": 4 * x,
        "a false scalar mask": 7,
    }
    conforms(statements, x, y, answers)


@triton.jit
def random(x, y):
    first, second, _, _ = tl.philox(0, x, x, x, x)
    uniform, normal = tl.rand(7, y), tl.randn(7, y)
    return (
        first,
        second,
        tl.abs(tl.sum(uniform) - 512) < 40,
        tl.abs(tl.sum(normal * normal) - 1024) < 200,
    )


def test_philox_gives_its_published_answer(conforms):
    x, y = torch.zeros(1024, dtype=torch.int32), torch.arange(1024, dtype=torch.int32)
    answers = {"first": 0x6627E8D5, "second": 0xE169C58D, "rand": 1, "randn": 1}
    conforms(random, x.view(torch.uint32), y, answers, torch.int64)


def test_decorators_hooks_and_closures(device, same):
    step = tl.constexpr(2)
    hooked = torch.zeros(1, device=device)
    configs = [triton.Config({"N": n}, pre_hook=lambda given: hooked.fill_(1)) for n in (2, 4)]

    @triton.autotune(configs, key=[], reset_to_zero=["total"], restore_value=["state"])
    @triton.heuristics({"EVEN": lambda given: given["n"] % 2 == 0})
    @triton.jit
    def kernel(total, state, n, N: tl.constexpr, EVEN: tl.constexpr):
        tl.atomic_add(total, n if EVEN else -n)
        tl.store(state, tl.load(state) + step)

    total, state = torch.full([2, 4], 5.0, device=device)
    kernel[(1,)](total, state, 6)
    same([total[0], state[0], hooked], {"reset_to_zero": 6, "restore_value": 7, "pre_hook": 1})


@triton.jit
def fill(out, n, STEP: tl.constexpr):
    for i in range(tl.program_id(0), n, tl.num_programs(0)):
        tl.store(out + i, i * STEP)


def test_a_wrapper_that_sizes_its_grid_by_the_device(same):
    driver = triton.runtime.driver.active
    out = torch.zeros(1, 40, device=driver.get_active_torch_device())
    properties = driver.utils.get_device_properties(driver.get_current_device())
    compiled = fill.warmup(out, 40, STEP=3, grid=(1,))
    compiled._init_handles()
    resident = min(properties["max_num_regs"] // (compiled.n_regs * properties["warpSize"] * 4), 2)
    processors = torch.cuda.get_device_properties(out.device).multi_processor_count
    assert processors == properties["multiprocessor_count"]
    assert torch.cuda.get_device_capability()[0] == driver.get_current_target().arch // 10
    with torch.cuda.device(out.device):
        compiled[(processors * resident, 1, 1)](out, 40, 3)
    same(out, {"filled": 3 * torch.arange(40)})


@triton.jit
def threads(out):
    tl.store(out, tl.extra.cuda.num_threads())


def test_a_kernel_may_ask_for_its_options(device, same):
    out = torch.zeros(2, 4, device=device)
    for own, warps in zip(out, (2, 8), strict=True):
        threads[(1,)](own, num_warps=warps)
    same(out[:, 0], {"two warps": 64, "eight": 256})


@triton.jit
def faulty(out, n, FAULT: tl.constexpr):
    x = tl.zeros((4, 4), tl.float16)
    if FAULT == "a method of the constant 1":
        n.to(tl.int64)
    if FAULT == "a block as a condition":  # noqa: SIM102
        if x > 0:
            tl.store(out, 1)
    if FAULT == "a small dot":
        tl.dot(x, x)
    if FAULT == "a missing axis":
        tl.sum(x, 2)
    if FAULT == "a missing argument":
        store(out)
    if FAULT == "a variable as a size":
        size = 4
        tl.arange(0, size)
    tl.static_assert(FAULT != "a false static_assert")


@pytest.mark.parametrize(
    "fault",
    [
        "a method of the constant 1",
        "a block as a condition",
        "a small dot",
        "a missing axis",
        "a missing argument",
        "a variable as a size",
        "a false static_assert",
    ],
)
def test_what_the_compiler_refuses_is_an_error(device, fault):
    with pytest.raises(Exception):  # noqa: B017 - any will do, as a Stop is no Exception
        faulty[(1,)](torch.zeros(1, device=device), 1, fault)


def test_a_grid_past_the_limit_is_an_error(device):
    out = torch.zeros(1, device=device)
    faulty[(1, 2)](out, 1, "none")
    with pytest.raises(Exception, match=r"grid|invalid argument"):
        faulty[(1, 65536)](out, 1, "none")


@triton.jit
def promises(n):
    tl.assume(n > 2)
    tl.device_assert(n > 3, "too small")


@pytest.mark.skipif(torch.cuda.is_available(), reason="a failed assertion ends a GPU's context")
def test_assumptions_are_checked_always_and_assertions_when_debugging():
    promises[(1,)](3)
    with pytest.raises(AssertionError, match="too small"):
        promises[(1,)](3, debug=True)
    with pytest.raises(AssertionError, match="Assume"):
        promises[(1,)](2)
