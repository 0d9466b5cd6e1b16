"""A narrow accumulator fails, even where narrow operands and intermediates are allowed."""

import pytest

pytestmark = pytest.mark.usefixtures("lasting_workers")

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


@pytest.mark.slow
def test_attention(gate):
    verdicts = {name: result.verdict for name, result in gate(SOURCE).items()}
    assert verdicts == {"right": "pass", "narrow": "fail", "wrong scale": "fail"}


def test_compute_is_for_intermediates_and_accumulate_for_sums(gate, write):
    entries = "{narrow: {compute: bfloat16}, excused: {accumulate: bfloat16}}"
    write(f"version: 1\nops: {{total: {{why: a test, subjects: {entries}}}}}", "tolerances.yaml")
    results = gate("""
        @op(inputs={"x": Array("rows cols", ["bfloat16"])}, dims={"rows": Dim(max=3)})
        def total(x):
            return (x.astype("float32") ** 2).sum(1).astype(x.dtype)

        def by_tiles(x):
            sums = np.zeros(len(x), x.dtype)
            for start in range(0, x.shape[1], 64):
                tile = (x[:, start : start + 64].astype("float32") ** 2).sum(1)
                sums = (sums + tile).astype(x.dtype)
            return sums

        for name in "narrow", "excused":
            total.subject(framework="numpy", name=name, layouts=["contiguous"])(by_tiles)
    """)
    assert (results["narrow"].verdict, results["excused"].verdict) == ("fail", "pass")
