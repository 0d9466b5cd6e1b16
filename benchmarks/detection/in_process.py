"""The gate's own runner and guards with no worker process, so that a mutant starts at once.

Import this only after `oracle.interpret_triton()`.
"""

import hashlib
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any
from unittest.mock import patch

import numpy as np

from oracle.declare.targets import Check
from oracle.emulators.triton import budget
from oracle.emulators.triton.ops import memory
from oracle.envelope.expected import Expected
from oracle.gate.requests import request_for
from oracle.gate.runner import Runner
from oracle.model.case import Case, Sample
from oracle.model.problem import Kind, Stop
from oracle.worker.frameworks import autotune, start
from oracle.worker.guards import run_guarded
from oracle.worker.guards.buffers import CaseBuffers, sample
from oracle.worker.guards.dry_run import run_dry
from oracle.worker.messages import CaseRequest, Outcome

SECONDS = 30  # for a case, after which it is a hang
NEAR = 2**20  # bytes. With no guard, an access this far outside its tensor is taken to be harmless.


@cache
def framework() -> Any:
    return start("torch", None)


@contextmanager
def _time_limit() -> Iterator[None]:
    def hang(*_: object) -> None:
        raise Stop(Kind.HANG, f"no result after {SECONDS} s")

    signal.signal(signal.SIGALRM, hang)
    signal.alarm(SECONDS)
    try:
        yield
    finally:
        signal.alarm(0)


@dataclass
class NoWorker:
    check: Check

    def submit(self, request: CaseRequest) -> None:
        tuned: list[Any] = []
        with _time_limit(), patch.object(autotune, "on_choice", tuned.append):
            run = run_dry if request.is_dry else run_guarded
            found = run(framework(), self.check.op, self.check.subject, request)
        self._outcome = Outcome(**vars(found) | {"tuned": tuple(tuned)})

    def has_answered(self) -> bool:
        return True

    def outcome(self, timeout: float) -> Outcome:
        return self._outcome

    def stop(self) -> None:
        """There is no process."""


def key_of(case: Case) -> bytes:
    arrays = [*case.arrays.values(), *case.cotangents.values()]
    outline = repr([case.scalars, case.layouts, case.tuning, [(x.shape, x.dtype) for x in arrays]])
    return hashlib.sha1(outline.encode() + b"".join(x.tobytes() for x in arrays)).digest()


@dataclass(frozen=True)
class SharingRunner(Runner):
    """The mutants of one kernel meet the same cases, so they share the `known` envelopes."""

    known: dict[bytes, Expected] = field(default_factory=dict)

    def expect(self, case: Case) -> Expected:
        return self.known.get(key_of(case)) or super().expect(case)


def unguarded(check: Check, case: Case, steps: int | None) -> dict[str, Sample] | None:
    """One call in zeroed memory, as a plain test makes it. None if it crashes, raises or hangs."""
    request = request_for(check, case, warm_up=False, budget=steps)
    buffers = CaseBuffers(framework(), check.op, check.subject, request)
    buffers.load(request.values, 0)
    budget.begin(steps)
    autotune.begin(case.tuning.config)
    outputs = None
    with suppress(Exception, Stop), _time_limit(), _forgiving(), framework().watch_allocations(0):
        outputs = buffers.call()
    return outputs and {
        n: sample(framework(), outputs[n], spec) for n, spec in request.outputs.items()
    }


@contextmanager
def _forgiving() -> Iterator[None]:
    """Lanes a little outside their tensor read 0 and write nothing. Others are a crash."""
    begin = memory._begin

    def begin_inside(kind: Any, batch: Any, op: Any, pointers: Any, mask: Any, shape: Any) -> Any:
        addresses, extents = pointers.addresses, [x.extent for x in pointers.owners]
        apart = [np.maximum(x.start - addresses, addresses - x.stop + 1) for x in extents]
        distance, mask = (
            np.min(apart, 0) if apart else 0 * addresses,
            True if mask is None else mask,
        )
        if (mask & (distance > NEAR)).any():
            raise Stop(Kind.CRASH, "an illegal address")
        return begin(kind, batch, op, pointers, mask & (distance <= 0), shape)

    with patch.object(memory, "_begin", begin_inside):
        yield
