"""A wrong case, as reports show it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

WIDTH = 96  # of a line of inputs


@dataclass(frozen=True)
class FirstWrong:
    """Where a stepper goes wrong. Steps count from 1."""

    step: int
    steps: int  # in the whole run
    right_until: int  # the step before, unless no run could stop there or the search was cut short
    fields: list[str]
    later: list[str]  # the others that are wrong at the end

    def __str__(self) -> str:
        is_exact = self.right_until + 1 == self.step
        when = (
            f"step {self.step}"
            if is_exact
            else f"one of steps {self.right_until + 1} to {self.step}"
        )
        then = f"; then also {', '.join(self.later)}" * bool(self.later)
        return f"first wrong after {when} of {self.steps}, in {', '.join(self.fields)}{then}"


@dataclass(frozen=True)
class WrongMap:
    """An output as a matrix of cells. Each spans `steps` rows and columns."""

    output: str
    shape: list[int]
    steps: list[int]
    percent: list[list[int]]
    dims: Mapping[str, int]


@dataclass(frozen=True)
class Survey:
    """Whether it fails: the first dimension's sizes run along each row. None was not run."""

    sizes: dict[str, list[int]]
    fails: list[list[bool | None]]


@dataclass(frozen=True)
class Failure:
    kind: str
    message: str
    output: str | None
    dims: dict[str, int]
    arrays: dict[str, str]  # such as "float32[1, 3]"
    scalars: dict[str, Any]
    layouts: dict[str, str]
    hints: list[str]
    shrink_seconds: float | None
    case_file: str | None = None
    command: str | None = None
    params: dict[str, Any] = field(default_factory=dict)
    configs: dict[str, str] = field(default_factory=dict)  # by autotuned kernel
    values: dict[str, str] = field(default_factory=dict)  # of the 0-d arrays
    cuts: list[int] = field(default_factory=list)  # the steps after which a stepper was resumed
    first_wrong: FirstWrong | None = None
    causes: list[str] = field(default_factory=list)  # that experiments found, by name
    maps: list[WrongMap] = field(default_factory=list)
    survey: Survey | None = None
    case: int | None = None  # the number of the gate's case that first showed it
    also_wrong: list[str] = field(default_factory=list)  # the other wrong outputs of this case
    places: list[str] = field(default_factory=list)  # its outputs, inputs and source line
    known: str | None = None  # the reason in the subject's xfail that excuses it

    def lines(self) -> Iterator[str]:
        if self.known:
            yield f"known fault: {self.known}"
        yield from _wrapped(self._inputs())
        if self.params:
            yield "with params " + ", ".join(f"{n}={value}" for n, value in self.params.items())
        for kernel, config in self.configs.items():
            yield f"with {kernel}'s config {config}"
        kind = "" if self.kind == "value" else f"{self.kind.replace('_', ' ')}: "
        yield kind + self.message
        if self.first_wrong:
            yield str(self.first_wrong)
        elif self.also_wrong:
            yield f"also wrong in this case: {', '.join(self.also_wrong)}"
        yield from self.hints
        if self.command:
            yield f"again: {self.command}"

    def _inputs(self) -> list[str]:
        layouts = dict(self.layouts)
        shown = {n: text for n, text in self.arrays.items() if n not in self.values}
        arrays = [f"{name} {text} {layouts.pop(name, '')}".strip() for name, text in shown.items()]
        arrays += [f"{name} {layout}" for name, layout in layouts.items()]  # buffers, cotangents
        return arrays + [f"{name}={x}" for name, x in (self.values | self.scalars).items()]


def _wrapped(items: Sequence[str]) -> list[str]:
    lines: list[str] = []
    for item in items:
        if lines and len(joined := f"{lines[-1]}   {item}") <= WIDTH:
            lines[-1] = joined
        else:
            lines.append(item)
    return lines
