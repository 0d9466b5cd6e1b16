"""An op's dimensions: the sizes that each may take, and shapes such as "rows cdiv(cols,128)"."""

import ast
import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from oracle.errors import DeclarationError, describe

_FUNCTIONS = {"cdiv": lambda a, b: -(-a // b), "min": min, "max": max}
_SYNTAX = (ast.Expression, ast.Name, ast.Load, ast.Constant, ast.Call, ast.BinOp)
_OPERATORS = (ast.Add, ast.Sub, ast.Mult, ast.FloorDiv, ast.Mod)
LARGEST_SIZE = 2**62
# A size in `Dim.values` past this is run where it fits, but never where a small one is wanted.
_LARGEST_USUAL = 2**18


class Sizes(dict[str, Any]):
    """A case's dimensions and scalars, by key or by attribute."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


class Axis:
    """One size: a name, an integer or arithmetic on them."""

    def __init__(self, text: str) -> None:
        self.text = text
        try:
            tree = ast.parse(text, mode="eval")
        except (SyntaxError, ValueError):
            raise DeclarationError(f"cannot read the size {text!r}") from None
        nodes = list(ast.walk(tree))
        if not all(map(_is_allowed, nodes)):
            raise DeclarationError(
                f"the size {text!r} may hold only names, integers, + - * // % and "
                "cdiv(a, b), min(a, b), max(a, b); a shape has spaces between its sizes"
            )
        names = sorted((n for n in nodes if isinstance(n, ast.Name)), key=lambda n: n.col_offset)
        self.names = tuple(dict.fromkeys(n.id for n in names if n.id not in _FUNCTIONS))
        self._code = compile(tree, "<shape>", "eval")

    def __call__(self, sizes: Mapping[str, Any]) -> int:
        try:
            return int(eval(self._code, {"__builtins__": {}, **_FUNCTIONS}, sizes))
        except (ArithmeticError, TypeError) as error:
            raise DeclarationError(f"the size {self.text!r} at {dict(sizes)}: {error}") from None


def _is_allowed(node: ast.AST) -> bool:
    if isinstance(node, ast.Constant):
        return type(node.value) is int
    if isinstance(node, ast.Call):
        return getattr(node.func, "id", None) in _FUNCTIONS and len(node.args) == 2
    return isinstance(node, _SYNTAX + _OPERATORS)


class Shape:
    """Sizes with spaces between them, or a function of dimensions that returns a tuple."""

    def __init__(self, source: str | Callable[..., tuple[int, ...]]) -> None:
        self.axes: tuple[Axis, ...] = ()
        self.function = FunctionOfSizes(source) if callable(source) else None
        if isinstance(source, str):
            joined = re.sub(r"\s*([-+*/%,])\s*|(\()\s+|\s+(\))", r"\1\2\3", source)
            self.axes = tuple(Axis(text) for text in joined.split())
        elif self.function is None:
            raise DeclarationError(f'a shape is a string such as "rows cols", not {source!r}')

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(name for axis in self.axes for name in axis.names)

    def __call__(self, sizes: Mapping[str, Any]) -> tuple[int, ...]:
        shape = tuple(self.function(sizes) if self.function else (a(sizes) for a in self.axes))
        if any(size < 0 for size in shape):
            raise DeclarationError(f"the shape [{self}] is {list(shape)} at {dict(sizes)}")
        return shape

    def __str__(self) -> str:
        return "..." if self.function else " ".join(axis.text for axis in self.axes)


class FunctionOfSizes:
    """A user's function whose parameters name dimensions, or whose one parameter takes them all."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise DeclarationError(
                f"expected a function such as `lambda rows, cols: rows <= cols`, not {function!r}"
            )
        self.function = function
        self.parameters = [
            name
            for name, parameter in inspect.signature(function).parameters.items()
            if parameter.kind is not parameter.VAR_KEYWORD
        ]

    def __call__(self, sizes: Mapping[str, Any]) -> Any:
        try:
            if len(self.parameters) == 1 and self.parameters[0] not in sizes:
                return self.function(Sizes(sizes))
            return self.function(**{name: sizes[name] for name in self.parameters if name in sizes})
        except Exception as error:
            raise DeclarationError(
                f"{describe(error)} (it is given dimensions and scalars, not arrays: {dict(sizes)})"
            ) from None


@dataclass(frozen=True, kw_only=True)
class Dim:
    """Bounds on one dimension. `min` is 1 unless given, so empty inputs need `min=0`.

    `multiple_of` is an integer, or the name of an integer `OneOf`. `independent=True` says that
    the op treats each index, or each short run of them, alone, so a huge case can be sampled.
    """

    min: int | None = None
    max: int | None = None
    multiple_of: int | str = 1
    values: Sequence[int] | None = None
    independent: bool = False

    def __post_init__(self) -> None:
        step = 1 if isinstance(self.multiple_of, str) else self.multiple_of
        numbers = [self.min or 0, self.max or 0, step, *(self.values or ())]
        if not all(isinstance(n, int) and n >= 0 for n in numbers) or step == 0:
            raise DeclarationError(f"{self!r} needs whole numbers, and a multiple_of from 1")
        if max(self.least, step, *(self.values or ())) > LARGEST_SIZE:
            raise DeclarationError(f"{self!r} goes past 2^62, which no array's size does")
        candidates = self.values if self.values is not None else [-(-self.least // step) * step]
        if not any(n % step == 0 and self._within(n) for n in candidates):
            raise DeclarationError(f"no size satisfies {self!r}")

    @property
    def least(self) -> int:
        return self.min if self.min is not None else 0 if self.values else 1

    def step(self, scalars: Mapping[str, Any]) -> int:
        return scalars[self.multiple_of] if isinstance(self.multiple_of, str) else self.multiple_of

    def near_least(self, steps: int) -> int:
        """The allowed size that is `steps` places above the least, or else the greatest."""
        step = self.step({})
        first = -(-self.least // step) * step
        sizes = sorted(self.values or range(first, first + (steps + 1) * step, step))
        return usual_sizes([size for size in sizes if self.admits(size, {})])[: steps + 1][-1]

    def admits(self, size: int, scalars: Mapping[str, Any]) -> bool:
        listed = self.values is None or size in self.values
        return listed and self._within(size) and size % self.step(scalars) == 0

    def _within(self, size: int) -> bool:
        return self.least <= size and (self.max is None or size <= self.max)

    def __str__(self) -> str:
        if self.values is not None:
            return "|".join(map(str, self.values))
        bounds = f"{self.least}..{'' if self.max is None else self.max}"
        return bounds if self.multiple_of == 1 else f"{bounds} by {self.multiple_of}"


def usual_sizes(sizes: list[int]) -> list[int]:
    """Drop the huge ones from these sorted sizes. If all are huge, the least is kept."""
    return [size for size in sizes if size <= _LARGEST_USUAL] or sizes[:1]
