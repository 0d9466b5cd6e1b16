"""`oracle fuzz`, as a shell sees it."""

import json
import os
import signal
from pathlib import Path

import pytest

from oracle.storage.case_files import read_case_file

SCALE = """
import os, pathlib, time

@op(inputs={"x": Array("n")}, dims={"n": Dim(max=100)})
def double(x):
    return 2 * x

subject = double.subject(framework="numpy")
"""


def report(tmp_path):
    path = tmp_path / "r.json"
    return json.loads(path.read_text()) if path.exists() else {"results": []}


def failures(tmp_path):
    results = report(tmp_path)["results"]
    return [x for r in results for x in [r["failure"], *r["more_failures"]] if x]


def test_it_finds_what_the_gate_misses_and_the_gate_then_keeps_it(
    write, gate, cli, start, soon, tmp_path
):
    path = write(SCALE + "subject(lambda x: x * (2 + (len(x) % 32 == int('22'))))")
    assert gate(path).wrong == {}

    campaign = start("-m", "oracle", "fuzz", path, "--time=10m", "--jobs=1", "--json=r.json")
    assert campaign.stdout.readline().startswith("seed ")
    (found,) = soon(lambda: [x for x in failures(tmp_path) if x["shrink_seconds"] is not None])
    campaign.send_signal(signal.SIGINT)
    assert campaign.wait(60) == 1 and "1 distinct fault in" in campaign.stdout.read()
    assert found["dims"] == {"n": 22} and not report(tmp_path)["complete"]
    assert list(tmp_path.glob(".oracle/*.safetensors")) == [tmp_path / found["case_file"]]

    # The corpus brings it back at once, after the one small case that every job begins with.
    again = cli("fuzz", path, "--time=0.001s", "--jobs=1")
    assert again.returncode == 1 and "case 2," in again.stdout

    (tmp_path / "regressions").mkdir()
    (tmp_path / found["case_file"]).rename(tmp_path / "regressions/tail.safetensors")
    (result,) = gate(path).values()
    assert (result.verdict, result.cases) == ("fail", 1)


CTRL_C_ONCE_SHRUNK = """
from oracle.cli import app
from oracle.report.terminal import Terminal

def fault(terminal, result):
    if result.failure.shrink_seconds is not None:
        raise KeyboardInterrupt

Terminal.fault = fault
app()
"""


def test_ctrl_c_leaves_only_the_cases_that_the_report_names(write, python, tmp_path):
    write(SCALE + "subject(lambda x: x * (2 + (len(x) > 50)))")
    options = "--seed=0", "--jobs=1", "--json=r.json"
    assert python("-c", CTRL_C_ONCE_SHRUNK, "fuzz", "checks.py", *options).returncode == 1
    (found,) = failures(tmp_path)
    assert list(tmp_path.glob(".oracle/*.safetensors")) == [tmp_path / found["case_file"]]


def test_a_kill_while_it_shrinks_loses_nothing(write, gate, start, soon, tmp_path):
    write(
        SCALE
        + """
seen = set()

@subject
def wrong_then_stuck(x):
    seen.add(len(x))
    if max(seen) > 50 > len(x):
        pathlib.Path("pid").write_text(str(os.getpid()))
        time.sleep(999)
    return x * (2 + (len(x) > 50))
"""
    )
    campaign = start("-m", "oracle", "fuzz", "checks.py", "--time=10m", "--jobs=1", "--json=r.json")
    (found,) = soon(lambda: failures(tmp_path))
    worker = soon(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text())
    campaign.kill()
    soon(lambda: not Path(f"/proc/{worker}/cwd").exists())

    assert found["shrink_seconds"] is None and failures(tmp_path) == [found]
    assert read_case_file(tmp_path / found["case_file"]).header.dims == found["dims"]


@pytest.mark.slow
def test_jobs_have_seeds_of_their_own_and_a_lost_one_is_replaced(write, start, soon, tmp_path):
    write(
        SCALE
        + """
@subject
def right(x):
    job = open(f"/proc/{os.getppid()}/stat").read().split()[3]  # the parent of its template
    with open(f"{job}.job", "a") as log:
        print(len(x), file=log)
    return x + x
"""
    )

    def logs():
        sizes = {int(path.stem): path.read_text().split() for path in tmp_path.glob("*.job")}
        return {job: tuple(own[:60]) for job, own in sizes.items() if len(own) > 60}

    campaign = start("-m", "oracle", "fuzz", "checks.py", "--time=10m", "--jobs=2", "--json=r.json")
    soon(lambda: len(logs()) == 2)
    os.kill(min(logs()), signal.SIGKILL)
    soon(lambda: len(logs()) == 3)
    campaign.terminate()
    assert campaign.wait(60) == 130 and "a job died of SIGKILL" in campaign.stdout.read()
    assert len(set(logs().values())) == 3
    assert report(tmp_path)["results"][0]["verdict"] == "pass"


def test_one_kill_of_a_worker_is_no_finding_and_no_pass(write, cli, tmp_path):
    write(
        SCALE
        + f"""
@subject
def killed_once(x):
    if not (mark := pathlib.Path({str(tmp_path)!r}, "killed")).exists():
        mark.touch()
        os.kill(os.getpid(), 9)
    return x + x
"""
    )
    cli("fuzz", "checks.py", "--time=1s", "--jobs=1", "--json=r.json")
    (result,) = report(tmp_path)["results"]
    assert result["verdict"] == "inconclusive" and "SIGKILL" in result["reason"]
    assert not list(tmp_path.glob(".oracle/*.safetensors"))


def test_a_clean_campaign_ends_by_itself_and_says_what_did_not_run(write, cli, tmp_path):
    write(
        SCALE
        + """
subject(lambda x: x + x)
double.subject(framework="numpy", name="absent", requires=["no_such_module"])(lambda x: x)
double.subject(framework="numpy", name="known", xfail="it adds nothing")(lambda x: x)
"""
    )
    arguments = "--time=1s", "--jobs=1", "--seed=7", "--json=r.json", "--require=absent"
    run = cli("fuzz", "checks.py", *arguments)
    right, absent, known = report(tmp_path)["results"]
    assert run.returncode == 3 and run.stdout.startswith("seed 7, 1 job for 1s")
    assert report(tmp_path)["complete"] and (right["verdict"], right["unmet"]) == ("pass", None)
    assert absent["verdict"] == "not_run" and absent["unmet"] and known["xfail"]
    assert not (tmp_path / ".hypothesis").exists()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (SCALE.replace("2 * x", "np.sort(x)") + "subject(lambda x: x)", "cannot trace"),
        (SCALE + "subject(lambda x: x)\nif '.parallel' in sys.orig_argv[-3]: os._exit(9)", "9"),
    ],
    ids=["untraceable", "cannot start"],
)
def test_an_error_in_a_job_ends_the_campaign(write, cli, text, words):
    write("import sys" + text)
    run = cli("fuzz", "checks.py", "--time=10m", "--jobs=1")
    assert run.returncode == 2 and words in run.stderr and "Traceback" not in run.stderr
