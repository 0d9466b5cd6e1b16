"""An answer to a benchmark's problem, as a subject. Its code runs only in a worker.

`loading` imports or builds it, `interfaces` and `modules` call it as its benchmark would, `weights`
gives a module its weights, and `torch_alone` works out what it would give without its own kernels.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from oracle.declare.inputs import Array
from oracle.declare.op import DeclaredOp
from oracle.declare.subject_options import make_subject
from oracle.emulators.triton import watch
from oracle.model.names import flatten_result
from oracle.model.problem import Kind, Stop

from .interfaces import WEIGHTS_KEY, Bound, Interface
from .loading import Answer, load, loading
from .torch_alone import TorchAlone

SUBJECT = "answer"
_bound: dict[Path, Bound] = {}  # by folder. It keeps its state from one way of calling to the next.


@dataclass(frozen=True)
class AnswerSubject:
    """What a worker is sent. Calling it loads the answer, and gives an op with no reference."""

    answer: Answer
    folder: Path  # that holds its sources
    interface: Interface
    op: str
    inputs: tuple[str, ...]
    writes: tuple[str, ...]
    mutates: tuple[str, ...]
    allows_tf32: bool
    timeout: float
    kept_weights: frozenset[str] = frozenset()  # that the answer is not given
    is_torch_alone: bool = False

    def __call__(self) -> DeclaredOp:
        if self.folder not in _bound:
            # The answer may set these itself, and is then judged on what it has chosen.
            torch.backends.cudnn.allow_tf32 = self.allows_tf32
            torch.backends.cuda.matmul.allow_tf32 = self.allows_tf32
            with loading(self.timeout):
                entry = load(self.answer, self.folder)
                _bound[self.folder] = self.interface.bind(entry, self.answer)
        bound = _bound[self.folder]
        bound.require_weights(self.kept_weights)
        written = *self.writes, *self.mutates
        run = TorchAlone().of(bound, written) if self.is_torch_alone else bound

        def answer(**inputs: Any) -> Any:
            if watch.current:
                watch.current.unchecked.update(bound.unchecked)
            return _plain(_on_the_default_stream(run, inputs))

        return self._declared(answer)

    def _declared(self, function: Callable[..., Any]) -> DeclaredOp:
        op = DeclaredOp(
            lambda **inputs: None, self.op, str(self.folder),
            inputs=dict.fromkeys([*self.inputs, WEIGHTS_KEY], Array("")), build=None, dims={},
            where=None, examples=(), grad=(), writes=self.writes, outputs={}, gate_cases=None,
            framework="torch", weights=None,
        )  # fmt: skip
        options: dict[str, Any] = {"mutates": self.mutates, "deterministic": False}
        op.subjects.append(make_subject(op, function, framework="torch", name=SUBJECT, **options))
        return op


def _on_the_default_stream(run: Callable[[Any], Any], inputs: Mapping[str, Any]) -> Any:
    """The benchmarks call an answer there, so a launch that names no stream is right."""
    if not torch.cuda.is_initialized():
        return run(inputs)
    callers, default = torch.cuda.current_stream(), torch.cuda.default_stream()
    if callers == default:
        return run(inputs)
    default.wait_stream(callers)
    with torch.cuda.stream(default):
        result = run(inputs)
    callers.wait_stream(default)
    return result


def _plain(result: Any) -> Any:
    """Stop at a tensor subclass, which could put off its work until it is read."""
    for name, x in flatten_result(result).items():
        if isinstance(x, torch.Tensor) and type(x) not in (torch.Tensor, torch.nn.Parameter):
            message = f"{name} is a {type(x).__name__}, which may do its work only when it is read"
            raise Stop(Kind.LAZY_RESULT, message, name)
    return result
