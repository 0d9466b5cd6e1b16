"""A forked worker must be as good as a new Python."""

import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from oracle.worker.client import Worker
from oracle.worker.messages import LoadRequest, Ready

SOURCE = """
import os, pathlib

marks = vars(jax).setdefault("marks", [])
marks.append(os.environ.get("MARK"))
pathlib.Path(__file__).with_name("seen").write_text(repr((os.getppid(), os.getcwd(), marks)))
double = op(inputs={"x": Array("n")}, name="double")(lambda x: 2 * x)
double.subject(framework="numpy", name="sum")(lambda x: x + x)
"""
DRAWS = """
import torch

with pathlib.Path(__file__).with_name("drawn").open("a") as file:
    print(np.random.rand(), torch.rand((), dtype=torch.float64).item(), file=file)
"""


@pytest.fixture
def visit(write):
    """What a new worker sees: its parent, its folder, and the marks of all who loaded the file."""
    path = write(SOURCE)

    def run(**options):
        worker = Worker("numpy", None, **options)
        try:
            assert isinstance(worker.open(LoadRequest(str(path), "double", "sum")), Ready)
        finally:
            worker.stop()
        return eval(path.with_name("seen").read_text())

    return run


def test_it_remembers_nothing_and_follows_the_environment(visit, monkeypatch, tmp_path):
    first, second = visit(), visit()
    assert first == second == (first[0], str(Path.cwd()), [None]) and first[0] != os.getpid()
    monkeypatch.setenv("MARK", "new")
    monkeypatch.chdir(tmp_path)
    assert visit()[1:] == (str(tmp_path), ["new"])


def test_each_fork_has_random_numbers_of_its_own(write):
    path = write(SOURCE + DRAWS)
    for _ in range(2):
        worker = Worker("torch", None)
        assert isinstance(worker.open(LoadRequest(str(path), "double", "sum")), Ready)
        worker.stop()
    assert len(set(path.with_name("drawn").read_text().split())) == 4


def test_a_crash_in_an_import_is_shown(tmp_path):
    (tmp_path / "torch.py").write_text("import os; print('no such instruction'); os.abort()")
    problem = Worker("torch", None, search_path=[str(tmp_path), *sys.path]).open(None)
    assert (problem.kind, problem.error_type) == ("crash", "SIGABRT")
    assert "SIGABRT" in problem.message and "no such instruction" in problem.message


@pytest.mark.gpu
@pytest.mark.parametrize("framework", ["torch", "cupy"])
def test_a_second_fork_has_the_gpu_too(framework):
    pytest.importorskip(framework)
    for _ in range(2):
        worker = Worker(framework, None)
        assert worker.open(None).accelerated
        worker.stop()


def test_a_server_that_has_died_is_replaced(visit):
    with ThreadPoolExecutor(1) as pool:
        with_its_thread = pool.submit(visit).result()[0]
    os.kill(killed := visit()[0], signal.SIGKILL)
    os.waitid(os.P_PID, killed, os.WEXITED | os.WNOWAIT)
    assert len({with_its_thread, killed, visit()[0]}) == 3


def test_nothing_is_forked_once_an_import_has_opened_a_device(visit, write, monkeypatch):
    site = write("device = open('/dev/zero')", "site/sitecustomize.txt")
    site.rename(site.with_suffix(".py"))
    monkeypatch.setenv("PYTHONPATH", str(site.parent), prepend=os.pathsep)
    assert [visit()[::2], visit()[::2]] == [(os.getpid(), [None])] * 2
