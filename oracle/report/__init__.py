"""Results as people and programs read them."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from oracle.errors import OracleError
from oracle.model.result import Result, Run
from oracle.storage import is_stream

from .ci import write_junit, write_markdown
from .html import write_html
from .json_file import write_json


@dataclass(frozen=True)
class ReportFiles:
    seed: int
    json: Path | None
    junit: Path | None
    markdown: Path | None
    html: Path | None = None
    bare_ops: Sequence[str] = ()  # the names of those that have no subject

    def begin(self) -> None:
        """Before anything can go wrong: an old report must not stand for this run."""
        for path in self.json, self.junit, self.markdown, self.html:
            if path and os.path.isdir(path):  # noqa: PTH112 - pathlib's may raise
                raise OracleError(f"cannot write {path}: it is a folder")
        self.write_so_far([])

    def write(self, results: Sequence[Result], complete: bool) -> None:
        run = Run(results, self.seed, complete, self.bare_ops)
        paths = self.json, self.junit, self.markdown, self.html
        writers = write_json, write_junit, write_markdown, write_html
        for path, writer in zip(paths, writers, strict=True):
            if path:
                writer(path, run)

    def write_so_far(self, results: Sequence[Result]) -> None:
        """What a kill would leave. A stream, such as /dev/stdout, waits for the end."""
        paths = self.json, self.junit, self.markdown, self.html
        json, junit, markdown, html = (None if path and is_stream(path) else path for path in paths)
        ReportFiles(self.seed, json, junit, markdown, html, self.bare_ops).write(results, False)
