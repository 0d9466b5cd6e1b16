"""Writing a subject's limits into its tolerance file, where they are tighter than those in it."""

import difflib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from oracle.declare.targets import Check
from oracle.declare.tolerance_file import VERSION, file_for, read_tolerances
from oracle.errors import OracleError, short_path
from oracle.gate.settings import Settings
from oracle.model.error_size import Limits
from oracle.storage import write_atomically

from .yaml_edit import with_values

WORTH_A_CHANGE = 0.8  # of a limit. Else chance alone would lower it a little at every run.


def record(check: Check, limits: Limits, settings: Settings) -> list[str]:
    """Put the limits in the op's file, or in a new one beside it. Return the change as a diff."""
    path = file_for(check.op, settings.tolerances, settings.project.tolerances)
    if path is None:
        path = Path(check.op.file).resolve().with_name("tolerances.yaml")
        if path.exists():
            raise OracleError(f"{short_path(path)} is the built-in ops'; give --tolerances")
    content = path.read_bytes() if path.exists() else b""
    recorded = read_tolerances(path).accuracy if content else {}
    old = recorded.get(check.op.name, {}).get(check.subject.name, {})
    values: dict[str, Any] = {}
    for place, limit in limits.items():
        pairs = zip(limit, old.get(place, limit), strict=True)
        figures = [new if new <= WORTH_A_CHANGE * was else was for new, was in pairs]
        if tuple(figures) != old.get(place):
            device = values.setdefault(place.device, {})
            device.setdefault(place.dtype, {}).setdefault(place.output, {})[place.family] = figures
    if not values:
        return []
    encoding = yaml.reader.Reader(content).encoding or "utf-8"
    before = content.decode(encoding)
    changes = {"accuracy": {check.op.name: {check.subject.name: values}}}
    after = with_values(
        before, changes if yaml.safe_load(before) else {"version": VERSION, **changes}
    )
    if after is None:
        raise OracleError(
            f"cannot edit {short_path(path)}; spell out its `accuracy` without aliases"
        )
    write_atomically(path, after.encode(encoding))
    return [*_diff(before, after, short_path(path))]


def _diff(before: str, after: str, name: str) -> Iterator[str]:
    return difflib.unified_diff(before.splitlines(), after.splitlines(), name, name, lineterm="")
