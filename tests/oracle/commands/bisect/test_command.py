"""Whole bisections of real histories."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[4]
SEARCH_PATH = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
ENDS = "--good", "start", "--bad", "main"
CALLS = "def kernel(x):\n    import kernel\n    return kernel.double(x)\n"

# Of one length, so that only its time tells a cached file from the other.
RIGHT = "def double(x):\n    return x * (2 if len(x) > 2 else 2)\n"
WRONG = "def double(x):\n    return x * (3 if len(x) > 2 else 2)\n"


def test_256_commits_take_10_probes_and_leave_a_dirty_tree_alone(repo, bisect, declaration):
    repo.commit("start", {"src/fast/__init__.py": "", "src/fast/ops.py": RIGHT})
    for number in range(1, 256):
        fault = {"src/fast/ops.py": WRONG} if number == 171 else {}
        repo.commit(f"c{number}", {"notes.txt": str(number), **fault})
    repo.finish()
    repo.git("bisect", "start", "--no-checkout", "c9", "c1")
    repo.write("src/fast/ops.py", RIGHT)
    repo.write("notes.txt", "staged")
    repo.git("add", "notes.txt")
    subject = "def kernel(x):\n    return ops.double(x)\n"
    marked = declaration.replace('"numpy"', '"numpy", xfail="not yet bisected"')
    repo.write("checks.py", f"from fast import ops\n{marked}{subject}")
    before, status = repo.snapshot(), repo.git("status", "--porcelain")

    found = bisect(
        "checks.py",
        *("--good", "HEAD~255", "--bad", "HEAD"),
        cwd=repo.folder,
        PYTHONPATH=os.pathsep.join(map(str, [SEARCH_PATH, repo.folder / "src"])),
        GIT_DIR=str(repo.folder / ".git"),
        GIT_INDEX_FILE=str(repo.folder / ".git/index"),
    )
    assert found.report["version"] == 1 and found.report["first_bad"] == repo["c171"]
    assert len(found.report["probes"]) <= 10
    assert found.report["before"]["revision"] == repo["c170"]
    assert found.run.stdout.startswith("FAIL")
    for text in "x float32[3]", "\n  c171\n", "src/fast/ops.py", "outputs are outside the envelope":
        assert text in found.run.stdout
    assert {f: x for f, x in repo.snapshot().items() if ".oracle" not in f.parts} == before
    assert repo.git("status", "--porcelain") == status


def test_a_crash_on_a_merged_branch_before_a_rename(repo, bisect, declaration, case, tmp_path):
    padding = "".join(f"# {number}\n" for number in range(40))
    crashing = f"{padding}import os\n{RIGHT.replace('return', 'os.abort(); return')}"
    repo.commit("start", {"old.py": padding + RIGHT})
    repo.commit("side", {"notes.txt": "side"})
    repo.commit("crash", {"old.py": crashing})
    repo.commit("trunk", {"other.txt": "trunk"}, parents=["start"])
    repo.commit("merge", {"old.py": crashing}, parents=["trunk", "crash"])
    repo.commit("rename", {"old.py": None, "kernel.py": crashing})
    repo.finish()
    repo.write("kernel.py", "def double(x: half edited")
    (tmp_path / "checks.py").write_text(
        f"import sys\nsys.path.insert(0, {str(repo.folder)!r})\nimport kernel as k\n"
        f"{declaration}def kernel(x):\n    return k.double(x)\n"
    )
    found = bisect("checks.py", *ENDS, "--repo", repo.folder, "--case", case)
    assert (found.report["first_bad"], found.report["kind"]) == (repo["crash"], "crash")
    assert "SIGABRT" in found.report["after"]["detail"]


def test_commits_that_cannot_build_or_import_are_all_named(repo, bisect, declaration, case):
    repo.commit("start", {"kernel.in": RIGHT, "build.sh": "cp kernel.in kernel.py"})
    repo.commit("unbuildable", {"build.sh": "echo 'k.c:1: error: no\n  ^' >&2; exit 1"})
    repo.commit("builds-nothing", {"build.sh": "true"})
    repo.commit("typo", {"kernel.in": "def (", "build.sh": "cp kernel.in kernel.py"})
    repo.commit("wrong", {"kernel.in": WRONG})
    repo.finish()
    checks = repo.write("checks.py", declaration + CALLS)
    options = "--repo", repo.folder, "--case", case, "--build", "sh build.sh"
    found = bisect(checks, *ENDS, *options, status=3)
    names = "unbuildable", "builds-nothing", "typo", "wrong"
    assert found.report["first_bad"] is None
    assert found.report["candidates"] == [repo[name] for name in names]
    assert all(repo[name] in found.run.stdout for name in names)
    assert "it does not build: k.c:1: error: no" in found.run.stdout


def test_a_failed_build_is_given_as_the_reason_for_a_missing_module(repo, bisect, declaration):
    repo.commit("start", {"checks.py": f"import built\n{declaration}{CALLS}"})
    repo.commit("later")
    repo.finish()
    found = bisect("checks.py", *ENDS, "--build", "echo no make; false", cwd=repo.folder, status=2)
    assert "No module named 'built'" in found.run.stderr
    assert "it does not build: no make" in found.run.stderr


def test_an_exception_is_bisected_past_a_subject_that_cannot_import(repo, bisect, declaration):
    repo.commit("start", {"kernel.py": RIGHT})
    repo.commit("raises", {"kernel.py": "def double(x):\n    return x[len(x)]\n"})
    repo.finish()
    absent = 'def absent(x):\n    import absent\n@double.subject(framework="numpy")\n'
    repo.write("checks.py", declaration + absent + CALLS)
    report = bisect("checks.py", *ENDS, cwd=repo.folder).report
    assert (report["first_bad"], report["subject"]) == (repo["raises"], "kernel")


def test_a_fault_in_30_percent_of_calls(repo, bisect, declaration, case):
    flaky = """
        import random
        chance = random.Random(5)  # its first six calls are right
        def double(x):
            return x * (3 if chance.random() < 0.3 else 2)
    """
    repo.commit("start", {"kernel.py": RIGHT})
    repo.commit("fine")
    repo.commit("flaky", {"kernel.py": flaky})
    repo.finish()
    checks = repo.write("checks.py", declaration + CALLS)
    found = bisect(checks, *ENDS, "--repo", repo.folder, "--case", case, risk=0.2)
    assert found.report["first_bad"] == repo["flaky"] and found.report["chance"] <= 0.2
    assert "the fault is flaky" in found.run.stdout


def test_a_mending_before_a_change_of_interface(repo, bisect, declaration, case):
    repo.commit("start", {"checks.py": declaration + CALLS, "kernel.py": WRONG})
    repo.commit("mend", {"kernel.py": RIGHT})
    changed = {"checks.py": declaration + CALLS.replace("double(x)", "double(x, 2)")}
    repo.commit("later", changed | {"kernel.py": "def double(x, by):\n    return x * by\n"})
    repo.finish()
    found = bisect("checks.py", "--bad", "start", "--good", "main", "--case", case, cwd=repo.folder)
    assert (found.report["first_good"], found.report["first_bad"]) == (repo["mend"], None)
    assert found.report["after"]["own_check_file"]


def test_a_fault_that_needs_a_newer_call_is_said_to_be_latent(repo, bisect, declaration, case):
    old, new = (declaration + CALLS.replace("double(x)", f"double(x, {by})") for by in (2, 3))
    repo.commit("start", {"checks.py": old, "kernel.py": "double = lambda x, by: x * 2"})
    repo.commit("heeds", {"kernel.py": "double = lambda x, by: x * by"})
    repo.commit("calls", {"checks.py": new})
    repo.finish()
    found = bisect("checks.py", *ENDS, "--case", case, cwd=repo.folder)
    assert (found.report["first_bad"], found.report["latent"]) == (repo["heeds"], True)
    assert "passes its own check file" in found.run.stdout


def test_a_kernel_inside_its_check_file(repo, bisect, declaration, case):
    for title, text in ("start", RIGHT), ("wrong", WRONG):
        repo.commit(title, {"checks.py": declaration + text.replace("double", "kernel")})
    repo.finish()
    found = bisect("checks.py", *ENDS, "--case", case, cwd=repo.folder)
    assert found.report["first_bad"] == repo["wrong"]


def test_a_new_kernel_does_not_answer_for_a_commit_without_it(repo, bisect, declaration, case):
    checks = f"import kernel as k\n{declaration}def kernel(x):\n    return k.double(x)\n"
    repo.commit("start", {"notes.txt": ""})
    repo.commit("wrong", {"kernel.py": WRONG, "checks.py": checks})
    repo.finish()
    repo.write("kernel.py", RIGHT)
    case.with_name("report.json").write_text('{"first_bad": "of an earlier search"}')
    found = bisect("checks.py", *ENDS, "--case", case, cwd=repo.folder, status=2)
    assert found.report["first_bad"] is None
    assert "cannot be judged: it needs kernel.py, which this commit lacks" in found.run.stderr


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_leaves_nothing_behind(repo, declaration, tmp_path, ending):
    repo.commit("start", {"checks.py": declaration + CALLS})
    repo.commit("later")
    repo.finish()
    before, scratch, mark = repo.snapshot(), tmp_path / "tmp", tmp_path / "pid"
    scratch.mkdir()
    build = f"echo $$ > {mark}.new; mv {mark}.new {mark}; exec sleep 600"
    command = sys.executable, "-P", "-m", "oracle", "bisect", repo.folder / "checks.py", *ENDS
    with subprocess.Popen(
        [*command, "--repo", repo.folder, "--build", build],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": SEARCH_PATH, "TMPDIR": str(scratch)},
        preexec_fn=lambda: signal.signal(ending, signal.SIG_DFL),  # a background job ignores it
    ) as process:
        while not mark.exists() and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(ending)
    assert process.returncode == 130
    assert not list(scratch.iterdir()) and repo.snapshot() == before
    with pytest.raises(ProcessLookupError):
        os.kill(int(mark.read_text()), 0)


@pytest.mark.slow
def test_liger_mended_its_layer_norm_in_0_5_4(bisect, python, tmp_path):
    fetch = "-m", "pip", "download", "--no-deps", "--retries=0", "--dest", tmp_path / "wheels"
    if python(*fetch, "liger-kernel==0.5.0").returncode:
        pytest.skip("liger-kernel's releases cannot be fetched here")
    found = bisect(
        ROOT / "examples/liger_layer_norm.py",
        *("--package", "liger-kernel", "--bad", "0.5.0", "--good", "0.5.5"),
    )
    assert (found.report["first_good"], found.report["before"]["revision"]) == ("0.5.4", "0.5.3")
    assert "padding lanes" in found.run.stdout
