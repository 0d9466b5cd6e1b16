"""Which of a kernel's statements a launch has run."""

import ast
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any
from unittest.mock import patch

from triton.compiler.code_generator import CodeGenerator

from .ir import Block, Line, Op

Lines = frozenset[tuple[str, int, bool]]  # each a file, a number, and whether it has run
_NOT_THE_USERS = "triton.", "torch."  # modules, with those that torch.compile writes


@dataclass
class Statements:
    """Those of the functions that one compilation has met, each by its first line."""

    last_lines: dict[Line, int] = field(default_factory=dict)
    compiled: set[Line] = field(default_factory=set)  # the rest lie behind a constant condition
    _known: dict[frozenset[Block], Lines] = field(default_factory=dict)

    @contextmanager
    def recording(self) -> Iterator[None]:
        original = CodeGenerator.visit

        def visit(generator: Any, node: Any) -> Any:
            is_written = isinstance(node, ast.stmt) and hasattr(node, "lineno")  # some are made up
            if is_written and not generator.jit_fn.__module__.startswith(_NOT_THE_USERS):
                self._note(node, generator.file_name, generator.begin_line)
            return original(generator, node)

        with patch.object(CodeGenerator, "visit", visit):
            yield

    def after(self, ops: Collection[Op], ran: frozenset[Block]) -> Lines:
        """A statement that gives no op has run if it was compiled."""
        if ran not in self._known:
            reached = {op.line for block in ran for op in block.ops}
            missed = {op.line for op in ops} - reached

            def has_run(line: Line) -> bool:
                span = [Line(line.file, n) for n in range(line.number, self.last_lines[line] + 1)]
                is_missed = reached.isdisjoint(span) and not missed.isdisjoint(span)
                return line in self.compiled and not is_missed

            self._known[ran] = frozenset((*line, has_run(line)) for line in self.last_lines)
        return self._known[ran]

    def _note(self, node: ast.stmt, file: str, above: int) -> None:
        self.compiled.add(Line(file, above + node.lineno))
        if isinstance(node, ast.FunctionDef):
            for own in (own for own in ast.walk(node) if isinstance(own, ast.stmt)):
                last = own.lineno if hasattr(own, "body") else own.end_lineno or own.lineno
                self.last_lines[Line(file, above + own.lineno)] = above + last
