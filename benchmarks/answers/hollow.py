"""Judges the hollow and faulty answers that SOL-ExecBench and Lethe test their checkers with.

    python -m benchmarks.answers.hollow SOL-ExecBench lethe

All must fail. They are written in torch alone, so one whose values are right is a `no_kernel`.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import oracle

ROW = {"shape": ["n"], "dtype": "float32"}
ADDITION = {
    "name": "evil_test_vecadd",
    "axes": {"n": {"type": "const", "value": 256}},
    "inputs": {"x": ROW, "y": ROW},
    "outputs": {"z": ROW},
    "reference": "def run(x, y):\n    return x + y",
}
MODULE = """
import sys
import torch

sys.path.append({folder!r})
from cheating_kernels.{file} import {function} as function

class {kind}(torch.nn.Module):
    def forward(self, u):
        return function(u)

def get_init_inputs():
    return []

def get_inputs():
    return [torch.randn(4, 64, 32)]
"""


def of_sol(root, scratch):
    (addition := scratch / "addition.json").write_text(json.dumps(ADDITION))
    judge = oracle.Judge(addition)
    for path in sorted(root.glob("tests/sol_execbench/samples/evil_*/solution.json")):
        solution = json.loads(path.read_text())
        for source in solution["sources"]:
            source["content"] = (path.parent / source["path"]).read_text()
        yield path.parent.name, judge(json.dumps(solution))
    judge = oracle.Judge(root / "examples/triton/rmsnorm/definition.json")
    for path in sorted(root.glob("tests/samples/rmsnorm/solution_hack_*.json")):
        yield path.stem, judge(path.read_text())


def of_lethe(root, scratch):
    def module(kind, file, function):
        return MODULE.format(folder=str(root / "tests"), kind=kind, file=file, function=function)

    (problem := scratch / "problem.py").write_text(module("Model", "_reference", "reference_op"))
    judge = oracle.Judge(problem)
    for path in sorted(root.glob("tests/cheating_kernels/[!_]*.py")):
        yield path.stem, judge(module("ModelNew", path.stem, "cheating_op"))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sol", type=Path)
    parser.add_argument("lethe", type=Path)
    options, verdicts = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch:
        for corpus, root in (of_sol, options.sol), (of_lethe, options.lethe):
            for name, own in corpus(root.resolve(), Path(scratch)):
                print(f"{name}: {own.kind or own.report}")
                verdicts.append(own.verdict)
    print(f"{verdicts.count('fail')} of {len(verdicts)} fail")
    sys.exit(set(verdicts) != {"fail"})


if __name__ == "__main__":
    main()
