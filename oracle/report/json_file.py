"""The JSON report. docs/formats.md describes it."""

import math
from pathlib import Path
from typing import Any

import msgspec

from oracle.model.result import Run
from oracle.storage import write_atomically

VERSION = 1


def write_json(path: Path, run: Run) -> None:
    write_fields(
        path,
        seed=run.seed,
        complete=run.complete,
        results=run.results,
        ops_without_subject=run.bare_ops,
    )


def write_fields(path: Path, **fields: object) -> None:
    report = msgspec.to_builtins({"version": VERSION, **fields})
    write_atomically(path, msgspec.json.format(msgspec.json.encode(_encodable(report))) + b"\n")


def _encodable(value: Any) -> Any:
    """JSON has no infinity or NaN, so those are written as text, nor room for half a character."""
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    if isinstance(value, dict):
        return {_encodable(key): _encodable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_encodable(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
