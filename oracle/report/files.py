"""The report files that a command was asked for."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from oracle.errors import OracleError
from oracle.files import is_stream
from oracle.judge.verdict import Result

from .html import write_html
from .json_file import write_json
from .junit import write_junit
from .markdown import write_markdown


@dataclass(frozen=True)
class ReportFiles:
    seed: int
    json: Path | None
    junit: Path | None
    markdown: Path | None
    html: Path | None = None

    def begin(self) -> None:
        """Before anything can go wrong: an old report must not stand for this run."""
        for path in self.json, self.junit, self.markdown, self.html:
            if path and os.path.isdir(path):  # noqa: PTH112 - pathlib's may raise
                raise OracleError(f"cannot write {path}: it is a folder")
        self.write_so_far([])

    def write(self, results: Sequence[Result], complete: bool) -> None:
        if self.json:
            write_json(self.json, results, self.seed, complete)
        if self.junit:
            write_junit(self.junit, results, complete)
        if self.markdown:
            write_markdown(self.markdown, results, self.seed, complete)
        if self.html:
            write_html(self.html, results, self.seed, complete)

    def write_so_far(self, results: Sequence[Result]) -> None:
        """What a kill would leave. A stream, such as /dev/stdout, waits for the end."""
        paths = self.json, self.junit, self.markdown, self.html
        plain = (None if path and is_stream(path) else path for path in paths)
        ReportFiles(self.seed, *plain).write(results, complete=False)
