"""Awkward subjects, names and file systems."""

import json
import os
import resource
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from oracle import OracleError, machine
from oracle.storage import write_atomically
from oracle.worker import process

DOUBLE = """
@op(inputs={"x": Array("n")}, dims={"n": Dim(max=4)})
def double(x):
    return 2 * x

def subject(function):
    return double.subject(framework="numpy")(function)
"""
WRONG = DOUBLE + "double.subject(framework='numpy', name='wrong')(lambda x: x)"


def test_a_subject_that_floods_reads_exits_or_eats_the_memory(gate, unshrunk, monkeypatch):
    monkeypatch.setattr(machine, "memory", lambda: 2**30)
    monkeypatch.setattr(process, "MOST_LOGGED", 2**20)
    found = gate(DOUBLE + """
import os, sys, time

@subject
def floods(x):
    for _ in range(400):  # until its log has been emptied
        print("spam" * 2**15)
        time.sleep(0.005)
        if os.fstat(1).st_size < 2**17:
            return x + x
@subject
def reads(x): return x + x + len(sys.stdin.read())
@subject
def asks(x): input()
@subject
def exits(x): sys.exit(0)
@subject
def eats(x):
    hoard = [np.ones(2**24) for _ in range(8)]
    time.sleep(30)
@subject
def right(x): return x + x
""", cases=1)  # fmt: skip
    assert found.wrong == {"asks": "exception", "exits": "crash", "eats": "crash"}
    assert "most of the memory" in found["eats"].failure.message


def test_a_users_words_stay_text_in_the_terminal_and_in_its_command(write, cli, tmp_path):
    name = "[red]é $(touch sprung) '\x1b[2J\n-x"
    write(DOUBLE + f"""
double.subject(framework="numpy", name="right")(lambda x: x + x)
@double.subject(framework="numpy", name={name!r})
def raises(x): raise ValueError("\\x1b]0;title\\x07 \\udcff")
""", "mes noyaux/été.py")  # fmt: skip
    options = "--out=où ça", "--json=r.json", "--junit=r.xml", "--markdown=r.md", "--html=r.html"
    run = cli("check", "mes noyaux/été.py", "--cases=1", *options, PYTHONIOENCODING="ascii")
    assert run.returncode == 1 and "[red]" in run.stdout and "\x1b" not in run.stdout, run.stderr
    command = json.loads((tmp_path / "r.json").read_text())["results"][1]["failure"]["command"]
    again = ["bash", "-c", f"{sys.executable} -m {command}"]
    rerun = subprocess.run(again, cwd=tmp_path, capture_output=True, text=True)
    assert command.isprintable() and not (tmp_path / "sprung").exists()
    assert rerun.returncode == 1 and rerun.stdout.endswith("\n1 fail\n")


def test_a_case_is_saved_where_file_names_must_be_ascii(write, cli):
    write(WRONG + '\ndouble.subject(framework="numpy", name="été")(lambda x: x)')
    ascii_only = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    run = cli("check", "checks.py", "--cases=1", "--html=r.html", **ascii_only)
    assert run.returncode == 1 and "--case .oracle/double-t-" in run.stdout, run.stderr


def test_a_report_that_cannot_be_written_is_an_error_and_a_failure_stands_unsaved(write, cli):
    write(WRONG)
    for report, words in ("/dev/full", "make room"), ("checks.py/r.json", "another place"):
        run = cli("check", "checks.py", "--cases=1", f"--json={report}")
        assert run.returncode == 2 and run.stderr.count("\n") == 1
        assert f"cannot write {report}" in run.stderr and words in run.stderr
    run = cli("check", "checks.py", "--cases=1", "--out=checks.py/out")
    assert run.returncode == 1 and "the case is not saved" in run.stdout


def test_a_write_that_fails_half_way_leaves_the_old_file_alone(tmp_path):
    (path := tmp_path / "report.json").write_text("old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**22, limits[1]))
    try:
        with pytest.raises(OracleError, match="cannot write"):
            write_atomically(path, bytes(2**23))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_text() == "old" and os.listdir(tmp_path) == ["report.json"]  # noqa: PTH208


def test_two_runs_share_an_output_folder(write, cli, tmp_path):
    write(WRONG)
    with ThreadPoolExecutor() as pool:
        runs = list(
            pool.map(
                lambda _: cli("check", "checks.py", "--cases=1", "--json=.oracle/r.json"), "ab"
            )
        )
    assert [run.returncode for run in runs] == [1, 1]
    (result,) = json.loads((tmp_path / ".oracle/r.json").read_text())["results"]
    left = {*(tmp_path / ".oracle").iterdir()}
    assert left == {tmp_path / ".oracle/r.json", tmp_path / result["failure"]["case_file"]}
