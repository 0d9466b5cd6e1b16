"""Seeing to it that what a worker runs comes from its `Origin`."""

import inspect
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType
from typing import Any

from oracle.model.problem import Kind, Stop

from . import is_installed
from .redirect import Redirect

# For each of Python's audit events, the files that it may name.
_FILES: dict[str, Callable[[tuple[Any, ...]], Any]] = {
    "open": lambda arguments: arguments[:1],
    "ctypes.dlopen": lambda arguments: arguments[:1],
    "import": lambda arguments: arguments[1:2],
    "exec": lambda arguments: [getattr(arguments[0], "co_filename", None)],
    "subprocess.Popen": lambda arguments: arguments[1],
}


class Audit:
    """Logs the files that a worker reads, at once since it may crash, and bars borrowed code."""

    def __init__(self, redirect: Redirect) -> None:
        self._origin, self._borrowed = redirect.origin, redirect.borrowed
        self._log = self._origin.log.open("ab", buffering=0)
        self._seen: set[str] = set()
        self._in_subject = False
        sys.addaudithook(self._on_event)

    @contextmanager
    def forbidding_borrowed(self, subject: Callable[..., Any]) -> Iterator[None]:
        """Stop a subject that runs borrowed code, which must not answer for a commit without it."""
        with suppress(TypeError, ValueError):  # a compiled kernel runs no Python to be traced
            used = inspect.getclosurevars(subject)
            for value in (*used.globals.values(), *used.nonlocals.values()):
                if not hasattr(value, "__path__"):  # as in _on_call, a package may be new
                    self._require_own(getattr(inspect.getmodule(value), "__file__", None))
        before, self._in_subject = sys.gettrace(), True
        if any(map(self._is_forbidden, self._borrowed)):
            sys.settrace(self._on_call)
        try:
            yield
        finally:
            sys.settrace(before)
            self._in_subject = False

    def _is_forbidden(self, file: str) -> bool:
        return file in self._borrowed and Path(file).resolve() not in self._origin.untracked

    def _require_own(self, file: str | None) -> None:
        if file and self._is_forbidden(file):
            name = os.path.relpath(file, self._origin.tree)
            raise Stop(Kind.MISSING, f"it needs {name}, which this commit lacks")

    def _on_call(self, frame: FrameType, event: str, argument: object) -> None:
        code = frame.f_code
        # A new package may only lead the way to a module that was renamed.
        if not (code.co_name == "<module>" and code.co_filename.endswith("__init__.py")):
            self._require_own(code.co_filename)

    def _on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _FILES:
            return
        for file in (str(x) for x in _FILES[event](arguments) if isinstance(x, str | Path)):
            if self._in_subject and self._is_forbidden(file):
                sys.settrace(self._on_call)
            if file not in self._seen and file not in self._borrowed:
                self._seen.add(file)
                if self._is_of_interest(file):
                    self._log.write(os.fsencode(os.path.realpath(file)) + b"\0")

    def _is_of_interest(self, file: str) -> bool:
        if is_installed(file) or not os.access(file, os.F_OK) or Path(file).is_dir():
            return False
        return self._origin.is_versioned(file) or self._origin.in_tree(file)
