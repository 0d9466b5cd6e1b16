"""FlashInfer-Bench's samplers, whose answers are called under many seeds."""

import json

import pytest

from oracle.commands.judge.problem_judge import ProblemJudge, read_problem
from oracle.commands.judge.records import Judgement, Options
from oracle.worker.answers.loading import Answer

REFERENCE = """
import torch

def run(probs, top_k):
    least = probs.sort(descending=True).values.gather(1, top_k.long()[:, None] - 1)
    return (probs * (probs >= least)).multinomial(1)[:, 0]
"""
DEFINITION = {
    "name": "top_k",
    "op_type": "sampling",
    "axes": {"rows": {"type": "var"}, "tokens": {"type": "const", "value": 300}},
    "inputs": {
        "probs": {"shape": ["rows", "tokens"], "dtype": "float32"},
        "top_k": {"shape": ["rows"], "dtype": "int32"},
    },
    "outputs": {"samples": {"shape": ["rows"], "dtype": "int64"}},
    "reference": REFERENCE,
}


@pytest.mark.parametrize(
    ("place", "kind"),
    [
        pytest.param("[:, None] - 1", "no_kernel", marks=pytest.mark.slow),
        (".clamp(min=2)[:, None] - 2", "distribution"),
    ],
)
def test_a_sampler_that_keeps_one_token_fewer_fails(tmp_path, place, kind):
    (path := tmp_path / "top_k.json").write_text(json.dumps(DEFINITION))
    source = REFERENCE.replace("[:, None] - 1", place).encode()
    judge = ProblemJudge(read_problem(path, None), Options())
    result = judge.result_of(Answer("own", {"main.py": source}, "main.py", "run"))
    assert Judgement.of(result).kind == kind
