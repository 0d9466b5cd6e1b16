"""Attention that scales its queries first passes, and one with a narrow accumulator does not."""

import pytest

SOURCE = """
import torch

@op(
    inputs={
        "q": Array("queries 32", ["bfloat16"]),
        "k": Array("keys 32", dtype_of="q"),
        "v": Array("keys 32", dtype_of="q"),
    },
    dims={"queries": Dim(max=3), "keys": Dim(max=2048)},
)
def attention(q, k, v):
    scores = q.astype("float32") @ k.T * 32**-0.5
    return (jax.nn.softmax(scores) @ v).astype(q.dtype)

def flash(q, k, v, accumulator=torch.float32, scale=32**-0.5):
    q, top, total, mixed = q * scale, torch.tensor(-torch.inf), 0, torch.zeros(())
    for keys, values in zip(k.split(64), v.split(64)):
        scores = q.float() @ keys.float().T
        top, before = torch.maximum(top, scores.amax(1, keepdim=True)), top
        weights, fade = (scores - top).exp(), (before - top).exp()
        total = total * fade + weights.sum(1, keepdim=True)
        mixed = (mixed * fade + weights.to(v.dtype).float() @ values.float()).to(accumulator)
    return (mixed / total).to(v.dtype)

subject = lambda name: attention.subject(framework="torch", name=name, layouts=["contiguous"])
subject("right")(flash)
subject("narrow")(lambda q, k, v: flash(q, k, v, accumulator=torch.bfloat16))
subject("wrong scale")(lambda q, k, v: flash(q, k, v, scale=1.02 * 32**-0.5))
"""


@pytest.mark.parametrize("seed", [0])
def test_attention(gate, seed):
    verdicts = {name: result.verdict for name, result in gate(SOURCE, seed=seed).items()}
    assert verdicts == {"right": "pass", "narrow": "fail", "wrong scale": "fail"}
