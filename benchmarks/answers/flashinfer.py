"""Judges each FlashInfer-Bench definition's own reference as its answer, at its smallest workload.

    python -m benchmarks.answers.flashinfer flashinfer_trace [--only TEXT] [--jobs N]

A reference has no kernel, so `no_kernel` is the outcome of one whose values are all right.
"""

import re
import time
from collections import Counter
from dataclasses import replace

from oracle import OracleError
from oracle.commands.judge.problem_judge import ProblemJudge, read_problem
from oracle.commands.judge.records import Judgement, Options
from oracle.worker.answers.loading import Answer

from . import logged, options_for


def job(path):
    start = time.monotonic()
    try:
        problem = read_problem(path, None)
        problem = replace(
            problem, workloads=[x for x in problem.workloads if all(x.dims.values())][:1]
        )
        answer = Answer("own", {"main.py": problem.definition.reference.encode()}, "main.py", "run")
        own = Judgement.of(ProblemJudge(problem, Options()).result_of(answer))
        record = {"outcome": own.kind or own.verdict, "report": own.report}
    except OracleError as error:
        record = {"outcome": "error", "report": str(error)}
    return record | {"seconds": round(time.monotonic() - start)}


def main():
    options = options_for(__doc__, "flashinfer.jsonl")
    paths = sorted(options.folder.glob("definitions/*/*.json"))
    named = {path.stem: path for path in paths if re.search(options.only, path.stem)}
    records = logged(job, named, options.log, options.jobs)
    for name, record in records.items():
        if record["outcome"] != "no_kernel":
            print(f"{name}: {record['report']}\n")
    print(dict(Counter(record["outcome"] for record in records.values())))


if __name__ == "__main__":
    main()
