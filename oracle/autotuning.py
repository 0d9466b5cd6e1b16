"""`accuracy_check`: the envelope, as the check that Helion's autotuner makes of each config."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from .envelope.evidence import Evidence
from .envelope.expected import Expected
from .errors import OracleError
from .graph.arrays import is_tensor
from .matches import expectation, require_allowed
from .model.names import flatten_result


def accuracy_check(
    reference: Callable[..., Any], *inputs: Any, tolerance: str | Mapping[str, Any] | None = None
) -> Callable[[Any, Any], None]:
    """A function for Helion's `autotune_baseline_accuracy_check_fn`, for tuning on these inputs.

    A config passes if a right kernel could give its result for reference(*inputs), however far
    that is from the baseline's. `tolerance` is as for `assert_matches`.
    """
    return _Check(reference, _copies(inputs), tolerance)


@dataclass(eq=False)
class _Check:
    """Helion calls it with a config's result beside the baseline's. If the kernel writes to an
    argument, it calls it again with the arguments of both."""

    reference: Callable[..., Any]
    inputs: list[Any]
    tolerance: str | Mapping[str, Any] | None

    def __post_init__(self) -> None:
        self._baselines: list[Any] = []

    def __call__(self, actual: Any, baseline: Any) -> None:
        self._baselines = self._baselines or [baseline]
        if baseline is not self._baselines[0] and _shapes(baseline) == _shapes(self.inputs):
            self._require(_tensors(actual), self._of_arguments)
        elif baseline is not None:
            outputs = self._of_result.graph.outputs.values()
            if sorted(_shapes(baseline)) != sorted(x.shape for x in outputs):
                raise OracleError("accuracy_check was given other inputs than are being tuned on")
            self._require(actual, self._of_result)

    def _require(self, actual: Any, expected: Expected) -> None:
        evidence = Evidence()
        evidence.add(expected, require_allowed(actual, expected))
        if evidence.unproven:  # not a Mismatch, which would only pass the config over
            raise OracleError(f"these inputs cannot tell a wrong config: {evidence.reason}")

    @cached_property
    def _of_result(self) -> Expected:
        return expectation(self.reference, self.inputs, self.tolerance, {})

    @cached_property
    def _of_arguments(self) -> Expected:
        def afterwards(*inputs: Any) -> list[Any]:
            self.reference(*(own := [x.clone() if is_tensor(x) else x for x in inputs]))
            return _tensors(own)

        return expectation(afterwards, self.inputs, self.tolerance, {})


def _copies(inputs: tuple[Any, ...]) -> list[Any]:
    return [x.detach().clone() if is_tensor(x) else x for x in inputs]


def _tensors(values: Any) -> list[Any]:
    return [x for x in flatten_result(values).values() if is_tensor(x)]


def _shapes(values: Any) -> list[tuple[int, ...]]:
    return [tuple(x.shape) for x in _tensors(values)]
