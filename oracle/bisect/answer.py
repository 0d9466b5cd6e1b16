"""What a bisection found, and its JSON report. docs/bisection.md describes that."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from oracle.files import is_stream, write_atomically

from .history import Version
from .probe import Probe, Prober

VERSION = 1


@dataclass(frozen=True)
class Answer:
    mending: bool
    candidates: list[Version]  # oldest first. All but the last were skipped.
    before: Probe
    after: Probe
    chance: float  # that the side which passed did so by luck
    latent: bool  # the side which failed passes its own check file

    @property
    def named(self) -> Version | None:
        return self.candidates[0] if len(self.candidates) == 1 else None


def write_json(path: Path, answer: Answer, prober: Prober) -> None:
    name, fault = answer.named and answer.named.name, prober.fault
    report = {
        "version": VERSION,
        "first_bad": None if answer.mending else name,
        "first_good": name if answer.mending else None,
        "candidates": [version.name for version in answer.candidates],
        "title": answer.named and answer.named.title,
        "files": answer.named and answer.named.files,
        "op": fault.check.op.name,
        "subject": fault.check.subject.name,
        "kind": fault.problem and fault.problem.kind,
        "case_file": str(fault.file.path),
        "before": _record(answer.before),
        "after": _record(answer.after),
        "chance": answer.chance,
        "latent": answer.latent,
        "probes": [_record(probe) for probe in prober.probes.values()],
    }
    _write(path, report)


def write_no_answer(path: Path) -> None:
    """An old report must not stand for a search that ends in an error."""
    if not is_stream(path):
        _write(path, {"version": VERSION, "first_bad": None, "first_good": None, "candidates": []})


def _write(path: Path, report: dict[str, Any]) -> None:
    write_atomically(path, msgspec.json.format(msgspec.json.encode(report)) + b"\n")


def _record(probe: Probe) -> dict[str, Any]:
    return {
        "revision": probe.version.name,
        "verdict": probe.verdict,
        "passes": probe.passes,
        "detail": probe.detail or None,
        "own_check_file": probe.own_check_file,
    }
