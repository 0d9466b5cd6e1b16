"""The little that must be known of a WGSL source, and the two changes that are made to it."""

import re
from collections.abc import Collection, Mapping

from .arrays import BAND

Slot = tuple[int, int]  # a group and a binding

_STORAGE = re.compile(r"((?:@\w+\s*\([^()]*\)\s*)+)var\s*<\s*storage\b[^>]*>\s*(\w+)\s*:([^;]+);")
_LENGTH = re.compile(r"\barrayLength\s*\(\s*&\s*(\w+)\s*((?:\.\s*\w+\s*)?)\)")
_CONSTANT = re.compile(r"\bconst\s+(\w+)\s*(?::\s*\w+\s*)?=\s*(\w+)\s*;")
_ELEMENT = re.compile(r"array<(?:atomic<|vec([234])<?)?(?:[fiu]32|[fiu]|(f16|h))>?>")

# Two turns, which the compiler cannot foresee. Past Mesa's cap, every loop makes only one.
_PROBE = """
@group(%d) @binding(0) var<storage, read_write> oracle_loops: array<u32, 2>;
fn oracle_probe() {
    var turns = 0u;
    while turns < oracle_loops[0] + 2u { turns++; }
    if turns < 2u { oracle_loops[1] = 1u; }
}
"""


class Shader:
    """A WGSL source. Its `guardable` slots may grow by a band without its knowing."""

    def __init__(self, source: str) -> None:
        self._text = text = _without_comments(source)
        constants = {  # a function may have its own of the same name
            name: value
            for name, value in _CONSTANT.findall(text)
            if len(re.findall(rf"\bconst\s+{name}\b", text)) == 1
        }
        self._variables = {
            name: (slot, _stride(kind))
            for attributes, name, kind in _STORAGE.findall(text)
            if (slot := _slot(attributes, constants))
        }
        self.loops = bool(re.search(r"\b(for|while|loop)\b", text))
        self.guardable = {slot for slot, _ in self._variables.values()}
        measured = [name for name, _ in _LENGTH.findall(text)]
        if len(measured) < text.count("arrayLength") or not all(map(self._is_global, measured)):
            self.guardable = set()  # a pointer may lead to any of them
        for name, (slot, stride) in self._variables.items():
            if name in measured and not stride:
                self.guardable.discard(slot)
        guarded = sum(slot in self.guardable for slot, _ in self._variables.values())
        # Whether all of its storage is guardable.
        self.is_guardable = guarded == len(re.findall(r"\bvar\s*<\s*storage\b", text))

    def rewritten(self, guarded: Collection[Slot], probe_group: int | None) -> str | None:
        """Hide the bands from `arrayLength`, and end threads with a probe. None if unchanged."""

        def shortened(call: re.Match[str]) -> str:
            slot, stride = self._variables.get(call[1], (None, None))
            return f"({call[0]} - {BAND // stride}u)" if stride and slot in guarded else call[0]

        text = _LENGTH.sub(shortened, self._text)
        if probe_group is not None:
            text = _probed(text) + _PROBE % probe_group
        return None if text == self._text else text

    def _is_global(self, name: str) -> bool:
        shadowed = re.search(rf"\blet\s+{name}\b|\b{name}\s*:\s*ptr\b", self._text)
        return name in self._variables and not shadowed


def _without_comments(source: str) -> str:
    kept, at = [], 0
    while opening := re.compile(r"//.*|/\*").search(source, at):
        kept.append(source[at : opening.start()])
        at = opening.end()
        if opening[0] == "/*":
            at = _closing(source, at, "/*", "*/") + 2
    return " ".join([*kept, source[at:]])


def _closing(text: str, start: int, left: str, right: str) -> int:
    """Where the bracket that is open at `start` closes. They nest."""
    depth = 1
    for bracket in re.compile(f"{re.escape(left)}|{re.escape(right)}").finditer(text, start):
        depth += 1 if bracket[0] == left else -1
        if not depth:
            return bracket.start()
    return len(text)


def _slot(attributes: str, constants: Mapping[str, str]) -> Slot | None:
    """A variable's slot. None unless each number is a literal, or the name of one."""
    words = dict(re.findall(r"@(group|binding)\s*\(\s*(\w+)[\s,]*\)", attributes))
    try:
        numbers = {key: int(constants.get(x, x).rstrip("iu"), 0) for key, x in words.items()}
        return numbers["group"], numbers["binding"]
    except (KeyError, ValueError):
        return None


def _stride(kind: str) -> int | None:
    """The bytes of an element, for an array of scalars, atomics or vectors."""
    if not (element := _ELEMENT.fullmatch("".join(kind.split()))):
        return None
    return {None: 1, "2": 2}.get(element[1], 4) * (2 if element[2] else 4)


def _probed(text: str) -> str:
    """Add a call of the probe wherever an entry point ends."""
    for entry in reversed(list(re.finditer(r"@compute\b[^{]*\{", text))):
        start, end = entry.end(), _closing(text, entry.end(), "{", "}")
        body = re.sub(r"\breturn\s*;", "{ oracle_probe(); return; }", text[start:end])
        text = f"{text[:start]}{body} oracle_probe(); {text[end:]}"
    return text
