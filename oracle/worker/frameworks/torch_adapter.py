"""torch subjects. On the CPU, their Triton kernels run in the emulator."""

import importlib.util
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor

from oracle.emulators.triton import watch
from oracle.machine import IS_SANITIZED
from oracle.model.memory import Shape, host_memory
from oracle.model.packing import name_in_torch
from oracle.model.problem import Kind, Stop

from ..process.for_timing import have_triton_tune_anew
from . import Arrays, Captured, Forward, Framework, Names, Pullback, autotune, torch_stand_in
from .stream_delay import StreamDelay
from .torch_allocations import Allocations

_BITS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_DEVICE_FAULT = re.compile(r"CUDA error|Triton Error \[CUDA\]|CUDA_ERROR|HIP error")
_INDUCTORS_LAUNCHER = "torch._inductor.runtime.triton_heuristics"


def _make_current(device: torch.device) -> str:
    """Select a device through its module, such as a plug-in's torch.npu, and return its name."""
    module: Any = getattr(torch, device.type, None)
    if hasattr(module, "set_device"):
        module.set_device(device)
    return f" ({module.get_device_name(device)})" if hasattr(module, "get_device_name") else ""


class _Writable(torch.autograd.Function):
    """A leaf's own memory, as a tensor that autograd lets a subject change in place."""

    @staticmethod
    def forward(context: Any, leaf: Tensor, same_memory: Tensor) -> Tensor:
        context.mark_dirty(same_memory)
        return same_memory

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient, None


class Adapter(Framework):
    packs = True

    def __init__(self, device: str | None, is_guarded: bool = True) -> None:
        interpreting = os.environ.get("TRITON_INTERPRET") == "1"
        simulates_cuda = device is None and (interpreting or not torch.cuda.is_available())
        device = device or ("cuda" if torch.cuda.is_available() and not interpreting else "cpu")
        try:
            self._device = torch.zeros(1, device=device).device
        except (RuntimeError, AssertionError, ImportError) as error:
            why = re.split(r"\n|\. |Expected one of", str(error))[0]
            why = why or "no plug-in has added that type"
            raise Stop(Kind.MISSING, f"torch has no device {device} here: {why}") from None
        self.device = self.device_type = self._device.type
        self.accelerated = self.device_type != "cpu"
        if self.accelerated:
            self.device += _make_current(self._device)
        if self._device.type == "cuda":
            self.captures = not (interpreting or IS_SANITIZED)  # a capture needs the memory pool
            self._side_stream, self.streams = torch.cuda.Stream(), TorchStreams()
            if not torch.version.hip:  # ROCm answers to "cuda" too, with numbers of its own
                major, minor = torch.cuda.get_device_capability()
                self.capability = 10 * major + minor
        self._is_guarded, self._simulates_cuda = is_guarded, simulates_cuda
        if is_guarded:
            self._install_guards(emulates=interpreting or not self.accelerated)
        elif self.accelerated:
            have_triton_tune_anew()

    def _install_guards(self, emulates: bool) -> None:
        if importlib.util.find_spec("triton") and emulates:
            from oracle.emulators.triton import interpret_triton

            interpret_triton()
        if self._simulates_cuda:
            torch_stand_in.install()
        self._allocations = Allocations(self._device)
        if importlib.util.find_spec("triton"):
            from . import triton_launches

            autotune.install()
            triton_launches.install()

    def adopt(self, value: Any) -> Any:
        return value.to(self._device) if isinstance(value, Tensor | torch.nn.Module) else value

    def allocate(self, count: int, width: int, sparse: bool) -> Tensor:
        if self.accelerated:
            return torch.empty(count, dtype=_BITS[width], device=self._device)
        return torch.from_numpy(host_memory(count, width, sparse))

    def view(self, memory: Tensor, shape: Shape, strides: Shape, offset: int) -> Tensor:
        return memory.as_strided(shape, strides, offset)

    def label(self, elements: Tensor, name: str) -> None:
        watch.label(elements, name)

    def upload(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(np.require(array, requirements=["C", "W"])).to(self._device)

    def download(self, array: Tensor) -> np.ndarray:
        return array.cpu().numpy()

    def typed(self, bits: Tensor, dtype: np.dtype) -> Tensor:
        if not hasattr(torch, name := name_in_torch(dtype)):
            raise Stop(Kind.UNSUPPORTED, f"torch {torch.__version__} has no {name}")
        return bits.view(getattr(torch, name)).detach()

    def is_array(self, value: Any) -> bool:
        return isinstance(value, Tensor)

    def snapshot(self, array: Tensor) -> tuple[Tensor, str]:
        bits = array.detach().view(_BITS.get(array.element_size(), array.dtype))
        copy = bits.to(self._device, copy=True, memory_format=torch.contiguous_format)
        return copy, str(array.dtype).removeprefix("torch.")

    def seed(self, seed: int) -> None:
        super().seed(seed)
        torch.manual_seed(seed)

    def call(self, function: Forward, inputs: Arrays) -> dict[str, Any]:
        if dynamo := sys.modules.get("torch._dynamo"):  # past its limit, eager code would be judged
            dynamo.config.recompile_limit = dynamo.config.accumulated_recompile_limit = 2**20
        is_watched = self._is_guarded and self.accelerated
        if is_watched and _INDUCTORS_LAUNCHER in sys.modules and "triton" in sys.modules:
            from .triton_launches import watch_inductor

            watch_inductor()
        return function(inputs)

    def differentiate(
        self, function: Forward, inputs: Arrays, grad: Names, outputs: Names, writable: Names
    ) -> tuple[dict[str, Any], Pullback]:
        varied = [inputs[name].detach().requires_grad_() for name in grad]
        tracking = {
            name: _Writable.apply(leaf, inputs[name]) if name in writable else leaf
            for name, leaf in zip(grad, varied, strict=True)
        }
        results = self.call(function, {**inputs, **tracking})

        def pullback(cotangents: Arrays, is_repeated: bool) -> dict[str, Any]:
            tracked = [name for name in outputs if results[name].requires_grad]
            if not tracked:
                advice = "if it has no backward pass, declare the subject with grad=False"
                raise Stop(Kind.NO_GRADIENT, f"autograd does not reach its outputs; {advice}")
            gradients = torch.autograd.grad(
                [results[name] for name in tracked],
                varied,
                [cotangents[name] for name in tracked],
                retain_graph=is_repeated,
                materialize_grads=True,
            )
            return {f"grad:{name}": x for name, x in zip(grad, gradients, strict=True)}

        return results, pullback

    def wait(self) -> None:
        if self.streams:
            torch.cuda.synchronize()

    def capture(self, call: Callable[[], dict[str, Any]]) -> Captured:
        graph, failure = torch.cuda.CUDAGraph(), None
        torch.cuda.synchronize()
        with torch.cuda.stream(self._side_stream):  # libraries set up each stream on first use
            call()
        torch.cuda.synchronize()
        try:
            with torch.cuda.graph(graph, stream=self._side_stream):
                try:
                    outputs = call()
                except Exception as error:
                    failure = error
                    raise
        except Exception as error:
            self._broken_graph = graph  # its destructor might end the worker before it can answer
            # Ending a broken capture raises as well, and says less than what broke it.
            raise failure or error from None
        return outputs, graph.replay

    def watch_allocations(self, poison: int) -> AbstractContextManager[None]:
        return self._allocations.watched(poison)

    def without_data(self) -> AbstractContextManager[Any]:
        from .torch_without_data import WithoutData

        return super().without_data() if self.accelerated else WithoutData()

    def lacks(self, error: Exception) -> str | None:
        is_gap = self._simulates_cuda and torch_stand_in.is_gap(error)
        return "it needs a CUDA device" if is_gap else None

    def classify(self, error: Exception) -> Kind:
        if isinstance(error, torch.OutOfMemoryError) or "can't allocate memory" in str(error):
            return Kind.OUT_OF_MEMORY
        return Kind.CRASH if _DEVICE_FAULT.search(str(error)) else super().classify(error)

    def release(self) -> None:
        if not self._is_guarded and (dynamo := sys.modules.get("torch._dynamo")):
            dynamo.reset()  # or the next size would get a slower kernel, for dynamic shapes
        # A huge case must not keep the device's memory from other workers.
        if self._device.type == "cuda" and torch.cuda.memory_reserved() > 2**32:
            with suppress(RuntimeError):  # the device has faulted, which the case reports
                torch.cuda.empty_cache()

    def finish(self, results: object) -> None:
        if self.accelerated:
            getattr(torch, self.device_type).synchronize()


class TorchStreams:
    def __init__(self) -> None:
        if not hasattr(torch.cuda, "set_stream"):
            raise Stop(Kind.MISSING, f"the guard on streams does not fit torch {torch.__version__}")
        self._delay = StreamDelay(bool(torch.version.hip))
        self._caller = torch.cuda.Stream(priority=-1)  # apart from the pool that subjects draw on

    def as_caller(self) -> AbstractContextManager[Any]:
        return torch.cuda.stream(self._caller)

    def delay(self, seconds: float) -> None:
        self._delay(torch.cuda.current_stream().cuda_stream, seconds)

    def seconds_for(self, call: Callable[[], object]) -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        call()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) / 1000

    @contextmanager
    def on_other_streams(self, action: Callable[[], None]) -> Iterator[None]:
        set_stream, wait = torch.cuda.set_stream, torch.cuda.Event.wait

        def visit(stream: Any) -> None:
            if isinstance(stream, torch.cuda.Stream) and stream != self._caller:
                current = torch.cuda.current_stream()
                set_stream(stream)
                action()
                set_stream(current)

        def setting(stream: Any) -> None:
            set_stream(stream)
            visit(stream)

        def waiting(event: Any, stream: Any = None) -> None:
            wait(event, stream)
            visit(stream)

        with (
            patch.object(torch.cuda, "set_stream", setting),
            patch.object(torch.cuda.Event, "wait", waiting),
        ):
            yield
