"""What a bisection found, in the terminal and as JSON, which docs/bisection.md describes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from oracle.errors import short_path
from oracle.report.files import write_fields
from oracle.report.terminal import Terminal
from oracle.storage import is_stream

from ..revisions.history import Revision
from .fault_prober import FailureRate
from .probe import Probe, Prober
from .revision_runner import SoughtFault

VERSION = 1
MOST_FILES = 20
_STYLES = {"good": "green", "bad": "bold red", "skip": "yellow"}


@dataclass(frozen=True)
class Answer:
    """Where the verdict changes, and the probes on either side."""

    mending: bool  # the fault is mended there, and not brought in
    candidates: list[Revision]  # oldest first. All but the last were skipped.
    before: Probe
    after: Probe
    chance: float  # that the verdict on either side is luck
    latent: bool  # the side which failed passes its own check file

    @property
    def named(self) -> Revision | None:
        return self.candidates[0] if len(self.candidates) == 1 else None


def write_json(path: Path, answer: Answer, prober: Prober) -> None:
    name, sought = answer.named and answer.named.name, prober.sought
    report = {
        "version": VERSION,
        "first_bad": None if answer.mending else name,
        "first_good": name if answer.mending else None,
        "candidates": [revision.name for revision in answer.candidates],
        "title": answer.named and answer.named.title,
        "files": answer.named and answer.named.files,
        "op": sought.check.op.name,
        "subject": sought.check.subject.name,
        "kind": sought.kind,
        "case_file": sought.case_file and str(sought.case_file),
        "size": sought.size,
        "before": _record(answer.before),
        "after": _record(answer.after),
        "chance": answer.chance,
        "latent": answer.latent,
        "probes": [_record(probe) for probe in prober.probes.values()],
    }
    write_fields(path, **report)


def write_no_answer(path: Path) -> None:
    """Write an empty report, so that no old one stands for a search that ends in an error."""
    if not is_stream(path):
        write_fields(path, version=VERSION, first_bad=None, first_good=None, candidates=[])


@dataclass(frozen=True)
class Display:
    terminal: Terminal

    def note(self, text: str) -> None:
        self.terminal.say(text)

    def fault(self, fault: SoughtFault, subjects: int, rate: FailureRate, waits: list[int]) -> None:
        """Say what is sought. `waits` has the runs that it took to fail, in each process."""
        check, case = fault.check, short_path(fault.file.path)
        first = f" (the first of {subjects} subjects to fail; see --subject)"
        which = first if subjects > 1 else ""
        self.note(f"bisecting {check.op.name} / {check.subject.name}{which} on {case}")
        if rate.failed < rate.processes or max(waits) > 1:
            self.note(
                f"the fault is flaky: it showed in {rate.failed} of {rate.processes} fresh "
                f"processes, and in those on {len(waits)} of {sum(waits)} runs"
            )

    def probe(self, probe: Probe) -> None:
        verdict, facts = probe.verdict, [f"{probe.revision.label} {probe.revision.title}".rstrip()]
        if probe.own_check_file:
            facts.append("with its own check file")
        if probe.figure is not None and verdict != "skip":
            facts.append(probe.detail)
        if probe.passes > 1 and (verdict == "good" or probe.figure is not None):
            facts.append(f"in {probe.passes} processes")
        if verdict == "skip":
            facts += probe.detail.splitlines()[:1]
        self.terminal.say("  ", (f"{verdict:4}", _STYLES[verdict]), " ", "   ".join(facts))

    def answer(self, answer: Answer, prober: Prober) -> None:
        history = prober.history
        sought = f"the first {'good' if answer.mending else 'bad'} {history.noun}"
        if named := answer.named:
            verb = "mended the fault: it is" if answer.mending else "is"
            self.terminal.say((f"{named.name} {verb} {sought}", "bold"))
            if named.title:
                self.note(f"  {named.title}")
            for file in named.files[:MOST_FILES]:
                self.note(f"    {file}")
            if len(named.files) > MOST_FILES:
                self.note(f"    and {len(named.files) - MOST_FILES} more")
        else:
            among = f"{sought} is one of these {len(answer.candidates)}"
            self.terminal.say((f"{among}; all but the last were skipped", "bold"))
            for revision in answer.candidates:
                self.note(f"  {revision.name} {revision.title}".rstrip())
        self._side("before", answer.before)
        self._side("after", answer.after)
        at_end, probes = prober.probes[history.bad], len(prober.probes)
        failing = answer.before if answer.mending else answer.after
        is_fault = at_end.figure is None
        if at_end.detail != failing.detail:
            self._side("the error differs at the bad end" if is_fault else "in all", at_end)
        if answer.latent:
            self.note(
                f"  {failing.revision.label} passes its own check file: the fault needs the call "
                "that yours makes, so see that file's history too"
            )
        luck = "of a lucky pass" if is_fault else "that noise decided either side"
        chance = f"; the chance {luck} is {answer.chance:.2g} at most" if answer.chance else ""
        self.note(f"  {probes} probes{chance}")

    def _side(self, when: str, probe: Probe) -> None:
        passed = "every output is inside the envelope"
        first, *rest = (probe.detail or passed).splitlines()
        for line in f"{when}, at {probe.revision.label}: {first}", *rest:
            self.note(f"  {line}")


def _record(probe: Probe) -> dict[str, Any]:
    return {
        "revision": probe.revision.name,
        "verdict": probe.verdict,
        "passes": probe.passes,
        "detail": probe.detail or None,
        "own_check_file": probe.own_check_file,
        "figure": probe.figure,
    }
