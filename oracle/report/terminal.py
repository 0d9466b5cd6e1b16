"""Progress, results and tables in the terminal. A user's words stay text, never markup."""

import io
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

from rich import box
from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    ProgressColumn,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)
from rich.table import Table
from rich.text import Text

from oracle.declare.op import DeclaredOp
from oracle.declare.targets import Check
from oracle.errors import printable
from oracle.model.result import Result

from .wording import details, headline, totals

LOG_SECONDS = 10.0  # between lines of progress, where the output is redirected

_STYLES = {"pass": "green", "fail": "bold red"}


def _label(result: Result) -> tuple[str, str]:
    return result.label, _STYLES.get(result.label, "yellow")


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Carry on unread. Rich would exit with 1, which says that a kernel is wrong."""
        self.quiet = True
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


class Terminal:
    def __init__(self) -> None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # its encoding may lack a letter
        self._console = _Console(markup=False, highlight=False, emoji=False)

    def say(self, *parts: str | tuple[str, str]) -> None:
        """One line, never broken, so that a command in it can be pasted."""
        styled = ((part, "") if isinstance(part, str) else part for part in parts)
        line = Text.assemble(*((printable(text), style) for text, style in styled))
        self._console.print(line, soft_wrap=True)

    @contextmanager
    def progress(self) -> Iterator[Callable[[Check, int, int], None]]:
        name = TextColumn("{task.description}", markup=False)
        columns = name, BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
        with self._bar(columns, "{0.description}: {0.completed} of {0.total}") as bar:
            task = bar.add_task("starting", total=None)

            def update(check: Check, done: int, total: int) -> None:
                text = printable(f"{check.op.name} / {check.subject.name}")
                (bar.update if done else bar.reset)(
                    task, description=text, completed=done, total=total
                )

            yield update

    @contextmanager
    def clock(self, seconds: float) -> Iterator[Callable[[float, int], None]]:
        """A campaign's progress, from the seconds gone and the cases run."""
        columns = TextColumn("{task.description}"), BarColumn(), TimeRemainingColumn()
        with self._bar(columns, "{0.description}") as bar:
            task = bar.add_task("starting", total=seconds)
            yield lambda gone, cases: bar.update(task, completed=gone, description=f"{cases} cases")

    @contextmanager
    def _bar(self, columns: Sequence[ProgressColumn], line: str) -> Iterator[Progress]:
        """A log cannot be redrawn, so now and then it gets this `line`, filled in with the task."""
        is_log, start, done = not self._console.is_terminal, time.monotonic(), threading.Event()
        bar = Progress(*columns, console=self._console, transient=True, disable=is_log)

        def keep_posting() -> None:
            while is_log and not done.wait(LOG_SECONDS):
                for task in bar.tasks:
                    text = line.format(task) if task.total else task.description
                    self.say(f"[{time.monotonic() - start:.0f} s] {text}")

        poster = threading.Thread(target=keep_posting, daemon=True)
        poster.start()
        try:
            with bar:
                yield bar
        finally:
            done.set()
            poster.join()

    def result(self, result: Result) -> None:
        label, style = _label(result)
        with self._console:  # in one piece, so that no line of progress comes in between
            self.say((label.upper(), style), " ", headline(result))
            for line in details(result):
                is_dim = result.verdict == "pass" and line != result.unmet
                self.say("  ", (line, "dim" if is_dim else ""))

    def fault_on_the_way(self, so_far: Result) -> None:
        """A line on a subject whose gate goes on. Its whole report comes when that has ended."""
        if so_far.label == "fail":
            name, count = f"{so_far.op} / {so_far.subject}", len(so_far.failures)
            text = f"{name}: found fault {count} in case {so_far.cases}; Ctrl-C shows it now"
            self.say((text, "dim"))

    def fault(self, result: Result, is_shrunk: bool) -> None:
        """One that a campaign has just found. Its first sight gets a line, should a kill follow."""
        assert result.failure is not None
        if is_shrunk:
            self.result(result)
        else:
            where = f"; until then it is {result.failure.case_file}" * bool(
                result.failure.case_file
            )
            self.say((f"shrinking a case of {result.op} / {result.subject}{where}", "dim"))

    def campaign(
        self, results: Sequence[Result], seconds: float, seed: int, bare_ops: Sequence[str]
    ) -> None:
        """What was not shown on the way, and the sums."""
        for result in results:
            unshrunk = [failure for failure in result.failures if failure.shrink_seconds is None]
            for failure in unshrunk if result.failure else [None]:
                self.result(replace(result, failure=failure, more_failures=[]))
        self.summary(results, bare_ops)
        cases, faults = sum(r.cases for r in results), sum(len(r.failures) for r in results)
        rate = f", {cases / seconds:.0f} a second" if seconds else ""
        found = f"{faults or 'no'} distinct fault{'s' * (faults != 1)}"
        self.say(f"{found} in {cases} case{'s' * (cases != 1)}{rate}; seed {seed}")
        if faults:
            self.say("to have every check run a case first, copy its file into regressions/")

    def summary(self, results: Sequence[Result], bare_ops: Sequence[str]) -> None:
        self._table(
            ["op", "subject", "verdict", "device", "cases", "seconds"],
            [
                [
                    r.op,
                    r.subject,
                    Text(*_label(r)),
                    r.device,
                    str(r.cases),
                    f"{r.seconds:.1f}",
                ]
                for r in results
            ],
        )
        self.say(totals(results, bare_ops))

    def ops(self, found: Mapping[DeclaredOp, Sequence[Check]]) -> None:
        for op, checks in found.items():
            self.say((op.name, "bold"), f"   gradients of {', '.join(op.grad)}" * bool(op.grad))
            for name, spec in op.inputs.items():
                self.say(f"  {name}: {spec}", ", written in place" * (name in op.writes))
            for name, output in op.outputs.items():
                self.say(f"  output {name}: {output}")
            if op.dims:
                sizes = (
                    f"{n} {dim}{' independent' * dim.independent}" for n, dim in op.dims.items()
                )
                self.say("  sizes: ", ", ".join(sizes))
            for example in op.examples:
                self.say("  example: ", " ".join(f"{name}={x}" for name, x in example.items()))
            for subject in (check.subject for check in checks):
                facts = [subject.framework, *(f"needs {r}" for r in subject.requires)]
                facts += [f"out={', '.join(subject.out)}"] * bool(subject.out)
                facts += [f"{len(subject.params)} sets of params"] * any(subject.params)
                facts += [f"same bits as {subject.same_bits_as}"] * bool(subject.same_bits_as)
                facts += [f"claims {claim}" for claim in subject.claims]
                facts += [f"xfail: {mark.reason}" for own in subject.xfail.values() for mark in own]
                self.say(
                    "  subject ",
                    (subject.name, "bold"),
                    f": {'; '.join([*facts, *subject.narrowing])}",
                )
            if not checks:
                self.say("  no subject")

    def findings(self, rows: Iterable[tuple[str, bool, str]]) -> None:
        marks = {True: Text("yes", "green"), False: Text("no", "yellow")}
        self._table(
            ["", "here", ""], [[what, marks[works], detail] for what, works, detail in rows]
        )

    def _table(self, headings: list[str], rows: Sequence[Sequence[str | Text]]) -> None:
        table = Table(box=box.SIMPLE_HEAD)
        for heading in headings:
            table.add_column(
                heading,
                overflow="fold",
                justify="right" if heading in ("cases", "seconds") else "left",
            )
        for row in rows:
            table.add_row(*(printable(cell) if isinstance(cell, str) else cell for cell in row))
        if not self._console.is_terminal:  # a log has no edge to fold at
            self._console.width = 200
        if rows:
            self._console.print(table)
