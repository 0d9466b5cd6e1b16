"""What a caller may choose about a run, including the subjects and devices that it requires."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from oracle.declare.project import Project
from oracle.declare.subject import DEVICES, device_type
from oracle.declare.targets import Check
from oracle.declare.tolerances import Policy
from oracle.errors import OracleError, unknown
from oracle.model.result import Result
from oracle.storage.case_files import CaseFile
from oracle.worker.messages import Ready


@dataclass(frozen=True)
class Demand:
    """What one `--require NAME` asks of one subject: that it runs, or runs on such a device."""

    name: str
    op: str
    subject: str
    is_device: bool


def demands(names: Sequence[str], checks: Sequence[Check]) -> list[Demand]:
    """What the names given to `--require` ask of each of these checks."""
    devices = [*DEVICES, *(device_type(c.subject.device) for c in checks if c.subject.device)]
    found = []
    for name in names:
        if name in devices:
            # Where none could use the device, a gate that asks for it must not pass either.
            named = [check for check in checks if _could_use(check, name)] or checks
        elif not (named := [check for check in checks if name in _names(check)]):
            known = dict.fromkeys([*devices, *(own for check in checks for own in _names(check))])
            raise OracleError(unknown("name to require:", name, known))
        found += [Demand(name, c.op.name, c.subject.name, name in devices) for c in named]
    return found


def unmet(all_demands: Sequence[Demand], result: Result, framework: Ready | None) -> str | None:
    """How a result falls short of its demands. A device counts if the framework has it."""
    for demand in all_demands:
        if (demand.op, demand.subject) != (result.op, result.subject):
            continue
        if not demand.is_device and result.verdict == "not_run":
            return f"--require {demand.name}: it did not run"
        if demand.is_device and not (framework and framework.is_on(demand.name)):
            return f"--require {demand.name}: it did not run on such a device"
    return None


def _names(check: Check) -> list[str]:
    op, subject = check.op.name, check.subject
    return ["all", op, subject.name, f"{op}/{subject.name}", subject.framework, *subject.requires]


def _could_use(check: Check, device: str) -> bool:
    if check.subject.framework == "wgpu" and device not in ("cpu", "gpu"):
        return False
    own = "cpu" if check.subject.framework == "numpy" else check.subject.device
    return own is None or device_type(own) == device or (device == "gpu" and own != "cpu")


@dataclass(frozen=True)
class Settings:
    seed: int = 0
    cases: int | None = None  # by default, the whole sweep
    timeout: float = 60.0  # seconds a case
    examples: bool | None = None  # by default, only on an accelerator
    files: Sequence[CaseFile] = ()  # run in place of generated cases
    sizes: Sequence[Mapping[str, Any]] = ()  # run in place of all else, as examples are
    tolerances: Path | None = None
    policy: Policy | None = None  # in place of any file of tolerances
    project: Project = field(default_factory=Project)
    out: Path = Path(".oracle")
    demands: Sequence[Demand] = ()
    fail_fast: bool = False  # each subject stops at its first fault
    fails_past_2_31: bool = True  # else a fault that needs so many elements is only stated
    sanitize: bool = False  # CUDA workers run under compute-sanitizer
    pictures: bool = False  # results hold what the HTML report draws, which takes more runs
