"""JAX subjects. Their arrays cannot be written to or strided, so the guards stay on the host."""

import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from types import ModuleType
from typing import Any

import jax
import numpy as np
from jax._src import hardware_utils

from oracle.model.dtypes import passes_32_bits
from oracle.model.problem import Kind, Problem, Stop

from . import Arrays, BothPasses, Forward, Framework, Names, Pullback

_FP6 = re.compile("float6_e|F6E")
_INTERPRETED = re.compile(r"\binterpret=(?!False)")  # in a Pallas call


class Adapter(Framework):
    def __init__(self, device: str | None, is_guarded: bool = True) -> None:
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        self._simulator: ModuleType | None = None
        self._kept = ExitStack()
        if not hardware_utils.num_available_tpu_chips_and_device_id()[0]:
            # Or libtpu, where it is installed, would spend minutes asking a cloud for one.
            os.environ.setdefault("TPU_SKIP_MDS_QUERY", "1")
            if device == "tpu":
                self._simulator, device = _start_simulator(), "cpu"
                self.device, self.is_emulated = "cpu (simulated TPU)", True
        try:
            self._device = jax.devices(device)[0]
        except RuntimeError:
            raise Stop(Kind.MISSING, f"JAX has no device {device} here") from None
        self.device_type, self.accelerated = self._device.platform, self._device.platform != "cpu"
        if self.accelerated:
            self.device = f"{self._device.platform} ({self._device.device_kind})"
            capability = str(getattr(self._device, "compute_capability", "")).replace(".", "")
            is_nvidia = "cuda" in self._device.client.platform_version.lower()
            self.capability = int(capability) if is_nvidia and capability.isdigit() else None

    def call(self, function: Forward, inputs: Arrays) -> dict[str, Any]:
        with self._on_device(inputs):
            return function(self._put(inputs))

    def differentiate(
        self, function: Forward, inputs: Arrays, grad: Names, outputs: Names, writable: Names
    ) -> tuple[dict[str, Any], Pullback]:
        with self._on_device(inputs):
            results, pull = _vjp(function, self._put(inputs), grad, outputs)

        def pullback(cotangents: Arrays, is_repeated: bool) -> dict[str, Any]:
            with self._on_device(inputs):
                (gradients,) = pull(self._put(cotangents))
            return {f"grad:{name}": gradients[name] for name in grad}

        return dict(results), pullback

    @contextmanager
    def _on_device(self, inputs: Arrays) -> Iterator[None]:
        if self._simulator:
            self._simulator.call.elements = sum(x.size for x in inputs.values())
        wide = jax.enable_x64.value or any(
            x.dtype == np.float64 or passes_32_bits(x) for x in inputs.values()
        )
        with jax.enable_x64(wide), jax.default_device(self._device):
            yield

    def _put(self, arrays: Arrays) -> dict[str, Any]:
        """Copy to the device. On the CPU, JAX would share buffers that are later poisoned."""
        return {name: jax.device_put(x.copy(), self._device) for name, x in arrays.items()}

    def watch_allocations(self, poison: int) -> AbstractContextManager[None]:
        return self._simulator.watched(poison) if self._simulator else nullcontext()

    def source_of_poison(self) -> Problem | None:
        return self._simulator.call.suspect if self._simulator else None

    def lacks(self, error: Exception) -> str | None:
        if self._simulator and self._simulator.cannot_model(error):
            return "the TPU simulator cannot run it"
        if isinstance(error, jax.errors.JaxRuntimeError) and _FP6.search(str(error)):
            return f"JAX {jax.__version__} cannot compute with FP6 here"
        if "Only interpret mode is supported on CPU" in str(error):
            return 'its Pallas kernel needs a GPU, or device="tpu" to be simulated'
        return None

    def classify(self, error: Exception) -> Kind:
        if "RESOURCE_EXHAUSTED" in str(error):
            return Kind.OUT_OF_MEMORY
        return Kind.CRASH if "CUDA_ERROR" in str(error) else super().classify(error)

    def release(self) -> None:
        self._kept.close()

    def keep_on_device(self, arrays: Arrays) -> dict[str, Any]:
        self.release()
        self._kept.enter_context(self._on_device(arrays))
        return jax.block_until_ready(self._put(arrays))

    def is_deleted(self, array: Any) -> bool:
        return array.is_deleted()

    def with_gradients(
        self, function: Forward, grad: Names, outputs: Names, writable: Names
    ) -> BothPasses:
        """Compiled as a training step is, unless the subject looks at its values."""

        def eager(inputs: Arrays, cotangents: Arrays) -> object:
            results, pull = _vjp(function, inputs, grad, outputs)
            return results, pull(cotangents)

        chosen: BothPasses = jax.jit(eager)

        def both_passes(inputs: Arrays, cotangents: Arrays) -> object:
            nonlocal chosen
            try:
                return chosen(inputs, cotangents)
            except (jax.errors.JAXTypeError, jax.errors.JAXIndexError):
                chosen = eager
                return eager(inputs, cotangents)

        return both_passes

    def interprets(self, call: Callable[[], object]) -> bool:
        if "jax.experimental.pallas" in sys.modules:
            with suppress(Exception):  # a subject need not be one that JAX can trace
                return bool(_INTERPRETED.search(str(jax.make_jaxpr(call)())))
        return False

    def finish(self, results: object) -> None:
        jax.block_until_ready(results)

    def copier(self, size: int) -> Callable[[], object]:
        source = jax.device_put(np.ones(-(-size // 4), np.int32), self._device)
        return partial(jax.jit(jax.numpy.copy), source)


def _vjp(function: Forward, arrays: Arrays, grad: Names, outputs: Names) -> tuple[Arrays, Any]:
    def differentiable(varied: Arrays) -> tuple[Arrays, Arrays]:
        results = function({**arrays, **varied})
        return {name: results[name] for name in outputs}, results

    _, pull, results = jax.vjp(differentiable, {n: arrays[n] for n in grad}, has_aux=True)
    return results, pull


def _start_simulator() -> ModuleType:
    jax.config.update("jax_platforms", "cpu")
    try:
        from oracle.emulators import pallas

        pallas.install()
        flaw = pallas.find_flaw()
    except Exception as error:
        flaw = f"{type(error).__name__}: {error}"
    if flaw:
        raise Stop(Kind.MISSING, f"the TPU simulator of JAX {jax.__version__} is not known: {flaw}")
    return pallas
