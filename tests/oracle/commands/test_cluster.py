"""A campaign, and a batch of answers, on a real Ray cluster."""

import json
import secrets
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import pytest

from oracle.declare.targets import find_ops
from oracle.gate.settings import Settings
from oracle.parallel.bundle import pack

LOOPBACK_ONLY = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # else Ray looks for the machine's outward address
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(16),
}

CHECKS = """
@op(inputs={"x": Array("n")}, dims={"n": Dim(max=64)})
def double(x):
    return 2 * x

@double.subject(framework="numpy")
def shipped(x):
    from doubling import twice
    return twice.run(x)
"""

# It leaves word of each process that runs it, and turns wrong when it is told to.
KERNEL = """
import os, pathlib
BOARD = pathlib.Path({board!r})
FACTOR = float(pathlib.Path(__file__).with_name("factor.txt").read_text())
(BOARD / f"{{os.environ['RAY_RAYLET_PID']}}-{{os.getpid()}}.ran").write_text(__file__)

def run(x):
    return x * (3 if (BOARD / "wrong").exists() else FACTOR)
"""

PROBLEM = """
import torch

class Model(torch.nn.Module):
    def forward(self, x):
        return 2 * x

def get_inputs():
    return [torch.rand(8)]

def get_init_inputs():
    return []
"""


@pytest.mark.slow
def test_a_campaign_ships_its_files_and_outlives_a_node(write, start, soon, tmp_path):
    pytest.importorskip("ray")
    board = tmp_path / "board"
    board.mkdir()
    write(CHECKS, "project/checks.py")
    write(KERNEL.format(board=str(board)), "project/doubling/twice.py")
    write("2", "project/doubling/factor.txt")

    def nodes():
        return {path.name.partition("-")[0] for path in board.glob("*.ran")}

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as short:  # for its sockets
        cluster = start(Path(__file__).with_name("two_nodes.py"), TMPDIR=short, **LOOPBACK_ONLY)
        address, second = cluster.stdout.readline().split()
        assert address.startswith("127.0.0.1:")
        arguments = "project/checks.py", "--time", "10m", "--json", "r.json", "--ray", address
        campaign = start("-m", "oracle", "fuzz", *arguments, **LOOPBACK_ONLY)
        assert "2 jobs" in campaign.stdout.readline()
        shutil.rmtree(tmp_path / "project/doubling")  # the nodes have only what was shipped
        soon(lambda: len(nodes()) == 2)
        assert second in nodes()

        print(file=cluster.stdin, flush=True)
        assert cluster.stdout.readline() == "killed\n"
        soon(lambda: "another takes its place" in campaign.stdout.readline())
        (board / "wrong").touch()
        soon(lambda: campaign.stdout.readline().startswith("FAIL double / shipped"))
        campaign.send_signal(signal.SIGINT)
        assert campaign.wait(120) == 1
        cluster.stdin.close()
        cluster.wait(120)

    (result,) = json.loads((tmp_path / "r.json").read_text())["results"]
    assert result["cases"] > 1 and (tmp_path / result["failure"]["case_file"]).is_file()


@pytest.mark.slow
def test_answers_are_judged_on_the_nodes(write, start, cli, tmp_path):
    pytest.importorskip("ray")
    pytest.importorskip("torch")
    write(PROBLEM, "problem.py")
    noting = f"import os; open({str(tmp_path)!r} + '/%s.ran' % os.environ['RAY_RAYLET_PID'], 'w')"
    for name, factor in ("hollow", 2), ("wrong", 3):
        text = PROBLEM.replace("Model", "ModelNew").replace("2 * x", f"{factor} * x")
        write(f"{noting}\n{text}", f"answers/{name}.py")

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as short:
        cluster = start(Path(__file__).with_name("two_nodes.py"), TMPDIR=short, **LOOPBACK_ONLY)
        address, _ = cluster.stdout.readline().split()
        done = cli("judge", "problem.py", "answers", "--ray", address, **LOOPBACK_ONLY)
        cluster.stdin.close()
        cluster.wait(120)
    assert done.returncode == 1 and "1 no_kernel, 1 value" in done.stdout, done.stderr
    assert len([*tmp_path.glob("*.ran")]) == 2


def test_a_bundle_holds_tolerances_but_nothing_hidden_or_installed(write, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(tmp_path)
    write("version: 1", "tolerances.yaml")
    for name in "a/kernel.cu", "a/.env", "a/venv/pyvenv.cfg", "a/venv/module.txt":
        write("", name)
    (checks,) = find_ops([str(write(CHECKS, "a/checks.py"))]).values()

    folder, search_path = pack(checks, Settings()).unpack(tmp_path / "node")
    files = {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}
    assert files == {"tolerances.yaml", "a/checks.py", "a/kernel.cu"}
    assert search_path[0] == str(folder / "a")
    assert not any("site-packages" in entry for entry in search_path)
