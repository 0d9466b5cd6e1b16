"""The fault that is sought, and whether a problem is that one."""

import re
from dataclasses import dataclass

from oracle.declare.targets import Check
from oracle.generate.casefile import CaseFile
from oracle.run.messages import EXCUSES, WRONG_RESULTS, Problem

_CANNOT_IMPORT = re.compile(r"\b(Import|ModuleNotFound|Syntax|Indentation|Tab)Error: ")
_EXCEPTION = re.compile(r"(?:.*?:\d+: )?(\w+)")

_ALIKE = {**dict.fromkeys(WRONG_RESULTS, "value"), "out_of_bounds": "crash"}


@dataclass(frozen=True)
class Fault:
    check: Check
    file: CaseFile
    own: bool  # whether each commit's own check file is run, in place of the user's
    problem: Problem | None = None  # at the bad end, once it is seen there

    def shows_as(self, problem: Problem) -> bool:
        return is_fault(problem) and _manner(problem) == _manner(self.problem or problem)


def is_fault(problem: Problem) -> bool:
    """A subject may import its kernel only when it is called."""
    late_import = problem.kind == "exception" and _CANNOT_IMPORT.search(problem.message)
    return problem.kind not in EXCUSES and not late_import


def _manner(problem: Problem) -> str:
    if problem.kind == "exception" and (named := _EXCEPTION.match(problem.message)):
        return named[1]
    return _ALIKE.get(problem.kind, problem.kind)
