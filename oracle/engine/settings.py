"""What a caller may choose about a run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from oracle.declare.project import Project
from oracle.generate.casefile import CaseFile

from .required import Demand


@dataclass(frozen=True)
class Settings:
    seed: int = 0
    cases: int | None = None  # by default, the whole sweep
    cpu_cases: Mapping[tuple[str, str], int] = field(default_factory=dict)  # by op and subject
    timeout: float = 60.0  # seconds a case
    examples: bool | None = None  # by default, only on an accelerator
    files: Sequence[CaseFile] = ()  # run in place of generated cases
    tolerances: Path | None = None
    project: Project = field(default_factory=Project)
    out: Path = Path(".oracle")
    demands: Sequence[Demand] = ()
    fail_fast: bool = False  # each subject stops at its first fault
    sanitize: bool = False  # CUDA workers run under compute-sanitizer
    pictures: bool = False  # results hold what the HTML report draws, which takes more runs
