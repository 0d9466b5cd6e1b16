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
from rich import progress as bars
from rich.console import Console
from rich.table import Table
from rich.text import Text

from oracle.declare.op import DeclaredOp
from oracle.declare.subject import Subject
from oracle.declare.targets import Check
from oracle.errors import printable
from oracle.model.result import Result

from .wording import details, headline, plural, totals

LOG_SECONDS = 10.0  # between lines of progress, where the output is redirected

Status = Callable[[str], None]

_STYLES = {"pass": "green", "fail": "bold red"}


class Terminal:
    def __init__(self) -> None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # its encoding may lack a letter
        self._console = _Console(markup=False, highlight=False, emoji=False)

    def say(self, *parts: str | tuple[str, str]) -> None:
        """Print texts or (text, style) pairs as one unbroken line, so that it can be pasted."""
        styled = ((part, "") if isinstance(part, str) else part for part in parts)
        line = Text.assemble(*((printable(text), style) for text, style in styled))
        self._console.print(line, soft_wrap=True)

    @contextmanager
    def progress(self) -> Iterator[Callable[[Check, int, int], None]]:
        """Show the gate's progress. It yields a function of a check, its cases done, and in all."""
        name = bars.TextColumn("{task.description}", markup=False)
        columns = name, bars.BarColumn(), bars.MofNCompleteColumn(), bars.TimeElapsedColumn()
        with self._bar(columns, "{0.description}: {0.completed} of {0.total}") as bar:
            task = bar.add_task("starting", total=None)

            def update(check: Check, done: int, total: int) -> None:
                text = printable(f"{check.op.name} / {check.subject.name}")
                move = bar.update if done else bar.reset
                move(task, description=text, completed=done, total=total)

            yield update

    @contextmanager
    def status(self) -> Iterator[Status]:
        """Show what is under way. It yields a function that takes the words."""
        columns = bars.TextColumn("{task.description}", markup=False), bars.TimeElapsedColumn()
        with self._bar(columns, "") as bar:
            task = bar.add_task("starting", total=None)
            yield lambda text: bar.update(task, description=printable(text))

    @contextmanager
    def clock(self, seconds: float) -> Iterator[Callable[[float, int], None]]:
        """Show a campaign's progress. It yields a function of the seconds gone and cases run."""
        columns = (
            bars.TextColumn("{task.description}"),
            bars.BarColumn(),
            bars.TimeRemainingColumn(),
        )
        with self._bar(columns, "{0.description}") as bar:
            task = bar.add_task("starting", total=seconds)
            yield lambda gone, cases: bar.update(task, completed=gone, description=f"{cases} cases")

    def result(self, result: Result) -> None:
        label, style = _label(result)
        with self._console:  # in one piece, so that no line of progress comes in between
            self.say((label.upper(), style), " ", headline(result))
            for line in details(result):
                is_dim = result.verdict == "pass" and line != result.unmet
                self.say("  ", (line, "dim" if is_dim else ""))

    def fault_so_far(self, so_far: Result) -> None:
        """Say that a subject has shown a fault. Its whole report comes when its gate has ended."""
        if so_far.label == "fail":
            name, count = f"{so_far.op} / {so_far.subject}", len(so_far.failures)
            text = f"{name}: found fault {count} in case {so_far.cases}; Ctrl-C shows it now"
            self.say((text, "dim"))

    def fault(self, result: Result) -> None:
        """Show a campaign's new fault: in full once it is shrunk, and until then in one line."""
        assert result.failure is not None
        if result.failure.shrink_seconds is not None:
            self.result(result)
        else:
            file = result.failure.case_file  # named, in case of a kill
            where = f"; until then it is {file}" if file else ""
            self.say((f"shrinking a case of {result.op} / {result.subject}{where}", "dim"))

    def campaign(
        self, results: Sequence[Result], seconds: float, seed: int, bare_ops: Sequence[str]
    ) -> None:
        """End a campaign with the results and faults that were not yet shown, and the totals."""
        for result in results:
            if not result.failure:
                self.result(result)
            for failure in result.failures:
                if failure.shrink_seconds is None:
                    self.result(replace(result, failure=failure, more_failures=[]))
        self.summary(results, bare_ops)
        cases, faults = sum(r.cases for r in results), sum(len(r.failures) for r in results)
        rate = f", {cases / seconds:.0f} a second" if seconds else ""
        found = plural(faults, "distinct fault") if faults else "no distinct faults"
        self.say(f"{found} in {plural(cases, 'case')}{rate}; seed {seed}")
        if faults:
            self.say("to have every check run a case first, copy its file into regressions/")

    def summary(self, results: Sequence[Result], bare_ops: Sequence[str]) -> None:
        rows: list[list[str | Text]] = [
            [r.op, r.subject, Text(*_label(r)), r.device, str(r.cases), f"{r.seconds:.1f}"]
            for r in results
        ]
        numbers = "cases", "seconds"
        self.table(["op", "subject", "verdict", "device", *numbers], rows, numbers)
        self.say(totals(results, bare_ops))

    def ops(self, found: Mapping[DeclaredOp, Sequence[Check]]) -> None:
        """List each op's declaration and its subjects, for `oracle list`."""
        for op, checks in found.items():
            self.say((op.name, "bold"), f"   gradients of {', '.join(op.grad)}" if op.grad else "")
            for name, spec in op.inputs.items():
                self.say(f"  {name}: {spec}", ", written in place" if name in op.writes else "")
            for name, output in op.outputs.items():
                self.say(f"  output {name}: {output}")
            if op.dims:
                sizes = (
                    f"{n} {x}{' independent' if x.independent else ''}" for n, x in op.dims.items()
                )
                self.say("  sizes: ", ", ".join(sizes))
            for example in op.examples:
                self.say("  example: ", " ".join(f"{name}={x}" for name, x in example.items()))
            for subject in (check.subject for check in checks):
                self.say("  subject ", (subject.name, "bold"), ": ", "; ".join(_facts(subject)))
            if not checks:
                self.say("  no subject")

    def capabilities(self, rows: Iterable[tuple[str, bool, str]]) -> None:
        marks = {True: Text("yes", "green"), False: Text("no", "yellow")}
        self.table(["", "here", ""], [[what, marks[works], how] for what, works, how in rows])

    @contextmanager
    def _bar(self, columns: Sequence[bars.ProgressColumn], line: str) -> Iterator[bars.Progress]:
        """Show a progress bar. A log cannot be redrawn, so now and then it gets `line` instead."""
        is_log, start, done = not self._console.is_terminal, time.monotonic(), threading.Event()
        bar = bars.Progress(*columns, console=self._console, transient=True, disable=is_log)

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

    def table(
        self,
        headings: Sequence[str],
        rows: Sequence[Sequence[str | Text]],
        numbers: Sequence[str] = (),
    ) -> None:
        """The columns that are headed as in `numbers` are set flush right."""
        table = Table(box=box.SIMPLE_HEAD)
        for heading in headings:
            is_number = heading in numbers
            table.add_column(heading, overflow="fold", justify="right" if is_number else "left")
        for row in rows:
            table.add_row(*(printable(cell) if isinstance(cell, str) else cell for cell in row))
        if not self._console.is_terminal:  # a log has no edge to fold at
            self._console.width = 200
        if rows:
            self._console.print(table)


def _label(result: Result) -> tuple[str, str]:
    return result.label, _STYLES.get(result.label, "yellow")


def _facts(subject: Subject) -> Iterator[str]:
    yield subject.framework
    yield from (f"needs {name}" for name in subject.requires)
    if subject.out:
        yield f"out={', '.join(subject.out)}"
    if any(subject.params):
        yield f"{len(subject.params)} sets of params"
    if subject.same_bits_as:
        yield f"same bits as {subject.same_bits_as}"
    yield from (f"claims {claim}" for claim in subject.claims)
    yield from (f"xfail: {mark.reason}" for marks in subject.xfail.values() for mark in marks)
    yield from subject.narrowing


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Go on with no output. Rich would exit with 1, which says that a kernel is wrong."""
        self.quiet = True
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
