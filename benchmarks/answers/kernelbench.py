"""Times a further answer to 20 KernelBench problems at full size, beside KernelBench's own check.

    python -m benchmarks.answers.kernelbench KernelBench [--only TEXT] [--jobs N]

It needs a GPU. Jobs work out their bounds side by side, and whatever is timed runs alone. Triton's
cache holds each kernel by then. KernelBench's check makes one trial, which is its default.
"""

import ast
import fcntl
import math
import re
import statistics
import sys
import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib import import_module, invalidate_caches
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import torch

import oracle

from . import logged, options_for
from .triton_answers import RIGHT, WRONG, answers_to

MOST_SHARED = 2**28  # elements of a problem's inputs, past which only one at a time fits on a GPU


@contextmanager
def turn(lock, is_alone):
    with lock.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX if is_alone else fcntl.LOCK_SH)
        yield


def their_check(root):
    """KernelBench's own function, without the imports of its file, which need its model clients."""
    tree = ast.parse((root / "src/kernelbench/eval.py").read_text())
    functions = [ast.unparse(x) for x in tree.body if isinstance(x, ast.FunctionDef)]
    scope = {"torch": torch, "KernelExecResult": SimpleNamespace}
    exec("\n".join(["from __future__ import annotations", *functions]), scope)
    return scope["run_and_check_correctness"]


def imported(text, folder, name):
    Path(folder, f"{name}.py").write_text(text)  # Triton reads a kernel's source from its file
    invalidate_caches()
    return import_module(name)


def is_accepted(check, answer, get_inputs):
    def built(kind):
        torch.manual_seed(42)
        return kind(*answer.get_init_inputs())

    models, device = (built(answer.Model), built(answer.ModelNew)), torch.device("cuda")
    return check(*models, get_inputs, {}, 1, device=device).correctness


def timed(work):
    start = time.monotonic()
    return work(), round(time.monotonic() - start, 2)


def job(item):
    name, root, lock = item
    (path,) = root.glob(f"KernelBench/{name}*.py")
    (right, wrong), check = answers_to(name, path.read_text()), their_check(root)
    with TemporaryDirectory() as folder:
        sys.path.append(folder)
        texts = enumerate([right, *wrong.values()])
        answer, *others = (imported(text, folder, f"answer_{n}") for n, text in texts)
        with torch.device("meta"):
            is_huge = sum(math.prod(x.shape) for x in answer.get_inputs()) > MOST_SHARED
        with ExitStack() as turns:
            turns.enter_context(turn(lock, is_alone=False))
            judge, get_inputs = oracle.Judge(path), cache(answer.get_inputs)
            get_inputs()
            if is_huge:
                turns.enter_context(turn(lock.with_suffix(".huge"), is_alone=True))
            _, first = timed(lambda: judge(right))
            ours = {n: bool(judge(text)) for n, text in wrong.items()}
            theirs = [is_accepted(check, own, get_inputs) for own in [answer, *others]][1:]
            get_inputs.cache_clear()
            torch.cuda.empty_cache()
        with turn(lock, is_alone=True):
            own, seconds = timed(lambda: judge(f"{right}\n# a further answer"))
            accepts, their_seconds = timed(lambda: is_accepted(check, answer, answer.get_inputs))
            torch.cuda.empty_cache()
    return {
        "outcome": own.kind or own.verdict,
        "report": own.report,
        "first": first,
        "oracle": {"seconds": seconds, "right": bool(own), **ours},
        "KernelBench": {
            "seconds": their_seconds,
            "right": accepts,
            **dict(zip(wrong, theirs, strict=True)),
        },
    }


def main():
    options = options_for(__doc__, "kernelbench.jsonl")
    shared = options.folder.resolve(), options.log.with_suffix(".lock")
    items = {name: (name, *shared) for name in RIGHT if re.search(options.only, name)}
    records = logged(job, items, options.log, options.jobs)
    for name, record in records.items():
        print(name, record["report"] if record["outcome"] != "pass" else "")
        print({key: record.get(key) for key in ("first", "oracle", "KernelBench")})
    for who in "oracle", "KernelBench":
        rows = [record[who] for record in records.values() if who in record]
        accepted = Counter(kind for row in rows for kind in ("right", *WRONG) if row[kind])
        median = statistics.median(row["seconds"] for row in rows)
        print(f"{who}: {median:.1f} s at the median; of {len(rows)} it accepts {dict(accepted)}")


if __name__ == "__main__":
    main()
