"""Setting values in YAML text. All else stays as it is, to the byte: comments, quotes, spacing."""

import math
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import yaml


class _Edit(NamedTuple):
    start: int
    end: int
    text: str


def with_values(text: str, values: Mapping[str, Any]) -> str | None:
    """The text with nested mappings merged in. None if that would change anything else in it."""
    newline = "\r\n" if "\r\n" in text else "\n"
    if text.lstrip("\ufeff") and not text.endswith("\n"):
        text += newline
    root, wanted = yaml.compose(text), _merged(yaml.safe_load(text), values)
    edits = _edits(text, root, values) if root else [_Edit(len(text), len(text), _block(values))]
    for start, end, new in sorted(edits, key=lambda edit: edit.start)[::-1]:
        text = text[:start] + new.replace("\n", newline) + text[end:]
    try:
        return text if yaml.safe_load(text) == wanted else None
    except yaml.YAMLError:
        return None


def _edits(text: str, node: yaml.Node, new: Any) -> Iterator[_Edit]:
    start, end = node.start_mark.index, node.end_mark.index
    if isinstance(node, yaml.SequenceNode):
        for item, own in zip(node.value, new, strict=True):
            yield from _edits(text, item, own)
    elif not isinstance(node, yaml.MappingNode):
        yield _Edit(start, end, _flow(new) if end > start else f" {_flow(new)}")
    else:
        known = {key.value: (key, value) for key, value in node.value}
        for name in (name for name in new if name in known):
            key, value = known[name]
            if node.flow_style or value.value not in ("", []):
                yield from _edits(text, value, new[name])
            else:  # an empty mapping, which becomes a block
                colon = text.index(":", key.end_mark.index)
                yield _Edit(colon + 1, value.end_mark.index, "")
                yield _after(text, value, new[name], key.start_mark.column + 2)
        added = {name: own for name, own in new.items() if name not in known}
        if added and node.flow_style:
            at = text.index("{", start) + 1
            yield _Edit(at, at, _flow(added)[1:-1] + (", " if known else ""))
        elif added:
            yield _after(text, node, added, node.value[0][0].start_mark.column)


def _after(text: str, node: yaml.Node, values: Mapping[str, Any], column: int) -> _Edit:
    """Add a block below the last line of a node."""
    while isinstance(node, yaml.CollectionNode) and not node.flow_style:
        node = node.value[-1][1] if isinstance(node, yaml.MappingNode) else node.value[-1]
    at = text.index("\n", node.end_mark.index - 1) + 1
    return _Edit(at, at, textwrap.indent(_block(values), " " * column))


def _block(values: Mapping[str, Any]) -> str:
    """A line for each key. The innermost mappings stay on their key's line."""
    text = ""
    for name, own in values.items():
        if isinstance(own, Mapping) and any(isinstance(x, Mapping) for x in own.values()):
            text += f"{_flow(name)}:\n{textwrap.indent(_block(own), '  ')}"
        else:
            text += f"{_flow(name)}: {_flow(own)}\n"
    return text


def _flow(value: object) -> str:
    style: dict[str, Any] = {"width": math.inf, "sort_keys": False, "allow_unicode": True}
    return yaml.safe_dump([value], default_flow_style=True, **style).strip()[1:-1]


def _merged(old: Any, new: Any) -> Any:
    if not (isinstance(old, Mapping) and isinstance(new, Mapping)):
        return new
    return {**old, **{name: _merged(old.get(name), own) for name, own in new.items()}}
