"""Triton's IR as records, read from the generic form in which MLIR prints it."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from oracle.errors import short_path
from oracle.model.dtypes import DTYPES

_FLOATS = {
    "f64": "float64",
    "f32": "float32",
    "f16": "float16",
    "bf16": "bfloat16",
    "f8E4M3FN": "float8_e4m3fn",
    "f8E5M2": "float8_e5m2",
}
_TYPE = re.compile(r"(!tt.tensordesc<)?(?:tensor<)?((?:\d+x)*)(!tt.ptr<)?(\w+)(?:, [^>]*)?>*")
_OP = re.compile(r'(?:(%.*?) = )?"([\w.]+)"\((.*?)\)(?:\[(.*?)\])? (.*)')
_END = re.compile(r"(.*): \([^\"]*\) -> \(?([^\"]*?)\)? loc\((.*)\)")


class Type(NamedTuple):
    """Integers have no sign in the IR, and are held as signed. A scalar's shape is empty."""

    shape: tuple[int, ...]
    dtype: np.dtype  # for a pointer or a descriptor, of what it points to
    is_pointer: bool = False
    is_unsigned: bool = False  # which only a descriptor says

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Line(NamedTuple):
    file: str
    number: int

    def __str__(self) -> str:
        return f"{short_path(self.file)}:{self.number}"


@dataclass(eq=False)
class Value:
    type: Type
    op: "Op | None" = None  # which gives it, unless it is a block's argument
    constant: Any = None  # once it is known to be one
    is_used: bool = False


@dataclass(eq=False)
class Block:
    """The last op is a terminator, such as a return."""

    arguments: list[Value] = field(default_factory=list)
    ops: list["Op"] = field(default_factory=list)


@dataclass(eq=False)
class Op:
    """`blocks` are the entries of its regions, those it may branch to, or the one that it calls.

    It has no `line` if it is within a function of Triton's own.
    """

    name: str
    operands: list[Value]
    attributes: str
    results: list[Value] = field(default_factory=list)
    blocks: list[Block] = field(default_factory=list)
    line: Line | None = None

    @property
    def type(self) -> Type:
        return self.results[0].type

    def has(self, name: str) -> bool:
        return bool(re.search(rf"[{{ ]{name}\b(?! = false)", self.attributes))

    def text(self, name: str) -> str:
        """An attribute as it is printed, without its type or its quotes."""
        found = re.search(rf'[{{ <]{name} = @?(?:"([^"]*)"|(\w+<.*?>|[^ ,}}>]+))', self.attributes)
        if not found:
            raise KeyError(f"{self.name} has no {name}")
        return found[2] or _unescaped(found[1])

    def number(self, name: str) -> int:
        return int(self.text(name))

    def numbers(self, name: str) -> list[int]:
        return [int(x) for x in re.findall(r"(?<!\w)-?\d+", self.text(name))]


def parse(module: str) -> Block:
    """The first block of a module's kernel."""
    lines = [line.strip() for line in module.splitlines()]
    parser = _Parser(lines)
    (whole,) = parser.region()[0].ops
    functions = {op.text("sym_name"): op for op in whole.blocks[0].ops}
    for call in parser.calls:
        call.blocks = functions[call.text("callee")].blocks
    return next(op.blocks[0] for op in functions.values() if '"private"' not in op.attributes)


def ops_in(entry: Block) -> Iterator[Op]:
    """Each op that can be reached from a block, once."""
    blocks, seen = [entry], {entry}
    for block in blocks:
        for op in block.ops:
            yield op
            blocks += [own for own in dict.fromkeys(op.blocks) if own not in seen]
            seen.update(op.blocks)


class _Parser:
    def __init__(self, lines: list[str]) -> None:
        self._lines = (line for line in lines if line and not line.startswith("#"))
        self._places = dict(line.split(" = ", 1) for line in lines if line.startswith("#loc"))
        self._values: dict[str, Value] = {}
        self.calls: list[Op] = []

    def region(self) -> tuple[Block, str]:
        """Read a region. Return its first block, and the line that ends it."""
        first = block = Block()
        labelled = {"^bb0": first}
        for line in self._lines:
            if line.startswith("}"):
                return first, line
            if line.startswith("^"):
                block = labelled.setdefault(re.split("[(:]", line)[0], Block())
                for name, type in re.findall(r"(%[^\s:]+): (.*?) loc\(", line):
                    block.arguments.append(Value(_type(type)))
                    self._values[name] = block.arguments[-1]
            else:
                block.ops.append(self._op(line, labelled))
        return first, ""

    def _op(self, line: str, labelled: dict[str, Block]) -> Op:
        results, name, operands, successors, rest = _parts(_OP, line)
        op = Op(name, [self._values[x] for x in _items(operands)], "")
        op.blocks = [labelled.setdefault(label, Block()) for label in _items(successors)]
        while rest.endswith("{"):
            block, end = self.region()
            op.blocks.append(block)
            rest += end
        op.attributes, types, place = _parts(_END, rest)
        op.results = [Value(_type(x), op) for x in re.split(r", (?![^<]*>)", types) if x]
        self._values.update(zip(_names(results), op.results, strict=True))
        op.line = self._line(place)
        if name == "tt.call":
            self.calls.append(op)
        return op

    def _line(self, place: str) -> Line | None:
        """The innermost line of a location that is not Triton's own."""
        if found := re.search(r'"([^"]*)":(\d+):', place):
            is_tritons = "/triton/language/" in found[1]
            return None if is_tritons else Line(_unescaped(found[1]), int(found[2]))
        inner = (self._line(self._places[alias]) for alias in re.findall(r"#loc\d*", place))
        return next(filter(None, inner), None)


def _parts(pattern: re.Pattern[str], text: str) -> tuple[str, ...]:
    if not (found := pattern.fullmatch(text)):
        raise ValueError(f"its IR cannot be read: {text[:80]}")
    return found.groups("")


def _items(text: str) -> list[str]:
    return text.split(", ") if text else []


def _names(results: str) -> Iterator[str]:
    for name, _, count in (result.partition(":") for result in _items(results)):
        yield from [f"{name}#{index}" for index in range(int(count))] if count else [name]


def _unescaped(text: str) -> str:
    def byte(escape: re.Match[bytes]) -> bytes:
        return b"\\" if escape[1] == b"\\" else bytes.fromhex(escape[1].decode())

    return re.sub(rb"\\(\\|..)", byte, text.encode()).decode()


@cache
def _type(text: str) -> Type:
    descriptor, shape, pointer, element = _parts(_TYPE, text)
    name = _FLOATS.get(element) or "int" + element.lstrip("sui")
    dtype = np.dtype(bool) if element == "i1" else DTYPES[name]
    sizes = tuple(map(int, shape.split("x")[:-1]))
    return Type(sizes, dtype, bool(pointer or descriptor), element.startswith("u"))
