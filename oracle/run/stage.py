"""A case's guarded buffers, and one call of the subject in them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from oracle.declare.op import Op
from oracle.declare.results import cotangent_key, is_cotangent, match_gradients, match_result
from oracle.declare.subject import Subject
from oracle.dtypes import DTYPES, as_bits, is_wider, passes_32_bits

from .frameworks import Framework
from .memory import Buffer
from .messages import Job, Stop

Outputs = dict[str, Any]


@dataclass(frozen=True)
class ForwardPass:
    """`backward` gives the gradients. It is told whether another backward pass will follow."""

    results: Outputs  # the subject's own arrays, not copies
    backward: Callable[[bool], Outputs]


class Stage:
    def __init__(self, framework: Framework, op: Op, subject: Subject, job: Job) -> None:
        self._framework, self._op, self._subject, self._job = framework, op, subject, job
        self._params = subject.params[job.tuning.params]
        self._filled = {name: Buffer(framework, spec, name) for name, spec in job.inputs.items()}
        empty = {**{name: job.outputs[o] for name, o in job.buffers.items()}, **job.scratch}
        self._empty = {name: Buffer(framework, spec, name) for name, spec in empty.items()}
        self._masks = {name: self._mask(name) for name in job.specified if name in job.outputs}

    def load(self, values: Mapping[str, np.ndarray], poison: int) -> None:
        """The inputs take these values, the cotangents the case's, and all else the poison."""
        for name, buffer in (self._filled | self._empty).items():
            if not is_cotangent(name):
                buffer.reset(poison, values.get(name))
        self.load_cotangents(poison)

    def load_cotangents(self, poison: int, factor: float = 1) -> None:
        for name, x in self._job.cotangents.items():
            scaled = x if factor == 1 else np.asarray(factor * x.astype(float)).astype(x.dtype)
            self._filled[cotangent_key(name)].reset(poison, scaled)

    def copy_inputs_from(self, other: "Stage") -> None:
        """On the current stream, and without waiting for it."""
        for name, buffer in self._filled.items():
            buffer.copy_from(other._filled[name])

    def call(self, waits: bool = True, returned: Outputs | None = None) -> Outputs:
        """Run both passes, and give `copies` of their results.

        With `waits`, all streams finish before and after each pass. `returned` is filled with the
        subject's own arrays.
        """
        outputs, returned = Outputs(), {} if returned is None else returned
        wait = self._framework.wait if waits else lambda: None

        def keep(results: Outputs) -> None:
            wait()
            returned.update(results)
            outputs.update(self.copies(results))  # at once, since a backward pass may overwrite it
            wait()

        wait()
        forward = self.forward()
        keep(forward.results)
        if self._subject.grad:
            keep(forward.backward(False))
        return outputs

    def forward(self) -> ForwardPass:
        framework, subject = self._framework, self._subject
        inputs, empty = (
            {name: self._typed(buffer) for name, buffer in buffers.items()}
            for buffers in (self._filled, self._empty)
        )
        cotangents = {name: inputs.pop(cotangent_key(name)) for name in self._job.cotangents}
        function = partial(self._forward, empty=empty)
        if subject.grad and not subject.backward:
            writable = [name for name in inputs if subject.may_change(name)]
            results, pullback = framework.differentiate(
                function, inputs, subject.grad, list(cotangents), writable
            )
            return ForwardPass(results, partial(pullback, cotangents))
        results = framework.call(function, inputs)

        def backward(arrays: Mapping[str, Any]) -> Outputs:
            written = {name: results[name] for name in self._op.writes}
            return self._backward({**results, **arrays, **written, **empty})

        given = inputs | {cotangent_key(name): x for name, x in cotangents.items()}
        return ForwardPass(results, lambda is_repeated: framework.call(backward, given))

    def copies(self, results: Outputs) -> Outputs:
        """A copy of each output, as bits, with zeros for its unspecified elements."""
        return {
            name: self._copy(name, x) for name, x in results.items() if name in self._job.outputs
        }

    def contents(self) -> Outputs:
        """A copy of each input and each other buffer, as bits."""
        buffers = (self._filled | self._empty).items()
        return {name: self._framework.snapshot(buffer.array)[0] for name, buffer in buffers}

    def modified_inputs(self) -> list[str]:
        """Those that have changed since they were loaded, and that the subject may not change."""
        guarded = (name for name in self._filled if not self._subject.may_change(name))
        return [name for name in guarded if not self._filled[name].is_unchanged()]

    def require_intact(self) -> None:
        """Raise if anything around the buffers was written to. It destroys what they hold."""
        for name, buffer in (self._filled | self._empty).items():
            if not buffer.surroundings_are_intact():
                raise Stop("out_of_bounds", f"it wrote outside the elements of {name}")

    def _forward(self, arrays: Mapping[str, Any], empty: Mapping[str, Any]) -> Outputs:
        subject, job = self._subject, self._job
        offered = {**arrays, **job.scalars, **empty, **self._params}
        result = subject.forward(
            {name: offered[name] for name in subject.forward.names},
            **{name: offered[name] for name in subject.keywords(self._params)},
        )
        names = [name for name in job.outputs if not name.startswith("grad:")]
        try:
            found = (
                {output: empty[name] for name, output in job.buffers.items()}
                if subject.out
                else match_result(result, names, subject.writes)
            )
        except ValueError as error:
            raise Stop("shape", str(error)) from None
        # Autograd goes through a written input as the subject returns it, if it does.
        return {name: found[name] if name in found else arrays[name] for name in names}

    def _backward(self, arrays: Mapping[str, Any]) -> Outputs:
        backward, offered = self._subject.backward, {**arrays, **self._job.scalars, **self._params}
        assert backward is not None
        sources = backward.sources(offered, list(self._job.cotangents))
        result = backward({parameter: offered[name] for parameter, name in sources.items()})
        try:
            return match_gradients(result, self._subject.grad)
        except ValueError as error:
            raise Stop("shape", f"backward: {error}") from None

    def _copy(self, name: str, array: Any) -> Any:
        framework, spec, trusted = self._framework, self._job.outputs[name], self._subject.trusted
        if name in self._subject.writes and not trusted:
            array = self._typed(self._filled[name])
        if not framework.is_array(array):
            raise Stop("shape", f"{name} is {type(array).__name__}, not an array", name)
        bits, dtype = framework.snapshot(array)
        if tuple(bits.shape) != spec.shape:
            raise Stop(
                "shape", f"{name} has shape {list(bits.shape)}, not {list(spec.shape)}", name
            )
        # NumPy drifts into float64 unasked. A reference's int32 does into int64, on such inputs.
        is_widened = (dtype, spec.dtype.name) in (("int32", "int64"), ("uint32", "uint64")) and any(
            map(passes_32_bits, self._job.values.values())
        )
        if is_widened or (trusted and is_wider(dtype, spec.dtype)):
            rounded = framework.download(bits).view(DTYPES[dtype]).astype(spec.dtype)
            bits = framework.upload(as_bits(rounded))
        elif not framework.stands_for(dtype, spec.dtype):
            raise Stop("dtype", f"{name} is {dtype}, not {spec.dtype}", name)
        if name in self._masks:
            bits *= self._masks[name]
        return bits

    def _typed(self, buffer: Buffer) -> Any:
        return self._framework.typed(buffer.array, buffer.dtype)

    def _mask(self, name: str) -> Any:
        """Ones and zeros, repeated as the output is."""
        spec = replace(self._job.outputs[name], dtype=np.dtype(np.int8), layout="contiguous")
        buffer = Buffer(self._framework, spec)
        buffer.reset(0, self._job.specified[name].astype(np.int8))
        return buffer.array
