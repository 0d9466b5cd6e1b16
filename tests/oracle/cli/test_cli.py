"""The command line, as a shell sees it."""

import json
import os
import subprocess
import sys
import time
import tomllib
from importlib import import_module
from pathlib import Path

import pytest

CHECKS = """
@op(inputs={"x": Array("n")}, dims={"n": Dim(max=4)})
def double(x):
    return 2 * x

double.subject(framework="numpy", name="right")(lambda x: x + x)
double.subject(framework="numpy", name="[wrong]")(lambda x: x)
double.subject(framework="numpy", name="absent", requires=["no_such_module"])(lambda x: x)
"""


def test_exit_status_and_report(write, cli, tmp_path):
    write(CHECKS)
    run = cli("check", "checks.py", "--json", "report.json", "--out", "my cases")
    assert run.returncode == 1 and "FAIL double / [wrong]" in run.stdout
    report = json.loads((tmp_path / "report.json").read_text())
    right, wrong, absent = report["results"]
    assert (report["version"], report["complete"]) == (1, True)
    assert [r["verdict"] for r in (right, wrong, absent)] == ["pass", "fail", "not_run"]
    assert (wrong["failure"]["kind"], wrong["failure"]["dims"]) == ("value", {"n": 1})
    assert (tmp_path / wrong["failure"]["case_file"]).parent.name == "my cases"

    assert cli("check", ".", "--subject", "right", "--subject", "absent").returncode == 0
    assert cli("check", "checks", "--subject", "absent").returncode == 3


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["missing.py"], "no file or folder missing.py"),
        (["checks.py", "--op", "duble"], "did you mean 'double'"),
        (["checks.py", "--case", "checks.py"], "not a whole safetensors file"),
        (["checks.py", "--tolerances", "none.yaml"], "cannot read none.yaml"),
        (["broken.py"], "broken.py:4: ZeroDivisionError"),
        (["untraceable.py"], "cannot trace the reference"),
    ],
)
def test_bad_input_is_status_2_with_one_message(write, cli, arguments, words):
    write(CHECKS)
    write("1 / 0", "broken.py")
    write(CHECKS.replace("2 * x", "np.sort(x)"), "untraceable.py")
    run = cli("check", *arguments)
    assert run.returncode == 2 and words in run.stderr and "Traceback" not in run.stderr


def test_a_users_own_reference_module_is_theirs_and_project_targets_are_used(write, cli):
    write("def twice(x): return 2 * x", "src/reference.py")
    write(
        """
        import sys, reference

        @op(inputs={"x": Array("n")})
        def double(x):
            return reference.twice(x)

        @double.subject(framework="numpy")
        def mine(x):
            assert not {"oracle.suite", "optimized", "torch"} & set(sys.modules)
            return reference.twice(x)
        """,
        "src/checks.py",
    )
    write('[tool.oracle]\ntargets = ["src"]', "pyproject.toml")
    run = cli("check", "--cases", "2")
    assert run.returncode == 0 and run.stdout.startswith("[tool.oracle] targets: src")


def test_init_writes_a_check_that_passes_and_replaces_nothing(cli, tmp_path):
    assert cli("init").returncode == 0
    assert cli("check", "checks.py", "--cases=30").returncode == 0
    checks = tmp_path / "checks.py"
    checks.write_text(mine := checks.read_text().replace(" - h.amax(-1, keepdim=True)", ""))
    again = cli("init")
    assert again.returncode == 2 and "exists already" in again.stderr
    assert checks.read_text() == mine and cli("check", "checks.py").returncode == 1


def test_init_starts_from_jax_where_there_is_no_torch(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("oracle.cli.show.find_spec", lambda name: None)
    import_module("oracle.cli.show").init(tmp_path)
    assert "torch\n" not in (tmp_path / "checks.py").read_text()
    assert cli("check", "checks.py", "--cases=10").returncode == 0


def test_list_and_doctor(cli):
    listed = cli("list", "--op", "swiglu_qdq").stdout
    assert "the built-in suite" in listed and "gate: bfloat16|float16|float32[rows cols]" in listed
    assert "quantize_e4m3" not in listed
    rows = [line.split() for line in cli("doctor").stdout.splitlines()]
    assert {"torch", "jax", "numpy", "Triton"} <= {row[0] for row in rows if "yes" in row}


def test_it_says_that_a_check_file_nearby_is_no_target(write, cli):
    write(CHECKS)
    assert cli("list").stdout.startswith("the built-in suite, not checks.py")


def test_version(cli):
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]
    assert cli("--version").stdout.split() == [project["name"], project["version"]]


def test_help_loads_no_array_library(python):
    script = "import sys, oracle.cli; print({'numpy', 'jax', 'torch'} & set(sys.modules))"
    assert python("-c", script).stdout.strip() == "set()"


def test_a_hung_worker_dies_with_its_parent(write, tmp_path):
    marker = tmp_path / "pid"
    hang = f"lambda x: [open({str(marker)!r}, 'w').write(str(os.getpid())), time.sleep(99)]"
    path = write("import os, time" + CHECKS.replace("lambda x: x + x", hang))
    parent = subprocess.Popen(
        [sys.executable, "-m", "oracle", "check", path], cwd=Path(__file__).parents[3]
    )

    def soon(condition):
        deadline = time.monotonic() + 60
        while not condition() and time.monotonic() < deadline:
            time.sleep(0.1)
        return condition()

    started = soon(lambda: marker.exists() and marker.read_text())
    parent.kill()
    parent.wait()
    assert started and soon(lambda: not os.path.exists(f"/proc/{started}/cwd"))  # noqa: PTH110


def test_a_wrong_signal_is_a_failure_like_any_other(write, cli):
    write(CHECKS)
    write("version: 1\nops: {double: {rule: signal, why: chaos}}", "tolerances.yaml")
    run = cli("check", "checks.py", "--subject", "[wrong]", "--cases", "3")
    assert run.returncode == 1 and "FAIL double / [wrong]" in run.stdout, run.stderr
