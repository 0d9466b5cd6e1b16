"""The JUnit XML report, which CI services show as tests."""

from pathlib import Path
from xml.etree import ElementTree

from oracle.errors import printable
from oracle.files import write_atomically
from oracle.judge.verdict import Result, Run

from .wording import NO_SUBJECT, UNFINISHED, gist, report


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
