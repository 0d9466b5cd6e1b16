"""What a job needs to build the same engine, and find the same checks, as its parent."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from msgspec import structs

from oracle.declare.targets import Check, load
from oracle.engine import Engine, Settings
from oracle.errors import OracleError

Tell = Callable[[object], None]  # sends an event to the parent
Task = Callable[[Engine, list[Check], Tell], None]  # it must pickle


@dataclass(frozen=True)
class Setup:
    """Its paths are relative to the current folder, so that they hold in a copy of the files."""

    settings: Settings
    names: tuple[tuple[str, str, str], ...]  # each check's source, op and subject

    @classmethod
    def of(cls, checks: Sequence[Check], settings: Settings) -> "Setup":
        def relative(path: Any) -> Any:
            return path and type(path)(os.path.relpath(path))

        project = structs.replace(
            settings.project,
            tolerances=relative(settings.project.tolerances),
            regressions=relative(settings.project.regressions),
        )
        names = (
            (
                relative(c.source) if c.source.endswith(".py") else c.source,
                c.op.name,
                c.subject.name,
            )
            for c in checks
        )
        moved = replace(settings, project=project, tolerances=relative(settings.tolerances))
        return cls(moved, tuple(names))

    def checks(self) -> list[Check]:
        return [_load(*names) for names in self.names]


def _load(source: str, op_name: str, subject_name: str) -> Check:
    source = os.path.realpath(source) if source.endswith(".py") else source
    for op in load(source):
        for subject in op.subjects:
            if (op.name, subject.name) == (op_name, subject_name):
                return Check(source, op, subject)
    raise OracleError(f"{source} does not declare {op_name} / {subject_name} when a job loads it")
