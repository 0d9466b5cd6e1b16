"""`oracle judge` on many answers."""

import json
import signal

import pytest

RESULTS = ".oracle/judged.jsonl"


@pytest.fixture
def lines(tmp_path):
    def read():
        texts = (tmp_path / RESULTS).read_text().splitlines()
        return [(x["answer"], x["kind"] or x["verdict"]) for x in map(json.loads, texts)]

    return read


@pytest.mark.slow
def test_each_answer_has_its_own_verdict_in_jobs(cli, problem, answer, write, lines, tmp_path):
    answers = {
        "crash": answer("import ctypes; ctypes.string_at(0)"),
        "hang": "while True: pass",
        "right": answer(),
        "<b>syntax</b>": "def f(:",
    }
    write("\n".join(json.dumps({"name": n, "code": x}) for n, x in answers.items()), "a.jsonl")
    reports = "--json", "r.json", "--html", "r.html", "--junit", "r.xml", "--markdown", "r.md"
    done = cli("judge", problem, "a.jsonl", "--jobs", 2, "--timeout", 10, *reports)
    assert done.returncode == 1, done.stderr
    kinds = dict(zip(answers, ["crash", "hang", "pass", "exception"], strict=True))
    assert sorted(lines()) == sorted(kinds.items())
    assert "1 pass, 3 fail; the failures: 1 crash, 1 hang, 1 exception" in done.stdout
    report = json.loads((tmp_path / "r.json").read_text())
    assert report["complete"] and [x["subject"] for x in report["results"]] == list(answers)
    assert "<b>syntax" not in (tmp_path / "r.html").read_text()


@pytest.mark.slow
def test_a_killed_run_resumes(cli, start, soon, problem, answer, tmp_path, lines):
    (folder := tmp_path / "answers").mkdir()
    noting = f"open({str(tmp_path / 'loads')!r}, 'a').write('a')"
    go = str(tmp_path / "go")
    waiting = f"import time\nfor _ in range(600): os.path.exists({go!r}) or time.sleep(0.1)"
    (folder / "a.py").write_text("\ufeff" + answer(top=noting), newline="\r\n")
    (folder / "b.py").write_text(answer(top=waiting))
    run = start("-m", "oracle", "judge", problem, "answers")
    soon(lambda: run.stdout.readline().startswith("PASS"))
    run.send_signal(signal.SIGKILL)
    run.wait(60)
    with (tmp_path / RESULTS).open("a") as file:
        file.write('{"version":1,"key":"3f')
    (tmp_path / "go").touch()

    done = cli("judge", problem, "answers")
    assert done.returncode == 0 and "1 result taken from" in done.stdout, done.stderr
    assert lines() == [("answers/a.py", "pass"), ("answers/b.py", "pass")]
    assert (tmp_path / "loads").read_text() == "a"

    (folder / "a.py").write_text("1 / 0")
    assert cli("judge", problem, "answers").returncode == 1
    assert lines()[2:] == [("answers/a.py", "exception")]


@pytest.mark.slow
def test_bad_input_ends_with_2_and_loses_nothing(cli, problem, write, tmp_path):
    text = json.dumps({"code": "pass"}) + "\n"
    write(text, "good.jsonl")
    write(text.replace("code", "kernel"), "bad.jsonl")
    for arguments, words in [
        ((problem, "bad.jsonl"), "bad.jsonl:1: it is not an answer"),
        ((problem, "good.jsonl", "--results", "good.jsonl"), "is not a line of results"),
        ((write("x = 1"), "good.jsonl"), "defines no Model"),
    ]:
        done = cli("judge", *arguments)
        assert done.returncode == 2 and words in done.stderr, done.stderr
    assert (tmp_path / "good.jsonl").read_text() == text
