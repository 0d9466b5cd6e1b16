import json
import subprocess
from dataclasses import dataclass

import numpy as np
import pytest
from safetensors.numpy import save_file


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
        assert "Traceback" not in done.stderr and not list(scratch.glob("oracle-revisions-*"))
        return Bisected(done, json.loads(report.read_text()))

    return run
