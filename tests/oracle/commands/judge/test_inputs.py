"""Definitions with inputs that are too large to make whole, or that the reference writes to."""

import json

import pytest

import oracle

EXPERTS = """
import torch

def run(logits, x, weights):
    shares, chosen = logits.float().topk(2)
    shares, wide, out = shares.softmax(-1), weights.float(), torch.zeros_like(x)
    for expert in range(64):
        for token, rank in (chosen == expert).nonzero().tolist():
            out[token] += shares[token, rank] * (wide[expert] @ x[token])
    return out
"""
PAGES = "def run(cache, pages): return cache.float()[pages].sum(0)"
COPYING = """
import torch, triton, triton.language as tl

@triton.jit
def kernel(source, target):
    at = tl.program_id(0) * 512 + tl.arange(0, 512)
    tl.store(target + at, tl.load(source + at))

def copied(x):
    kernel[(x.numel() // 512,)](x, out := torch.empty_like(x))
    return out
"""
MIXING = """
def run(logits, x, weights):
    shares, chosen = logits.float().topk(2)
    each = weights[{chosen}].float() @ x[:, None, :, None]
    return copied((shares.softmax(-1)[..., None] * each[..., 0]).sum(1))
"""


@pytest.fixture
def judge_of(write):
    def make(reference, inputs, output, axes):
        def tensor(text):
            return {"shape": text.split()[1:], "dtype": text.split()[0]}

        definition = {
            "name": "huge",
            "axes": {name: {"value": size} for name, size in axes.items()},
            "inputs": {name: tensor(text) for name, text in inputs.items()},
            "outputs": {"out": tensor(output)},
            "reference": reference,
        }
        judge = oracle.Judge(write(json.dumps(definition), "huge.json"))

        def judged(code):
            files = [{"path": "main.py", "content": COPYING + code}]
            spec = {"entry_point": "main.py::run"}
            solution = {"name": "mine", "definition": "huge", "spec": spec, "sources": files}
            return judge(json.dumps(solution))

        return judged

    return make


@pytest.mark.slow
def test_each_expert_has_weights_of_its_own_and_no_tie_picks_one(judge_of):
    inputs = {"logits": "bfloat16 n e", "x": "float32 n h", "weights": "float16 e h h"}
    judge = judge_of(EXPERTS, inputs, "float32 n h", {"n": None, "e": 64, "h": 512})
    right = judge(MIXING.format(chosen="chosen"))
    assert right and "not checked: ties in logits" in right.report
    assert judge(MIXING.format(chosen="chosen % 32")).kind == "value"


@pytest.mark.slow
def test_a_page_past_the_limit_on_an_array_is_told_from_any_other(judge_of):
    inputs = {"cache": "float16 num_pages d", "pages": "int32 n"}
    judge = judge_of(PAGES, inputs, "float32 d", {"n": None, "num_pages": 2**18 + 1, "d": 512})
    text = "def run(cache, pages): return copied(cache[{}].float().sum(0))"
    assert judge(text.format("pages"))
    assert judge(text.format("pages % 2**17")).kind == "value"


def test_a_kernel_that_only_writes_to_an_input_is_a_kernel(judge_of):
    reference = "def run(x, state): state.copy_(x); return x + 1"
    inputs = dict.fromkeys(["x", "state"], "float32 n d")
    judge = judge_of(reference, inputs, "float32 n d", {"n": None, "d": 512})
    assert judge("def run(x, state): kernel[(len(x),)](x, state); return x + 1")
    assert judge(reference).kind == "no_kernel"


def test_an_input_that_is_written_and_returned_is_judged_in_both_places(judge_of):
    inputs = dict.fromkeys(["x", "state"], "float32 n d")
    reference = "def run(x, state): return state.copy_(x)"
    judge = judge_of(reference, inputs, "float32 n d", {"n": None, "d": 512})
    text = "def run(x, state): kernel[(len(x),)](x, state); return {}"
    assert judge(text.format("state"))
    assert judge(text.format("torch.zeros_like(x)")).kind == "value"
