"""The gate in CI: reports, --require, shards, jobs, regression cases and known faults."""

import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from oracle import DeclarationError, OracleError
from oracle.declare.project import read_project
from oracle.declare.targets import find_ops, shard_of
from oracle.gate.settings import demands, unmet
from oracle.model.result import Result, exit_status
from oracle.parallel import local
from oracle.report.files import ReportFiles
from oracle.storage.case_files import read_case_file
from oracle.worker.messages import Ready

DOUBLE = """
@op(inputs={"x": Array("n")}, dims={"n": Dim(max=40)})
def double(x):
    return 2 * x

def add(name, function=lambda x: x + x, framework="numpy", **options):
    double.subject(framework=framework, name=name, **options)(function)
"""
MIXED = (
    DOUBLE
    + """
add("right")
add("wrong", lambda x: x)
add("absent", requires=["no_such_module"])
add("known", lambda x: x, xfail="it adds nothing")
"""
)


def test_jobs_give_the_same_reports_as_one_engine(write, cli, gate, tmp_path):
    alone = gate(write(MIXED), cases=3, fail_fast=False)
    reports = "--json=r.json", "--junit=r.xml", "--markdown=r.md"
    run = cli("check", "checks.py", "--cases=3", "--jobs=2", "--require=all", *reports)
    assert run.returncode == 1 and "XFAIL double / known" in run.stdout
    results = json.loads((tmp_path / "r.json").read_text())["results"]
    assert [(r["subject"], r["verdict"], r["cases"]) for r in results] == [
        (r.subject, r.verdict, r.cases) for r in alone.values()
    ]
    (suite,) = ElementTree.parse(tmp_path / "r.xml").getroot()
    assert [case[0].tag for case in suite] == ["system-out", "failure", "error", "skipped"]
    assert [suite.get(n) for n in ("tests", "failures", "errors", "skipped")] == ["4", *"111"]
    assert results[1]["failure"]["command"] in suite[1][0].text
    assert results[1]["failure"]["command"] in (tmp_path / "r.md").read_text()


def test_a_missing_gpu_does_not_turn_a_shard_green(write, cli):
    write(DOUBLE + 'add("host")\nadd("anywhere", framework="jax")')
    options = "check", "checks.py", "--cases=1", "--require=gpu"
    first, second = (cli(*options, f"--shard={i}/2", JAX_PLATFORMS="cpu") for i in (1, 2))
    assert first.returncode == 0 and "anywhere" not in first.stdout
    assert second.returncode == 3 and "--require gpu: it did not run on" in second.stdout


H100 = Ready("cuda (NVIDIA H100)", True, True, frozenset({"cuda", "gpu"}))
CPU = Ready("cpu", False, False, frozenset({"cpu"}))


@pytest.mark.parametrize(
    ("name", "framework", "short"),
    [
        ("cuda", H100, []),
        ("cuda", Ready("gpu (NVIDIA H100)", True, False, H100.kinds), []),
        ("cuda", CPU, ["kernel", "optional"]),
        ("gpu", None, ["kernel", "optional"]),
        ("all", H100, ["optional"]),
        ("double/kernel", CPU, []),
        ("some_module", H100, ["optional"]),
    ],
)
def test_what_require_asks_of_each_subject(write, name, framework, short):
    subjects = """
add("host")
add("kernel", framework="torch")
add("optional", framework="torch", requires=["some_module"])
"""
    (checks,) = find_ops([str(write(DOUBLE + subjects))]).values()
    verdicts = {"host": "pass", "kernel": "pass", "optional": "not_run"}
    results = [Result("double", subject, verdict) for subject, verdict in verdicts.items()]
    assert [r.subject for r in results if unmet(demands([name], checks), r, framework)] == short
    assert unmet(demands(["cuda"], checks[:1]), results[0], CPU)
    with pytest.raises(OracleError, match="did you mean 'cuda'"):
        demands(["cude"], checks)


def test_shards_cover_each_check_once():
    parts = [shard_of(range(7), f"{i}/3") for i in (1, 2, 3)]
    assert sorted(check for part in parts for check in part) == list(range(7))
    for text in "0/3", "4/3", "1", "1/0", "a/b":
        with pytest.raises(OracleError, match="I/N"):
            shard_of([], text)


def test_jobs_take_a_gpu_each_unless_no_subject_can_use_one(write, monkeypatch):
    monkeypatch.setattr(local, "_gpus", lambda: ["3", "5"])
    monkeypatch.setattr(local.machine, "cores", lambda: 4)
    monkeypatch.setattr(local.machine, "memory", lambda: 3 * local.JOB_BYTES)
    monkeypatch.setattr(local, "LocalJob", lambda _, own: own.get("CUDA_VISIBLE_DEVICES"))
    path = write(DOUBLE + 'add("host")\nadd("kernel", framework="torch")')
    (checks,) = find_ops([str(path)]).values()
    assert local.local_jobs(None, checks, None) == ["3", "5"]
    assert local.local_jobs(None, checks, 3) == ["3", "5", "3"]
    assert local.local_jobs(None, checks[:1], None) == [None] * 3


def test_a_known_fault_is_excused_until_it_is_mended(gate):
    found = gate(
        DOUBLE
        + """
add("known", lambda x: x * (2 + (len(x) == 33)), xfail="one size")
add("mended", xfail="it was wrong once")
add("elsewhere", xfail={"cuda": "a race"})
add("wrong here too", lambda x: x, xfail={"cuda": "a race"})
""",
        cases=1,
    )
    assert found.wrong == {"known": "value", "mended": "mended", "wrong here too": "value"}
    assert [exit_status([result]) for result in found.values()] == [0, 1, 0, 1]


@pytest.mark.parametrize("xfail", ["True", "''", "{'cude': 'why'}"])
def test_xfail_needs_a_reason(gate, xfail):
    with pytest.raises((DeclarationError, OracleError), match="xfail"):
        gate(DOUBLE + f"add('known', xfail={xfail})")


def test_a_projects_regression_cases_run_first(write, gate, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = write(
        DOUBLE + 'add("right")\nadd("wrong", lambda x: x * (2 + (len(x) == 33)))', "a/b.py"
    )
    saved = gate(path, subjects=["wrong"])["wrong"].failure.case_file
    write('[tool.oracle]\nregressions = "kept"', "pyproject.toml")
    with pytest.raises(OracleError, match="no folder kept"):
        read_project()
    (tmp_path / "kept/older").mkdir(parents=True)
    shutil.copy(saved, "kept/older/33.safetensors")

    found = gate(path, cases=2, project=read_project())
    assert (found["right"].cases, found["wrong"].cases) == (3, 1)
    assert found["wrong"].failure.command.endswith("--case kept/older/33.safetensors")
    assert (
        gate(
            path, ["double"], ["right"], files=[read_case_file(Path(saved))], project=read_project()
        )["right"].cases
        == 1
    )


def test_a_users_words_stay_text_and_an_unfinished_run_is_not_green(tmp_path):
    words = "<b>*a*|`b` [c](d) &amp; \x1b[31m\x00"
    files = ReportFiles(0, None, tmp_path / "r.xml", tmp_path / "r.md")
    files.write([Result(words, words, reason=words)], complete=False)
    spelt = words.replace("\x1b", "\\x1b").replace("\x00", "\\x00")

    case, unfinished = ElementTree.parse(files.junit).getroot()[0]
    assert case.get("name") == case[0].get("message") == spelt and unfinished[0].tag == "error"
    tokens = MarkdownIt("commonmark").enable("table").parse(files.markdown.read_text())
    cells = [token.children for token in tokens if token.type == "inline"]
    assert sum([(c.type, c.content) for c in cell] == [("text", spelt)] for cell in cells) == 3
    assert "did not finish" in files.markdown.read_text()


@pytest.mark.parametrize("command", ["check", "fuzz"])
def test_a_file_that_does_not_load_leaves_no_old_report(write, cli, command):
    write("class Skipped(BaseException): ...\nraise Skipped")
    old = write("<testsuites/>", "r.xml")
    run = cli(command, "checks.py", "--junit=r.xml")
    assert run.returncode == 2 and "cannot import" in run.stderr and "Traceback" not in run.stderr
    assert "did not finish" in old.read_text()


def test_a_folder_for_a_report_is_an_error_at_once(cli):
    run = cli("fuzz", "--time=1h", "--json=.")
    assert run.returncode == 2 and "it is a folder" in run.stderr


def test_a_closed_pipe_is_no_verdict(python):
    run = python(
        "-c",
        "import os; from oracle.report.terminal import Terminal\n"
        "read, write = os.pipe(); os.close(read); os.dup2(write, 1)\n"
        "terminal = Terminal(); terminal.say('one'); terminal.say('two')",
    )
    assert (run.returncode, run.stderr) == (0, "")


def test_a_projects_module_is_found_from_a_subfolder(write, tmp_path, monkeypatch):
    write('[tool.oracle]\ntargets = ["kernels.checks", "installed.checks"]', "pyproject.toml")
    file = write("", "kernels/checks.py")
    monkeypatch.chdir(write("", "docs/index.md").parent)
    assert read_project().targets == [str(file), "installed.checks"]
