"""A subject's call with its arguments made ready, so that its time is the subject's own."""

from functools import cached_property, partial

from oracle.model.memory import POISONS
from oracle.model.names import cotangent_key

from ..frameworks import Arrays, BothPasses
from ..guards.buffers import CaseBuffers, Outputs
from .stopwatch import Call


class BareBuffers(CaseBuffers):
    """A case's buffers, which stay on the device from one call to the next."""

    def bare_call(self) -> Call:
        """Load the case's values. Return a call of both passes, which does not wait for them."""
        framework, subject, request = self._framework, self._subject, self._request
        self.load(request.values, POISONS[0])
        buffers = self._filled | self._empty
        self._arrays = framework.keep_on_device(
            {name: self._typed(x) for name, x in buffers.items()}
        )
        inputs = {name: self._arrays[name] for name in request.values}
        empty = {name: self._arrays[name] for name in self._empty}
        if not subject.grad:
            return self._bound_forward(inputs, empty)
        if not subject.backward:
            cotangents = {name: self._arrays[cotangent_key(name)] for name in request.cotangents}
            return partial(self._under_autograd, inputs, cotangents)

        def both_passes() -> tuple[Outputs, Outputs]:
            results = self._forward(inputs, empty)
            written = {name: results[name] for name in self._op.writes}
            return results, self._backward({**results, **self._arrays, **written})

        return both_passes

    @cached_property
    def _under_autograd(self) -> BothPasses:
        """One function for every call, since the framework may compile it."""
        subject, request = self._subject, self._request

        def forward(inputs: Arrays) -> Outputs:
            return self._forward(inputs, {name: self._arrays[name] for name in self._empty})

        writable = [name for name in request.values if subject.may_change(name)]
        outputs = [*request.cotangents]
        return self._framework.with_gradients(forward, subject.grad, outputs, writable)

    @property
    def needs_reload(self) -> bool:
        """Whether a call that has been made leaves its inputs unfit for the next."""
        may_change = any(map(self._subject.may_change, self._filled))
        return may_change or any(map(self._framework.is_deleted, self._arrays.values()))
