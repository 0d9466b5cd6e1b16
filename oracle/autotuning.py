"""`accuracy_check`: the envelope, as the check that Helion's autotuner makes of each config."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from .envelope.expected import Expected
from .errors import OracleError
from .graph.arrays import is_tensor
from .matches import expected_of, require_allowed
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
    _has_passed_a_result: bool = False  # in the last call

    def __call__(self, actual: Any, baseline: Any) -> None:
        follows_a_result, self._has_passed_a_result = self._has_passed_a_result, False
        if follows_a_result and self._are_arguments(baseline):
            self._require(_tensors(actual), self._of_arguments)
            return
        if baseline is not None:
            if sorted(_shapes(baseline)) != sorted(self._result_shapes):
                raise OracleError("accuracy_check was given other inputs than are being tuned on")
            self._require(actual, self._of_result)
        self._has_passed_a_result = True

    def _are_arguments(self, values: Any) -> bool:
        """If a result may look like them too, they follow one only where the reference writes."""
        is_sequence = isinstance(values, tuple | list) and len(values) == len(self.inputs)
        if not is_sequence or _shapes(values) != _shapes(self.inputs):
            return False
        outputs = self._of_arguments.graph.outputs.values()
        return (
            any(x.primitive != "input" for x in outputs) or _shapes(values) != self._result_shapes
        )

    @property
    def _result_shapes(self) -> list[tuple[int, ...]]:
        return [x.shape for x in self._of_result.graph.outputs.values()]

    def _require(self, actual: Any, expected: Expected) -> None:
        evidence = require_allowed(actual, expected)
        if evidence.unproven:  # not a Mismatch, which would only pass the config over
            raise OracleError(f"these inputs cannot tell a wrong config: {evidence.reason}")

    @cached_property
    def _of_result(self) -> Expected:
        return expected_of(self.reference, self.inputs, self.tolerance, {})

    @cached_property
    def _of_arguments(self) -> Expected:
        def afterwards(*inputs: Any) -> list[Any]:
            self.reference(*(own := [x.clone() if is_tensor(x) else x for x in inputs]))
            return _tensors(own)

        return expected_of(afterwards, self.inputs, self.tolerance, {})


def _copies(inputs: tuple[Any, ...]) -> list[Any]:
    return [x.detach().clone() if is_tensor(x) else x for x in inputs]


def _tensors(values: Any) -> list[Any]:
    return [x for x in flatten_result(values).values() if is_tensor(x)]


def _shapes(values: Any) -> list[tuple[int, ...]]:
    return [tuple(x.shape) for x in _tensors(values)]
