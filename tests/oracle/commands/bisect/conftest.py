import json
import subprocess
import textwrap
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from oracle.commands.bisect.processes import Git


@dataclass
class Repository:
    """Commits go by their subject lines. A file's text of None removes it."""

    folder: Path
    _stream: list[str] = field(default_factory=list)
    _marks: dict[str, int] = field(default_factory=dict)

    def commit(self, title, files=None, parents=None):
        parents = list(self._marks)[-1:] if parents is None else parents
        self._marks[title] = mark = len(self._marks) + 1
        lines = ["reset refs/heads/main", "commit refs/heads/main", f"mark :{mark}"]
        lines += [f"committer A <a@example.com> {mark} +0000", f"data {len(title)}", title]
        for word, parent in zip(["from", "merge"], parents, strict=False):
            lines.append(f"{word} :{self._marks[parent]}")
        for name, text in (files or {}).items():
            if text is None:
                lines.append(f"D {name}")
            else:
                text = textwrap.dedent(text)
                lines += [f"M 100644 inline {name}", f"data {len(text)}", text]
        self._stream += [*lines, f"reset refs/tags/{title}", f"from :{mark}", ""]

    def finish(self):
        """Write the history, with a tag for each commit, and check out the last."""
        self.git = Git.new(self.folder, "--initial-branch=main")
        self.git("fast-import", "--quiet", "--force", given="\n".join(self._stream))
        self.git("reset", "--hard", "--quiet")

    def __getitem__(self, title):
        return self.git("rev-parse", title)

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def snapshot(self):
        """Every file, those of git included."""
        files = filter(Path.is_file, self.folder.rglob("*"))
        return {file: (file.read_bytes(), file.stat().st_mtime_ns) for file in files}


@pytest.fixture
def repo(tmp_path):
    return Repository(tmp_path / "project")


@pytest.fixture
def declaration():
    """A check file's start. It imports no JAX, which would triple the cost of a worker."""
    return textwrap.dedent("""
        import oracle

        @oracle.op(inputs={"x": oracle.Array("n")})
        def double(x):
            return x * 2

        @double.subject(framework="numpy")
    """)


@pytest.fixture
def case(tmp_path):
    save_file({"x": np.arange(1, 6, dtype=np.float32)}, tmp_path / "case.safetensors")
    return tmp_path / "case.safetensors"


@dataclass
class Bisected:
    run: subprocess.CompletedProcess
    report: dict


@pytest.fixture
def bisect(cli, tmp_path):
    """The command. A sure fault needs no repeats, so by default the tests take any risk."""

    def run(*arguments, status=0, risk=0.5, **options):
        scratch, report = tmp_path / "tmp", tmp_path / "report.json"
        scratch.mkdir(exist_ok=True)
        arguments = *arguments, "--risk", risk, "--json", report
        done = cli("bisect", *arguments, TMPDIR=str(scratch), **options)
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback" not in done.stderr and not list(scratch.glob("oracle-bisect-*"))
        return Bisected(done, json.loads(report.read_text()))

    return run
