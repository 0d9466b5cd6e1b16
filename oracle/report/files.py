"""Writing a run's report files: JSON (see docs/formats.md), and JUnit XML and Markdown for CI."""

import math
import os
import re
import string
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import msgspec

from oracle.errors import OracleError, printable
from oracle.model.result import Result, Run
from oracle.storage import is_stream, write_atomically

from .html import write_html
from .wording import NO_SUBJECT, UNFINISHED, gist, report, totals

VERSION = 1  # of the JSON report
# ASCII punctuation that may begin markup, a link, a mention or an emoji.
_ESCAPES = str.maketrans({c: f"\\{c}" for c in string.punctuation if c not in ",="})


@dataclass(frozen=True)
class ReportFiles:
    """The report files that a command was asked for."""

    seed: int
    json: Path | None
    junit: Path | None
    markdown: Path | None
    html: Path | None = None
    bare_ops: Sequence[str] = ()  # the names of the ops that have no subject

    def begin(self) -> None:
        """Write empty reports before anything can go wrong, so that no old one stands."""
        for path, _ in self._writers():
            if os.path.isdir(path):  # noqa: PTH112 - pathlib's may raise
                raise OracleError(f"cannot write {path}: it is a folder")
        self.write_so_far([])

    def write(self, results: Sequence[Result], complete: bool) -> None:
        for path, writer in self._writers():
            writer(path, Run(results, self.seed, complete, self.bare_ops))

    def write_so_far(self, results: Sequence[Result]) -> None:
        """Write unfinished reports, in case of a kill. A stream, such as /dev/stdout, gets none."""
        for path, writer in self._writers():
            if not is_stream(path):
                writer(path, Run(results, self.seed, False, self.bare_ops))

    def _writers(self) -> list[tuple[Path, Callable[[Path, Run], None]]]:
        paths = self.json, self.junit, self.markdown, self.html
        writers = write_json, write_junit, write_markdown, write_html
        return [(path, writer) for path, writer in zip(paths, writers, strict=True) if path]


def write_json(path: Path, run: Run) -> None:
    fields = {"seed": run.seed, "complete": run.complete, "results": run.results}
    write_fields(path, **fields, ops_without_subject=run.bare_ops)


def write_fields(path: Path, **fields: object) -> None:
    """Write any command's JSON report."""
    content = msgspec.to_builtins({"version": VERSION, **fields})
    write_atomically(path, msgspec.json.format(msgspec.json.encode(encodable(content))) + b"\n")


def write_junit(path: Path, run: Run) -> None:
    root = ElementTree.Element("testsuites")
    seconds = f"{sum(result.seconds for result in run.results):.2f}"
    suite = ElementTree.SubElement(root, "testsuite", name="kernel-oracle", time=seconds)
    for result in run.results:
        names = {"classname": printable(result.op), "name": printable(result.subject)}
        case = ElementTree.SubElement(suite, "testcase", names, time=f"{result.seconds:.2f}")
        tag = _junit_tag(result)
        attributes = {"type": result.label, "message": printable(gist(result))}
        child = ElementTree.SubElement(case, tag, {} if tag == "system-out" else attributes)
        child.text = report(result)
    for op in run.bare_ops:
        case = ElementTree.SubElement(suite, "testcase", classname=printable(op), name="no subject")
        ElementTree.SubElement(case, "skipped", message=NO_SUBJECT)
    if not run.complete:  # or the results so far would look like a green run
        case = ElementTree.SubElement(suite, "testcase", classname="oracle", name="finished")
        ElementTree.SubElement(case, "error", message=UNFINISHED)
    suite.set("tests", str(len(suite)))
    for total, tag in {"failures": "failure", "errors": "error", "skipped": "skipped"}.items():
        suite.set(total, str(len(suite.findall(f"*/{tag}"))))
    ElementTree.indent(root)
    write_atomically(path, ElementTree.tostring(root, "utf-8", xml_declaration=True) + b"\n")


def write_markdown(path: Path, run: Run) -> None:
    write_atomically(path, "".join(f"{line}\n" for line in _markdown_lines(run)).encode())


def encodable(value: Any) -> Any:
    """Spell out as text what JSON cannot hold: infinities, NaN and lone surrogates."""
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    if isinstance(value, dict):
        return {encodable(key): encodable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [encodable(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _junit_tag(result: Result) -> str:
    if result.label == "fail":
        return "failure"
    if result.label == "inconclusive" or result.unmet:
        return "error"
    return "system-out" if result.label == "pass" else "skipped"


def _markdown_lines(run: Run) -> Iterator[str]:
    results = run.results
    yield from [f"### kernel-oracle: {totals(results, [*map(_escaped, run.bare_ops)])}", ""]
    unfinished = "" if run.complete else f" **{UNFINISHED.capitalize()}.**"
    yield from [f"Seed {run.seed}.{unfinished}", ""]
    if results:
        yield "| verdict | op | subject | device | cases | seconds | |"
        yield "|---|---|---|---|--:|--:|---|"
    for r in results:
        label = f"**{r.label}**" if r.label in ("fail", "inconclusive") or r.unmet else r.label
        cells = [*map(_escaped, (r.op, r.subject, r.device)), r.cases, f"{r.seconds:.1f}"]
        yield f"| {' | '.join(map(str, [label, *cells, _escaped(gist(r))]))} |"
    for result in (result for result in results if result.failure):
        text = report(result)
        fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", text))])
        yield from ["", f"{fence}text", text, fence]


def _escaped(words: str) -> str:
    """Escape a user's words, on one line, so that Markdown shows them as they are."""
    return " ".join(printable(words).split()).translate(_ESCAPES)
