"""A case's arrays in watched memory, with poison around them, and a call of the subject on them."""

import math
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from oracle.declare.op import DeclaredOp
from oracle.declare.subject import Subject
from oracle.errors import DeclarationError
from oracle.model.case import Sample
from oracle.model.dtypes import DTYPES, as_bits, is_sub_byte, is_wider, passes_32_bits
from oracle.model.folding import strip_of
from oracle.model.memory import GUARD, pattern, place, poison_around
from oracle.model.names import cotangent_key, is_cotangent, match_gradients, match_result
from oracle.model.packing import is_packed, packed, packed_shape
from oracle.model.problem import Kind, Stop

from ..frameworks import Arrays, Framework
from ..messages import ArraySpec, CaseRequest

LEAST_KEPT = 2**24  # bytes, in an array that is uploaded only once
Outputs = dict[str, Any]
_uploads: dict[int, Any] = {}  # by the identity of their values


class Buffer:
    """One array, with poison around it and in every gap. `array` is its elements, as bits."""

    def __init__(self, framework: Framework, spec: ArraySpec, name: str = "") -> None:
        self.framework, self.dtype = framework, spec.dtype
        seen = spec = as_held(framework, spec, name)
        # No framework writes through a stride of 0, so the one element is held as a scalar.
        self.spec = spec = ArraySpec((), spec.dtype) if spec.layout == "broadcast" else spec
        shape, width = spec.shape, spec.dtype.itemsize
        placement = place(spec.layout, shape)
        strides, far = placement.strides, placement.far_axis
        reaches = [(size - 1) * step for size, step in zip(shape, strides, strict=True)]
        span = placement.offset + sum(reaches) + 1 if math.prod(shape) else 0
        memory = framework.allocate(span + 2 * GUARD, width, far is not None or seen.is_reserved)
        at = GUARD + placement.offset
        self._elements = framework.view(memory, shape, strides, at)
        self.array = framework.view(memory, seen.shape, place(seen.layout, seen.shape).strides, at)
        framework.label(self._elements, name)
        self._watched = memory
        if far is not None:  # only the surroundings of each row
            band = min(GUARD, (strides[far] - (span - reaches[far])) // 2, 2**20 // shape[far])
            rows = (shape[far], span - reaches[far] + 2 * band)
            self._watched = framework.view(memory, rows, (strides[far], 1), GUARD - band)

    def reset(self, poison: int, values: np.ndarray | None = None) -> None:
        """Poison everything, then write the elements if there are any to write."""
        if values is not None:
            poison = poison_around(self.dtype, poison, self.framework.packs)
        self._poison = pattern(poison, self.spec.dtype.itemsize)
        self._watched[...] = self._poison
        if values is None:
            return
        self._written = self.uploaded(values)
        axis, done = self.spec.axis, self.spec.period
        if axis is None:
            self._elements[...] = self._written
            return
        self._elements[_along(axis, 0, done)] = self._written
        while (more := min(done, self.spec.shape[axis] - done)) > 0:
            self._elements[_along(axis, done, done + more)] = self._elements[_along(axis, 0, more)]
            done += more

    def uploaded(self, values: np.ndarray) -> Any:
        """The bits of these values on the device. Large ones stay there as long as they last."""
        if values.nbytes < LEAST_KEPT or not self.spec.shape:
            return self._upload(values)
        if (bits := _uploads.get(id(values))) is None:
            bits = self._upload(values)
            if self.framework.accelerated and not isinstance(bits, np.ndarray):  # so it is a copy
                _uploads[id(values)] = bits
                weakref.finalize(values, _uploads.pop, id(values))
        return bits

    def _upload(self, values: np.ndarray) -> Any:
        framework = self.framework
        bits = as_bits(packed(values) if framework.packs else values)
        if not self.spec.shape:
            return framework.upload(bits.reshape(-1)[:1].reshape(()))
        if strip := strip_of(bits):
            return framework.view(framework.upload(strip.values), strip.shape, strip.steps, 0)
        return framework.upload(bits)

    def copy_from(self, other: "Buffer") -> None:
        """Take the elements of a buffer like it, without waiting for the device."""
        self._elements[...] = other._elements

    def is_unchanged(self) -> bool:
        axis, period = self.spec.axis, self.spec.period
        if axis is None:
            return not (self._elements != self._written).any()
        start = self._elements[_along(axis, 0, period)]
        return not (
            (start != self._written).any() or _breaks_period(self._elements, axis, period).any()
        )

    def surroundings_are_intact(self) -> bool:
        """Whether nothing but the elements was written. It destroys them, so ask last."""
        self._elements[...] = self._poison
        return not (self._watched != self._poison).any()


def as_held(framework: Framework, spec: ArraySpec, name: str) -> ArraySpec:
    """An array as this framework holds it, which for a 4-bit type may be as packed bytes."""
    if not (framework.packs and is_packed(spec.dtype)):
        return spec
    try:
        shape = packed_shape(name, spec.shape, spec.dtype)
    except DeclarationError as error:
        raise Stop(Kind.UNSUPPORTED, str(error)) from None
    period = spec.period // 2 if spec.axis == len(shape) - 1 else spec.period
    return replace(spec, shape=shape, dtype=DTYPES["uint8"], period=period)


def _unpacked(framework: Framework, pairs: Any) -> Any:
    """Bytes as the bits of the 4-bit elements that they hold, without leaving the device."""
    shape = *pairs.shape[:-1], 2 * pairs.shape[-1]
    memory = framework.allocate(math.prod(shape), 1, False)
    bits = framework.view(memory, shape, place("contiguous", shape).strides, 0)
    bits[..., ::2], bits[..., 1::2] = pairs & 15, pairs >> 4 & 15
    return bits


def holds_poison(bits: Any, poison: int, dtype: np.dtype) -> Any:
    """Which elements of an output's copy are the poison, or for a 4-bit type one half of it."""
    found = bits == pattern(poison, bits.itemsize)
    return found | (bits == poison & 15) | (bits == poison >> 4) if is_packed(dtype) else found


def sample(framework: Framework, array: Any, spec: ArraySpec) -> Sample:
    """Bring an output to the host. If it repeats: its first period, its end and what differs."""
    axis, period = spec.axis, spec.period
    dtype = spec.dtype if array.itemsize == spec.dtype.itemsize else np.dtype(f"{spec.dtype.kind}8")
    if axis is None:
        return Sample(framework.download(array).view(dtype))
    odd = period + np.flatnonzero(framework.download(_breaks_period(array, axis, period)))
    if len(odd) > period:
        odd = odd[np.linspace(0, len(odd) - 1, period).astype(int)]
    indices = np.unique(np.concatenate([np.arange(period), odd, [spec.shape[axis] - 1]]))
    taken = array[(*(slice(None),) * axis, framework.upload(indices))]
    return Sample(framework.download(taken).view(dtype), indices, axis, period)


def _breaks_period(array: Any, axis: int, period: int) -> Any:
    """For each index past the first period, whether its bits differ from one period before."""
    differs = array[_along(axis, period, None)] != array[_along(axis, 0, -period)]
    others = tuple(other for other in range(array.ndim) if other != axis)
    return differs.any(others) if others else differs


def _along(axis: int, start: int, stop: int | None) -> tuple[slice, ...]:
    return (*(slice(None),) * axis, slice(start, stop))


@dataclass(frozen=True)
class ForwardPass:
    """The results of a forward pass, and the way to run its backward pass."""

    results: Outputs  # the subject's own arrays, not copies
    backward: Callable[[bool], Outputs]  # it is told whether another backward pass will follow


class CaseBuffers:
    """All of one case's buffers, and the calls of the subject on them."""

    def __init__(
        self, framework: Framework, op: DeclaredOp, subject: Subject, request: CaseRequest
    ) -> None:
        self._framework, self._op, self._subject, self._request = framework, op, subject, request
        self._params = subject.params[request.tuning.params]
        self._filled = {n: Buffer(framework, spec, n) for n, spec in request.inputs.items()}
        empty = {
            **{n: request.outputs[o] for n, o in request.out_parameters.items()},
            **request.scratch,
        }
        self._empty = {n: Buffer(framework, spec, n) for n, spec in empty.items()}
        self._shapes = {n: as_held(framework, x, n).shape for n, x in request.outputs.items()}
        self._masks = {n: self._mask(n) for n in request.specified if n in request.outputs}

    def load(self, values: Mapping[str, np.ndarray], poison: int) -> None:
        """Put `values` in the inputs, the case's cotangents in theirs, and poison elsewhere."""
        for name, buffer in (self._filled | self._empty).items():
            if not is_cotangent(name):
                buffer.reset(poison, values.get(name))
        self.load_cotangents(poison)
        if self._request.generator_seed is not None:
            self._framework.seed(self._request.generator_seed)

    def fill(self, values: Mapping[str, np.ndarray]) -> None:
        """Put `values` in those inputs, and touch nothing else."""
        for name, own in values.items():
            buffer = self._filled[name]
            buffer.array[...] = buffer.uploaded(own)

    def load_cotangents(self, poison: int, factor: float = 1) -> None:
        for name, x in self._request.cotangents.items():
            scaled = x if factor == 1 else np.asarray(factor * x.astype(float)).astype(x.dtype)
            self._filled[cotangent_key(name)].reset(poison, scaled)

    def copy_inputs_from(self, other: "CaseBuffers") -> None:
        """Take another set's inputs, on the current stream and without waiting for it."""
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
        inputs = {name: self._typed(buffer) for name, buffer in self._filled.items()}
        empty = {name: self._typed(buffer) for name, buffer in self._empty.items()}
        cotangents = {name: inputs.pop(cotangent_key(name)) for name in self._request.cotangents}
        function = partial(self._forward, empty=empty)
        if subject.grad and not subject.backward:
            writable = [name for name in inputs if subject.may_change(name)]
            results, pullback = framework.differentiate(
                function, inputs, subject.grad, list(cotangents), writable
            )
            return ForwardPass(results, partial(pullback, cotangents))
        results = framework.call(function, inputs)

        def backward(arrays: Arrays) -> Outputs:
            written = {name: results[name] for name in self._op.writes}
            return self._backward({**results, **arrays, **written, **empty})

        given = inputs | {cotangent_key(name): x for name, x in cotangents.items()}
        return ForwardPass(results, lambda is_repeated: framework.call(backward, given))

    def copies(self, results: Outputs) -> Outputs:
        """A copy of each output, as bits, with zeros for its unspecified elements."""
        return {n: self._copy(n, x) for n, x in results.items() if n in self._request.outputs}

    def contents(self) -> Outputs:
        """A copy of each input and each other buffer, as bits."""
        buffers = (self._filled | self._empty).items()
        return {name: self._framework.snapshot(buffer.array)[0] for name, buffer in buffers}

    def modified_inputs(self) -> list[str]:
        """The inputs that have changed since they were loaded, though the subject may not do so."""
        guarded = (name for name in self._filled if not self._subject.may_change(name))
        return [name for name in guarded if not self._filled[name].is_unchanged()]

    def require_intact(self) -> None:
        """Raise if anything around the buffers was written to. It destroys what they hold."""
        for name, buffer in (self._filled | self._empty).items():
            if not buffer.surroundings_are_intact():
                raise Stop(Kind.OUT_OF_BOUNDS, f"it wrote outside the elements of {name}")

    def _bound_forward(self, arrays: Arrays, empty: Arrays) -> Callable[[], Any]:
        subject = self._subject
        offered = {**arrays, **self._request.scalars, **empty, **self._params}
        return subject.forward.bound(
            {name: offered[name] for name in subject.forward.inputs},
            {name: offered[name] for name in subject.keywords(self._params)},
        )

    def _forward(self, arrays: Arrays, empty: Arrays) -> Outputs:
        subject, request = self._subject, self._request
        result = self._bound_forward(arrays, empty)()
        names = [name for name in request.outputs if not name.startswith("grad:")]
        given = {output: empty[name] for name, output in request.out_parameters.items()}
        try:
            found = given if subject.out else match_result(result, names, subject.writes)
        except ValueError as error:
            raise Stop(Kind.SHAPE, str(error)) from None
        # Autograd goes through a written input as the subject returns it, if it does.
        return {name: found[name] if name in found else arrays[name] for name in names}

    def _backward(self, arrays: Arrays) -> Outputs:
        backward = self._subject.backward
        assert backward is not None
        offered = {**arrays, **self._request.scalars, **self._params}
        sources = backward.sources(offered, list(self._request.cotangents))
        result = backward({parameter: offered[name] for parameter, name in sources.items()})
        try:
            return match_gradients(result, self._subject.grad)
        except ValueError as error:
            raise Stop(Kind.SHAPE, f"backward: {error}") from None

    def _copy(self, name: str, array: Any) -> Any:
        framework, spec = self._framework, self._request.outputs[name]
        if name in self._subject.writes and not self._request.is_lenient:
            array = self._typed(self._filled[name])
        if not framework.is_array(array):
            raise Stop(Kind.SHAPE, f"{name} is {type(array).__name__}, not an array", name)
        bits, dtype = framework.snapshot(array)
        is_in_pairs = framework.packs and is_packed(spec.dtype)
        if tuple(bits.shape) != (shape := self._shapes[name]):
            how = f", with two of {spec.dtype} in each byte" if is_in_pairs else ""
            message = f"{name} has shape {list(bits.shape)}, not {list(shape)}{how}"
            raise Stop(Kind.SHAPE, message, name)
        # NumPy drifts into float64 unasked. A reference's int32 does into int64, on such inputs.
        is_doubled = (dtype, spec.dtype.name) in (("int32", "int64"), ("uint32", "uint64"))
        is_widened = is_doubled and any(map(passes_32_bits, self._request.values.values()))
        is_in_bytes = framework.packs and is_sub_byte(spec.dtype)
        if is_widened or (
            self._request.is_lenient and is_wider(dtype, spec.dtype) and not is_in_bytes
        ):
            rounded = framework.download(bits).view(DTYPES[dtype]).astype(spec.dtype)
            bits = framework.upload(as_bits(rounded))
        elif not framework.stands_for(dtype, spec.dtype):
            raise Stop(Kind.DTYPE, f"{name} is {dtype}, not {spec.dtype}", name)
        if is_in_pairs:
            bits = _unpacked(framework, bits)
        if name in self._masks:
            bits *= self._masks[name]
        return bits

    def _typed(self, buffer: Buffer) -> Any:
        return self._framework.typed(buffer.array, buffer.dtype)

    def _mask(self, name: str) -> Any:
        """An output's mask of specified elements, as ones and zeros that repeat as it does."""
        spec = replace(self._request.outputs[name], dtype=np.dtype(np.int8), layout="contiguous")
        buffer = Buffer(self._framework, spec)
        buffer.reset(0, self._request.specified[name].astype(np.int8))
        return buffer.array
