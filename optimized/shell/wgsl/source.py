"""Putting a kernel's text together."""

import re
from collections.abc import Sequence
from importlib.resources import files
from typing import NamedTuple

_ANY_SIZE = {
    **{name: f"model.{name}" for name in ("rows", "angles", "unknowns", "parts")},
    "ring_quads": "(model.angles + 3u) / 4u",
    "column_quads": "(model.rows + 3u) / 4u",
}
_PRODUCT_LOOP = re.compile(
    r"^( +)for \(var (\w) = 0u; \2 < (\w+_quads|unknowns)\(\); \2\+\+\) \{\n(.*?)^\1\}\n",
    re.MULTILINE | re.DOTALL,
)


class Sizes(NamedTuple):
    rows: int
    angles: int
    unknowns: int
    parts: int


def source_for(names: Sequence[str], threads: int, tile: int, sizes: Sizes | None) -> str:
    """With no `sizes`, it reads them from the model."""
    text = "\n".join(map(source_of, ["common", "player", "stages", *names]))
    values = _ANY_SIZE
    if sizes:
        quads = {"ring_quads": -(-sizes.angles // 4), "column_quads": -(-sizes.rows // 4)}
        counts = sizes._asdict() | quads
        values, text = {name: f"{n}u" for name, n in counts.items()}, _unrolled(text, counts)
    lines = [f"const THREADS = {threads}u;", f"const TILE = {tile}u;"]
    lines += [f"fn {name}() -> u32 {{ return {value}; }}" for name, value in values.items()]
    return "\n".join([*lines, text])


def source_of(name: str) -> str:
    return files(__package__).joinpath(f"{name}.wgsl").read_text()


def _unrolled(text: str, counts: dict[str, int]) -> str:
    """The driver leaves a product's loop rolled, and then waits for each turn's loads in turn."""

    def copies(loop: re.Match[str]) -> str:
        _, index, size, body = loop.groups()
        return "".join(f"{{ let {index} = {turn}u;\n{body}}}\n" for turn in range(counts[size]))

    return _PRODUCT_LOOP.sub(copies, text)
