"""Whether the cases that passed could have failed."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from oracle.model.dtypes import float_format, is_float

from .compare import admits, overflowed
from .expected import Expected
from .interval import Interval
from .signal import Levels


@dataclass
class Evidence:
    """Tallies which outputs are proven: those for which zeros would have failed in some case."""

    proven: set[str] = field(default_factory=set)
    nonzero: set[str] = field(default_factory=set)  # outputs that were not always truly zero
    hidden: dict[str, bool] = field(default_factory=dict)  # whether masks left nothing of an output
    rules: set[str] = field(default_factory=set)  # the tolerance rules that judged them
    elements: int = 0
    overflowed: int = 0  # elements that proved nothing

    @property
    def unproven(self) -> list[str]:
        return self._never_specified or sorted(self.nonzero - self.proven)

    @property
    def _never_specified(self) -> list[str]:
        return [name for name, always in self.hidden.items() if always]

    def add(self, expected: Expected, outputs: Iterable[str]) -> None:
        with np.errstate(all="ignore"):
            for name in outputs:
                allowed, counts = expected.allowed[name], expected.judged_mask(name)
                self.rules.add(expected.tolerances[name].rule)
                self.elements += int(np.count_nonzero(counts))
                if counts.size:
                    self.hidden[name] = self.hidden.get(name, True) and not counts.any()
                if isinstance(allowed, Interval):
                    self.overflowed += int((overflowed(allowed) & counts).sum())
                if isinstance(allowed, Levels):
                    self.overflowed += int((allowed.lost & counts).sum())
                    if allowed.rules_out_silence:
                        self.proven.add(name)
                    if not allowed.is_silent:
                        self.nonzero.add(name)
                elif name not in self.proven:
                    # A kernel's own choice is always allowed, so ask what was open to it.
                    before = expected.before_choice
                    source = before if before and name in before.selections else expected
                    self._weigh(source, name)

    def absorb(self, other: "Evidence") -> None:
        self.proven |= other.proven
        self.nonzero |= other.nonzero
        self.rules |= other.rules
        for name, always in other.hidden.items():
            self.hidden[name] = always and self.hidden.get(name, True)
        self.elements += other.elements
        self.overflowed += other.overflowed

    def _weigh(self, expected: Expected, name: str) -> None:
        value = expected.allowed[name]
        assert not isinstance(value, Levels)
        allowed = Interval.of(value)
        # NaN that must be there rules out zero too, but says nothing of the other elements.
        numbers = ~allowed.must_be_nan & expected.judged_mask(name)
        if (numbers & ~admits(allowed, np.zeros(allowed.low.shape))).any():
            self.proven.add(name)
            return
        dtype = expected.graph.outputs[name].dtype
        # A true zero comes out of float64 as noise, far below the width of its envelope.
        noise = 2.0**-24 * np.fmin(allowed.high - allowed.low, 1)
        tiny = float_format(dtype).least if is_float(dtype) else 0
        negligible = np.abs(expected.true[name].astype(np.float64)) <= np.maximum(noise, tiny)
        if (numbers & ~negligible).any():
            self.nonzero.add(name)

    @property
    def reason(self) -> str:
        if self._never_specified:
            return f"`where` left no element of {', '.join(self.unproven)} to judge, in any case"
        return (
            f"zeros would have passed for {', '.join(self.unproven)}: the envelope is wider than "
            "the values. Try other input ranges, or a steadier formula in the reference."
        )
