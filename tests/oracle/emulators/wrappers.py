"""Wrappers in the styles of real libraries. Each is declared with a right and a wrong factor.

Most fall back to plain torch, which is right, if they find no GPU. So the wrong one fails only if
its kernel is reached.
"""

from concurrent.futures import ThreadPoolExecutor

import torch
import triton
import triton.language as tl
from torch.cuda import current_stream

import oracle

torch.library.define("wrappers::early", "(Tensor x, float factor) -> Tensor")

assert torch.cuda.is_available()
DEVICE = triton.runtime.driver.active.get_active_torch_device()
BACKEND = triton.runtime.driver.active.get_current_target().backend
LIMITS = triton.runtime.driver.active.utils.get_device_properties(DEVICE.index)
IS_MODERN = (
    torch.cuda.get_device_capability()[0] >= 8 and int(torch.version.cuda.split(".")[0]) > 11
)
ONE = torch.ones(1, device="cuda")
SIDE = torch.cuda.Stream()


@oracle.op(inputs={"x": oracle.Array("5")}, grad=["x"])
def double(x):
    return 2 * x


@triton.jit
def kernel(x, out, n, factor):
    i = tl.arange(0, 8)
    tl.store(out + i, factor * tl.load(x + i, i < n), i < n)


kernel[(1,)](ONE, torch.empty_like(ONE), 1, 1.0)  # a warm-up


def launch(x, factor, out=None):
    if not (x.is_cuda and x.device.type == BACKEND and IS_MODERN):
        return 2 * x
    out = torch.empty(x.shape, dtype=x.dtype, device=x.device) if out is None else out
    assert x.device == out.device == ONE.device == DEVICE and not out.is_cpu
    kernel[(1,)](x.contiguous(), out, len(x), factor)
    return out


def both(wrapper, grad=False):
    for name, factor in ("right", 2.0), ("wrong", 3.0):
        subject = double.subject(framework="torch", name=f"{name}_{wrapper.__name__}", grad=grad)
        subject(lambda x, factor=factor: wrapper(x, factor))


@both
def devices(x, factor):
    zeros = [
        *(torch.zeros(5, device=name) for name in ("cuda", "cuda:0", 0, torch.device("cuda", 0))),
        torch.arange(5, device=f"cuda:{x.get_device()}") * 0,
        torch.tensor([0.0], device=DEVICE),
        torch.as_tensor([0.0], device=torch.device(torch.cuda.current_device())),
        0 * torch.rand(5, device="cuda", generator=torch.Generator(device=x.device)),
        torch.zeros(5).cuda(),
        torch.zeros(5).to("cuda", torch.float16),
        torch.zeros(5).to(x),
        torch.zeros(5, pin_memory=True).to(device=x.device, non_blocking=True),
        torch.zeros(5).pin_memory().cuda(0, non_blocking=True),
        torch.ops.aten.zeros([5], device=x.device),
        0 * torch.nn.Linear(1, 1).cuda().bias.detach(),
        torch.zeros(5).type(x.type()),
        torch.nn.BatchNorm1d(1).to(DEVICE).running_mean,
    ]
    moved = torch.zeros(5)
    moved.data = moved.data.cuda()
    zeros.append(moved)
    assert x.type() == "torch.cuda.FloatTensor" and isinstance(x, torch.cuda.FloatTensor)
    with torch.device("cuda"):
        zeros.append(torch.zeros(5))
    assert all(zero.is_cuda and zero.device == DEVICE and not zero.any() for zero in zeros)
    return launch(x, factor)


@both
def host_tensors(x, factor):
    on_host = [x.cpu(), x.to("cpu") + 1, torch.empty(3), torch.arange(3, device="cpu")[1:]]
    assert all(y.device.type == "cpu" and y.is_cpu and not y.is_cuda for y in on_host)
    assert on_host[2].pin_memory().is_pinned()
    on_host[0].zero_()  # a copy
    return launch(x, factor)


@both
def selection(x, factor):
    torch.cuda.set_device(x.device)
    properties = torch.cuda.get_device_properties(x.device)
    assert properties.multi_processor_count == LIMITS["multiprocessor_count"]
    assert torch.cuda.device_count() and torch.cuda.get_device_name(0) == properties.name
    assert torch.cuda.is_available() and torch.cuda.is_bf16_supported()
    assert torch.get_device_module() is torch.cuda and torch.backends.cuda.is_built()
    assert torch.accelerator.current_accelerator().type == "cuda"
    with (
        torch.cuda.device(x.device.index),
        torch.cuda.device(x.device),
        torch.cuda.device_of(x),
        torch.get_device_module(x.device).device(0),
        torch.cuda.nvtx.range("launch"),
    ):
        return launch(x, factor)


@both
def streams(x, factor):
    main, done = current_stream(x.device), torch.cuda.Event(enable_timing=True)
    assert isinstance(main, torch.cuda.Stream) and main.cuda_stream != SIDE.cuda_stream
    SIDE.wait_stream(main)
    with torch.cuda.stream(SIDE):
        assert current_stream() == SIDE != main
        out = launch(x, factor)
        done.record()
    x.record_stream(SIDE)
    main.wait_event(done)
    torch.Event(x.device).record()
    SIDE.synchronize()
    torch.cuda.synchronize()
    assert done.query() and SIDE.query() and current_stream() == main
    return out


@both
def thread(x, factor):
    torch.cuda.synchronize()
    with ThreadPoolExecutor(1) as pool:
        out = pool.submit(launch, x, factor).result()
    torch.cuda.synchronize()
    return out


@torch.compile(backend="eager")
def traced(x, factor):
    if not (x.is_cuda and x.device.type == "cuda"):
        return 2 * x
    out = torch.empty(5, device=x.device)
    kernel[(1,)](x + 0 * torch.arange(5, device="cuda"), out, 5, factor)
    return out


@both
def compiled(x, factor):
    return traced(x.contiguous(), factor)


@torch.library.triton_op("wrappers::wrapped", mutates_args=())
def wrapped(x: torch.Tensor, factor: float) -> torch.Tensor:
    out = torch.empty(5, device="cuda")
    torch.library.wrap_triton(kernel)[(1,)](x.contiguous(), out, 5, factor)
    return out


@both
def triton_op(x, factor):
    return wrapped(x, factor)


@torch.library.custom_op("wrappers::scale", mutates_args=(), device_types="cuda")
def scale(x: torch.Tensor, factor: float) -> torch.Tensor:
    return launch(x, factor, torch.empty(5, device="cuda"))


scale.register_kernel("cpu")(lambda x, factor: 2 * x)
torch.library.impl("wrappers::early", "cpu")(lambda x, factor: 2 * x)
torch.library.impl("wrappers::early", "cuda")(launch)


@both
def custom_op(x, factor):
    return scale(x, factor)


@both
def library(x, factor):
    return torch.ops.wrappers.early(x, factor)


class Scale(torch.autograd.Function):
    @staticmethod
    @torch.amp.custom_fwd(device_type="cuda", cast_inputs=torch.float32)
    def forward(context, x, narrow, factor):
        assert narrow.dtype == torch.float32 and not torch.is_autocast_enabled()
        context.factor = factor
        return launch(x, 2.0)

    @staticmethod
    @torch.amp.custom_bwd(device_type="cuda")
    def backward(context, gradient):
        return launch(gradient, context.factor, torch.empty(5, device="cuda")), None, None


def backward_under_autocast(x, factor):
    with torch.autocast("cuda"):
        narrow = ONE[None] @ ONE[None]
        assert narrow.dtype == torch.get_autocast_dtype("cuda") == torch.float16
        assert torch.is_autocast_enabled("cuda") and narrow.softmax(0).dtype == torch.float32
        out = Scale.apply(x, narrow, factor)
    assert torch.mm(narrow, narrow, out_dtype=torch.float32).dtype == torch.float32
    return out


both(backward_under_autocast, grad=True)
