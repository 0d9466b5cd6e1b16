"""Judges KernelBenchX's generated answers, beside the labels that its own harness gave them.

    python -m benchmarks.answers.kernelbenchx KernelBenchX [--only TEXT] [--jobs N]

An answer fails if it fails any of the ways in which its task's test calls it. On a GPU, a verdict
that goes against the label gets a second opinion, on the oracle's inputs and the test's own.
"""

import json
import re
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import torch

from oracle import OracleError
from oracle.commands.judge.problem_judge import ProblemJudge, read_problem
from oracle.commands.judge.records import Judgement, Options
from oracle.graph.arrays import as_tensor

from . import in_a_new_process, logged, options_for
from .kernelbenchx_tasks import reference_and_test, ways_to_call
from .second_opinion import AGREES, opinion

MOST_WAYS = 12
ORDER = "fail", "pass", "inconclusive", "not_run"  # in which a way's verdict is the answer's


def inputs_of(judge, way):
    """The test's inputs, and those of each of the oracle's cases."""
    cases = (judge.cases.case(plan, frozenset()) for plan in judge.cases.own)
    given = ({**x.scalars, **{n: as_tensor(a) for n, a in x.arrays.items()}} for x in cases)
    return way.tested + [[own[name] for name in way.names.split(", ")] for own in given]


def judged(code, label, reference, judges):
    """An answer's outcome, its report, and any second opinion."""
    found = []
    for way, problem, judge in judges:
        answer = problem.answer_in(way.answer(code).encode(), "answer")
        found.append((Judgement.of(judge.result_of(answer)), way, judge))
        if found[-1][0].verdict == "fail":
            break
    own, way, _ = min(found, key=lambda x: ORDER.index(x[0].verdict))
    second = None
    if (label, own.verdict) in (("right", "fail"), ("wrong", "pass")) and torch.cuda.is_available():
        asked = found if own else found[-1:]
        items = ((x.problem(reference), x.answer(code), inputs_of(j, x)) for _, x, j in asked)
        opinions = (in_a_new_process(opinion, item) for item in items)
        second = next((str(x) for x in opinions if x != AGREES), AGREES)
    return own.kind or own.verdict, f"{way.call}\n{own.report}", second


def job(item):
    """Judge all the answers to one task."""
    root, name, answers = item
    try:
        reference, test, function = reference_and_test(root, name, answers[-1][0])
        ways = ways_to_call(root, reference, test, function)[:MOST_WAYS]
    except Exception as error:
        return {"report": f"it has no reference, or its test cannot run: {error!r}"}
    judges, errors = [], []
    with tempfile.TemporaryDirectory() as folder:
        for way in ways:
            (path := Path(folder, f"{name}.py")).write_text(way.problem(reference))
            try:
                problem = read_problem(path, None)
                judges.append((way, problem, ProblemJudge(problem, Options())))
            except OracleError as error:
                errors.append(str(error))
    if not judges:
        return {"report": next(iter(errors), "its test makes no call")}
    return {"answers": [judged(*own, reference, judges) for own in answers], "errors": errors}


def labelled_answers(root):
    """By task, each answer's code and its label."""
    answers = defaultdict(dict)
    for line in (root / "data/kbx_corpus/all_records.jsonl").read_text().splitlines():
        record = json.loads(line)
        for side in "before", "after":
            ran = record[side]
            label = "right" if ran["exe_ok"] else "wrong" if ran["call_ok"] else "does not run"
            answers[Path(record["task_id"]).stem][record[f"{side}_code"]] = label
    return {task: list(own.items()) for task, own in answers.items()}


def main():
    options = options_for(__doc__, "kernelbenchx.jsonl")
    root, counts = options.folder.resolve(), defaultdict(Counter)
    tasks = labelled_answers(root).items()
    items = {name: (root, name, own) for name, own in tasks if re.search(options.only, name)}
    for name, record in logged(job, items, options.log, options.jobs).items():
        labels = [label for _, label in items[name][2]]
        rows = record.get("answers") or [("not judged", record["report"], None)] * len(labels)
        for label, (outcome, report, second) in zip(labels, rows, strict=True):
            counts[label][outcome] += 1
            if (label == "right") != (outcome == "pass") or outcome == "not judged":
                print(f"{name}, labelled {label}: {report}\nsecond opinion: {second}\n")
    for label, own in counts.items():
        print(f"{label}: {dict(own.most_common())}")


if __name__ == "__main__":
    main()
