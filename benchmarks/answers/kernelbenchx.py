"""Judges KernelBenchX's generated answers, beside the labels that its own harness gave them.

    python -m benchmarks.answers.kernelbenchx KernelBenchX [--only TEXT] [--jobs N]

A task is a function and a test. Each distinct call that the test makes becomes a problem in
KernelBench's format, and an answer fails if it fails any of them.
"""

import ast
import json
import re
import sys
import tempfile
from collections import Counter, defaultdict
from contextlib import nullcontext
from pathlib import Path

import torch
from torch.utils._pytree import tree_flatten, tree_unflatten

import oracle
from oracle.emulators.cuda import simulated_cuda

from . import logged, options_for

MOST_CALLS = 12
TEST = re.compile(r"^#{20,}", re.MULTILINE)  # the line above a file's test
MODULE = """

class {kind}(__import__("torch").nn.Module):
    def forward(self, {names}):
        import torch
        from math import inf
        from torch import device
        return {call}
"""
INPUTS = """
import torch

def get_init_inputs():
    return []

def get_inputs():
    return [{}]
"""


class Source(str):
    __repr__ = str.__str__


def calls_in(task, root):
    """A task's reference, its name, and the arguments of each call that its test makes."""
    reference, test = TEST.split(task.read_text(), 1)
    scope, calls = {"__name__": "task", "__file__": str(task)}, []
    sys.path.append(str(root / "utils"))
    with nullcontext() if torch.cuda.is_available() else simulated_cuda():
        exec(reference, scope)
        defined = [x.name for x in ast.parse(reference).body if isinstance(x, ast.FunctionDef)]
        name = task.stem if task.stem in defined else defined[-1]
        function = scope[name]

        def recording(*args, **kwargs):
            result = function(*args, **kwargs)
            calls.append((args, kwargs))
            return result

        exec(test, scope | {name: recording})
    return reference, name, calls


def as_source(name, args, kwargs):
    """The parameters of a `forward`, its call of the function, and what `get_inputs` returns."""
    leaves, tree = tree_flatten((args, kwargs))
    drawn = {}
    for place, x in enumerate(leaves):
        if isinstance(x, torch.Tensor | float):
            leaves[place] = Source(f"x{len(drawn)}")
            if isinstance(x, float):
                drawn[leaves[place]] = f"float('{x}')"
            elif x.is_floating_point():
                draw = "rand" if (x > 0).all() else "randn"
                drawn[leaves[place]] = f"torch.{draw}({tuple(x.shape)}).to({x.dtype})"
            else:
                drawn[leaves[place]] = f"torch.tensor({x.tolist()}, dtype={x.dtype})"
    args, kwargs = tree_unflatten(leaves, tree)
    return ", ".join(drawn), f"{name}(*{args!r}, **{kwargs!r})", ", ".join(drawn.values())


def job(item):
    """Judge all the answers to one task. Return each one's worst outcome."""
    task, root, answers = item
    try:
        reference, name, calls = calls_in(task, root)
    except Exception as error:
        return {"outcome": "error", "report": f"its test cannot run: {error!r}"}
    largest = {}  # for each way to call it
    for names, call, inputs in (as_source(name, *own) for own in calls):
        size = sum(map(int, re.findall(r"\d+", inputs)))
        key = call, re.sub(r"\d+(?=[,)\]])", "", inputs)[:200]
        largest[key] = max(largest.get(key, (0,)), (size, names, call, inputs))
    found, errors = defaultdict(list), []
    with tempfile.TemporaryDirectory() as folder:
        for _, names, call, inputs in sorted(largest.values(), reverse=True)[:MOST_CALLS]:
            model, answer = (
                MODULE.format(kind=x, names=names, call=call) for x in ("Model", "ModelNew")
            )
            (path := Path(folder, task.name)).write_text(reference + model + INPUTS.format(inputs))
            try:
                judge = oracle.Judge(path)
            except oracle.OracleError as error:
                errors.append(str(error))
                continue
            for index, (code, _) in enumerate(answers):
                if all(own.verdict != "fail" for own, _ in found[index]):
                    found[index].append((judge(TEST.split(code)[0] + answer), call))
    if not found:
        return {"outcome": "error", "report": next(iter(errors), "its test makes no call")}
    order = ["fail", "pass", "inconclusive", "not_run"]
    worst = (min(own, key=lambda x: order.index(x[0].verdict)) for own in found.values())
    rows = [(x.kind or x.verdict, f"{call}\n{x.report}") for x, call in worst]
    return {"outcome": "judged", "answers": rows}


def labelled_answers(root):
    """By task, each answer's code and its label."""
    answers = defaultdict(dict)
    for line in (root / "data/kbx_corpus/all_records.jsonl").read_text().splitlines():
        record = json.loads(line)
        for side in "before", "after":
            ran = record[side]
            label = "right" if ran["exe_ok"] else "wrong" if ran["call_ok"] else "does not run"
            answers[record["task_id"]][record[f"{side}_code"]] = label
    return {task: list(own.items()) for task, own in answers.items()}


def main():
    options = options_for(__doc__, "kernelbenchx.jsonl")
    root, items = options.folder.resolve(), {}
    tasks = {path.name: path for path in root.glob("data/kernelbenchx/*/*.py")}
    counts = defaultdict(Counter)
    for name, answers in labelled_answers(root).items():
        if re.search(options.only, name) and Path(name).name in tasks:
            items[name] = tasks[Path(name).name], root, answers
        elif re.search(options.only, name):
            for _, label in answers:
                counts[label]["its task is missing"] += 1
    for name, record in logged(job, items, options.log, options.jobs).items():
        labels = [label for _, label in items[name][2]]
        rows = record.get("answers") or [("not judged", record["report"])] * len(labels)
        for label, (outcome, report) in zip(labels, rows, strict=True):
            counts[label][outcome] += 1
            if (label == "right") != (outcome == "pass") or outcome == "not judged":
                print(f"{name}, labelled {label}: {report}\n")
    for label, own in counts.items():
        print(f"{label}: {dict(own.most_common())}")


if __name__ == "__main__":
    main()
