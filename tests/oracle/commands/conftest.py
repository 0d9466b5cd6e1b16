import os
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from oracle.commands.revisions.processes import Git

ROOT = Path(__file__).parents[3]

NOISE = """
import random, time
give_up = time.monotonic() + 600
while (now := time.monotonic()) < give_up:
    until = now + random.expovariate(20)
    while time.monotonic() < until:
        bytes(2**22)
    time.sleep(random.expovariate(20))
"""


@pytest.fixture
def start(tmp_path):
    """Start Python in the test's folder, without waiting for it. Nothing is left running."""
    started = []

    def run(*arguments, **variables):
        environment = {key: x for key, x in os.environ.items() if key != "TRITON_INTERPRET"}
        search_path = [str(ROOT), *filter(None, [environment.get("PYTHONPATH")])]
        started.append(
            subprocess.Popen(
                [sys.executable, "-P", *map(str, arguments)],
                cwd=tmp_path,
                env=environment | {"PYTHONPATH": os.pathsep.join(search_path)} | variables,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
        )
        return started[-1]

    yield run
    for process in reversed(started):
        process.stdin.close()  # which ends a cluster
        if "oracle" in process.args:
            process.terminate()
        try:
            process.wait(20)
        except subprocess.TimeoutExpired:
            process.kill()


@pytest.fixture
def soon():
    """What a function returns, once that is true."""

    def wait(condition):
        deadline = time.monotonic() + 180
        while not (answer := condition()):
            assert time.monotonic() < deadline
            time.sleep(0.05)
        return answer

    return wait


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
def noisy_cpu(start):
    """Two processes that work and sleep at random, until the test ends."""
    processes = [start("-c", NOISE) for _ in range(2)]
    yield
    for process in processes:
        process.kill()
