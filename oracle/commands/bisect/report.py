"""What a bisection found, as its JSON report and in the terminal."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from oracle.errors import short_path
from oracle.report.terminal import Terminal
from oracle.storage import is_stream, write_atomically

from . import Version
from .probe import Odds, Probe, Prober
from .revision_runner import Fault

VERSION = 1
MOST_FILES = 20
_STYLES = {"good": "green", "bad": "bold red", "skip": "yellow"}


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


@dataclass(frozen=True)
class Display:
    terminal: Terminal

    def note(self, text: str) -> None:
        self.terminal.say(text)

    def fault(self, fault: Fault, subjects: int, odds: Odds, waits: Sequence[int]) -> None:
        check = fault.check
        which = f" (the first of {subjects} subjects to fail; see --subject)" * (subjects > 1)
        case = short_path(fault.file.path)
        self.note(f"bisecting {check.op.name} / {check.subject.name}{which} on {case}")
        if odds.failed < odds.processes or max(waits) > 1:
            self.note(
                f"the fault is flaky: it showed in {odds.failed} of {odds.processes} fresh "
                f"processes, and in those on {len(waits)} of {sum(waits)} runs"
            )

    def probe(self, probe: Probe) -> None:
        facts = [_headline(probe.version)]
        facts += ["with its own check file"] * probe.own_check_file
        facts += [f"in {probe.passes} processes"] * (probe.verdict == "good" and probe.passes > 1)
        facts += probe.detail.splitlines()[:1] * (probe.verdict == "skip")
        self.terminal.say(
            "  ", (f"{probe.verdict:4}", _STYLES[probe.verdict]), " ", "   ".join(facts)
        )

    def answer(self, answer: Answer, prober: Prober) -> None:
        history = prober.bench.history
        sought = f"the first {'good' if answer.mending else 'bad'} {history.noun}"
        if named := answer.named:
            verb = "mended the fault: it is" if answer.mending else "is"
            self.terminal.say((f"{named.name} {verb} {sought}", "bold"))
            more = len(named.files) - MOST_FILES
            files = [*named.files[:MOST_FILES], *[f"and {more} more"] * (more > 0)]
            for line in [*filter(None, [named.title]), *(f"  {file}" for file in files)]:
                self.note(f"  {line}")
        else:
            count = len(answer.candidates)
            self.terminal.say(
                (f"{sought} is one of these {count}; all but the last were skipped", "bold")
            )
            for version in answer.candidates:
                self.note(f"  {version.name} {version.title}".rstrip())
        self._side("before", answer.before)
        self._side("after", answer.after)
        at_end, probes = prober.probes[history.bad], len(prober.probes)
        failing = answer.before if answer.mending else answer.after
        if at_end.detail != failing.detail:
            self._side("the error differs at the bad end", at_end)
        if answer.latent:
            self.note(
                f"  {failing.version.label} passes its own check file: the fault needs the call "
                "that yours makes, so see that file's history too"
            )
        self.note(f"  {probes} probes; the chance of a lucky pass is {answer.chance:.2g} at most")

    def _side(self, when: str, probe: Probe) -> None:
        passed = "every output is inside the envelope"
        first, *rest = (probe.detail or passed).splitlines()
        for line in f"{when}, at {probe.version.label}: {first}", *rest:
            self.note(f"  {line}")


def _headline(version: Version) -> str:
    return f"{version.label} {version.title}".rstrip()
