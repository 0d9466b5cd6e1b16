"""One interface to every back end: run, stop, hand out the state, and resume."""

import operator
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from ._arguments import LAST_STEP, checked_model, checked_state
from ._packing import PackedModel, PackedState, pack_model, pack_state, unpack_state
from .errors import BlowUp, Unavailable

BACKENDS = "wgsl_dispatch", "wgsl_one_workgroup", "wgsl_persistent", "cuda"


class Sound(NamedTuple):
    """One sample for each step. A batch has one row for each shell."""

    acceleration: np.ndarray  # at the pickup, in m/s^2
    force: np.ndarray  # of the contact, in N


class Kernel(Protocol):
    """It steps one shell or several. `chunk` is the most steps that one `advance` may take."""

    chunk: int
    device_name: str

    def load(self, states: Sequence[PackedState]) -> None: ...

    def states(self) -> list[PackedState]: ...

    def advance(self, steps: int) -> np.ndarray:
        """The sound, as [shell, step, 2]."""


class _Shells:
    _kernel: Kernel

    def __init__(self, models: Sequence[Any], chunk: int | None) -> None:
        if chunk is not None and operator.index(chunk) < 1:
            raise ValueError(f"chunk must be at least 1, not {chunk}")
        self._arrays = [checked_model(model) for model in models]
        self._models = [pack_model(arrays) for arrays in self._arrays]
        self._chunk = chunk
        self._steps: np.ndarray | None = None  # that each has reached; None while that is unknown

    @property
    def device_name(self) -> str:
        return self._kernel.device_name

    def _load(self, states: Sequence[Any]) -> None:
        arrays = [checked_state(*pair) for pair in zip(self._arrays, states, strict=True)]
        self._kernel.load([pack_state(*pair) for pair in zip(self._models, arrays, strict=True)])
        self._steps = np.array([state["step"] for state in arrays], np.int64)

    def _states(self) -> list[dict[str, np.ndarray]]:
        self._reached()
        return [
            unpack_state(*pair) for pair in zip(self._models, self._kernel.states(), strict=True)
        ]

    def _run(self, steps: int) -> np.ndarray:
        start = self._reached()
        if not 0 <= operator.index(steps) <= LAST_STEP - start.max():
            raise ValueError(f"steps must be from 0 to {LAST_STEP - start.max()}, not {steps}")
        sound = np.empty((2, len(start), steps), np.float32)
        chunk, self._steps = min(self._chunk or self._kernel.chunk, self._kernel.chunk), None
        for done in range(0, steps, chunk):
            part = self._kernel.advance(min(chunk, steps - done))
            if not np.isfinite(part).all():
                step, shell = np.argwhere(~np.isfinite(part).all(axis=2).T)[0].tolist()
                raise BlowUp(int(start[shell]) + done + step, shell if len(start) > 1 else None)
            sound[..., done : done + chunk] = part.transpose(2, 0, 1)
        self._steps = start + steps
        return sound

    def _reached(self) -> np.ndarray:
        if self._steps is None:
            raise RuntimeError("the last run did not end, so its state is lost; load another")
        return self._steps


class Simulation(_Shells):
    """One shell, in float32, from `state` or else from rest.

    backend: one of `BACKENDS`.
    chunk: the most steps between two visits to the host. It never changes a result.
    fallback: if the adapter cannot run "wgsl_persistent", warn and use "wgsl_dispatch".
    device: a `wgpu.GPUDevice` for the WGSL back ends. By default, the best adapter's.
    """

    def __init__(
        self,
        model: Any,
        state: Any | None = None,
        *,
        backend: str = "wgsl_dispatch",
        chunk: int | None = None,
        fallback: bool = True,
        device: Any | None = None,
    ) -> None:
        if backend not in BACKENDS:
            raise ValueError(f"backend must be one of {', '.join(BACKENDS)}, not {backend!r}")
        if backend == "cuda" and device is not None:
            raise ValueError("device is for WGSL; CUDA keeps to the device that is current now")
        super().__init__([model], chunk)
        checked_state(self._arrays[0], state)  # before the time that a kernel takes to compile
        try:
            self._kernel = _kernel(backend, self._models, device)
        except Unavailable as reason:
            if backend != "wgsl_persistent" or not fallback:
                raise
            self._kernel, backend = _kernel(BACKENDS[0], self._models, device), BACKENDS[0]
            warnings.warn(f"{reason}; using {backend}", stacklevel=2)
        self.backend = backend
        self.load(state)

    def run(self, steps: int) -> Sound:
        """Exactly so many steps, or else an error."""
        return Sound(*self._run(steps)[:, 0])

    def state(self) -> dict[str, np.ndarray]:
        """A copy. Any back end can resume from it."""
        return self._states()[0]

    def load(self, state: Any | None) -> None:
        self._load([state])


class Batch(_Shells):
    """Independent shells on one grid, in CUDA. Each has its own material, strokes and state."""

    def __init__(
        self,
        models: Sequence[Any],
        states: Sequence[Any] | None = None,
        *,
        chunk: int | None = None,
    ) -> None:
        super().__init__(models, chunk)
        if len({model.grid for model in self._models}) != 1:
            raise ValueError("a batch needs one shell or more, all with the same rows and angles")
        self._kernel = _kernel("cuda", self._models, None)
        self.load([None] * len(models) if states is None else states)

    def run(self, steps: int) -> Sound:
        return Sound(*self._run(steps))

    def states(self) -> list[dict[str, np.ndarray]]:
        return self._states()

    def load(self, states: Sequence[Any]) -> None:
        if len(states) != len(self._models):
            raise ValueError(f"there are {len(self._models)} shells, but {len(states)} states")
        self._load(states)


def _kernel(backend: str, models: Sequence[PackedModel], device: Any | None) -> Kernel:
    try:
        if backend == "cuda":
            from .cuda.kernel import ClusterKernel

            return ClusterKernel(models)
        from .wgsl.kernels import KERNELS
    except ImportError as error:
        extra = "cupy" if backend == "cuda" else "wgpu"
        raise Unavailable(f"{backend} needs kernel-oracle's `{extra}` extra ({error})") from None
    return KERNELS[backend](models[0], device)
