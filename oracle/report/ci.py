"""The reports that CI services show: JUnit XML, and Markdown. A user's words stay text."""

import re
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

from oracle.errors import printable
from oracle.model.result import Result, Run
from oracle.storage import write_atomically

from .wording import NO_SUBJECT, UNFINISHED, gist, report, totals

_ACTIVE = re.compile(r"[^\w ,=]|_")  # may begin markup, a link, a mention or an emoji


def write_junit(path: Path, run: Run) -> None:
    root = ElementTree.Element("testsuites")
    seconds = f"{sum(result.seconds for result in run.results):.2f}"
    suite = ElementTree.SubElement(root, "testsuite", name="kernel-oracle", time=seconds)
    for result in run.results:
        names = {"classname": printable(result.op), "name": printable(result.subject)}
        case = ElementTree.SubElement(suite, "testcase", names, time=f"{result.seconds:.2f}")
        tag = _tag(result)
        said = {"type": result.label, "message": printable(gist(result))}
        child = ElementTree.SubElement(case, tag, {} if tag == "system-out" else said)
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


def _tag(result: Result) -> str:
    if result.label == "fail":
        return "failure"
    if result.label == "inconclusive" or result.unmet:
        return "error"
    return "system-out" if result.label == "pass" else "skipped"


def write_markdown(path: Path, run: Run) -> None:
    write_atomically(path, "".join(f"{line}\n" for line in _lines(run)).encode())


def _lines(run: Run) -> Iterator[str]:
    results = run.results
    yield from [f"### kernel-oracle: {totals(results, [*map(_text, run.bare_ops)])}", ""]
    unfinished = "" if run.complete else f" **{UNFINISHED.capitalize()}.**"
    yield from [f"Seed {run.seed}.{unfinished}", ""]
    if results:
        yield "| verdict | op | subject | device | cases | seconds | |"
        yield "|---|---|---|---|--:|--:|---|"
    for r in results:
        label = f"**{r.label}**" if r.label in ("fail", "inconclusive") or r.unmet else r.label
        cells = [*map(_text, (r.op, r.subject, r.device)), r.cases, f"{r.seconds:.1f}"]
        yield f"| {' | '.join(map(str, [label, *cells, _text(gist(r))]))} |"
    for result in (result for result in results if result.failure):
        text = report(result)
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
        yield from ["", f"{fence}text", text, fence]


def _text(words: str) -> str:
    def escaped(match: re.Match[str]) -> str:
        return "\\" * match[0].isascii() + match[0]

    return _ACTIVE.sub(escaped, " ".join(printable(words).split()))
