"""Deep ops and long sums, judged from one result: right ones pass, and small faults do not."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import torch.nn.functional as F

from oracle import Mismatch, assert_matches
from oracle.report.wording import report

BF16 = torch.bfloat16


def normal(*shape, dtype=torch.float32, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed)).to(dtype)


def tells_apart(right, wrong, reference, *inputs, says=None):
    assert_matches(right, reference, *inputs)
    with pytest.raises(Mismatch, match=says):
        assert_matches(wrong, reference, *inputs)


def attention(q, k, v):
    scores = q.astype("float32") @ k.astype("float32").T / q.shape[1] ** 0.5
    weights = jax.nn.softmax(jnp.where(jnp.tri(len(q), dtype=bool), scores, -jnp.inf))
    return (weights @ v.astype("float32")).astype(q.dtype)


def flash(q, k, v, off=1.0):
    heads = (x[None, None] for x in (q, k, v))
    scale = off / q.shape[1] ** 0.5
    return F.scaled_dot_product_attention(*heads, is_causal=True, scale=scale)[0, 0]


def test_a_long_sum_may_not_lose_one_term():
    x = normal(8, 65536)
    in_turn = torch.from_numpy(np.cumsum(x.numpy(), -1)[:, -1])
    tells_apart(in_turn, x[:, 1:].sum(-1), lambda x: x.sum(-1), x)


def test_a_long_sum_may_take_its_terms_in_the_worst_order():
    x = normal(64, 16384)
    assert_matches(np.cumsum(np.sort(x.numpy()), -1)[:, -1], lambda x: x.sum(-1), x)


@pytest.mark.parametrize("dtype", [BF16, torch.float16])
def test_a_split_sums_parts_may_be_in_16_bits_but_not_a_running_sum(dtype):
    a, b = normal(32, 4096, dtype=dtype), normal(4096, 32, dtype=dtype, seed=1)
    parts = [x @ y for x, y in zip(a.float().split(64, 1), b.float().split(64), strict=True)]
    running = torch.zeros(32, 32, dtype=dtype)
    for part in parts:
        running = (running + part).to(dtype)
    split = sum(part.to(dtype).float() for part in parts).to(dtype)
    tells_apart(split, running, jnp.matmul, a, b, says="a little imprecise")


def test_a_product_of_nine_terms_may_be_split_as_cublas_splits_it():
    a, b = normal(36, 9, dtype=BF16), normal(9, 134, dtype=BF16, seed=1)
    split = ((a[:, :8] @ b[:8]).float() + a[:, 8:].float() @ b[8:].float()).to(BF16)
    tells_apart(split, (split.float() * 1.01).to(BF16), jnp.matmul, a, b)


def test_parts_may_not_be_rounded_where_the_reference_keeps_the_product_in_float32():
    a, b = normal(32, 512, dtype=BF16), normal(512, 32, dtype=BF16, seed=1)
    parts = [x @ y for x, y in zip(a.float().split(64, 1), b.float().split(64), strict=True)]

    def wide(a, b):
        return jnp.matmul(a, b, preferred_element_type="float32")

    tells_apart(sum(parts), sum(part.to(BF16).float() for part in parts), wide, a, b)


@pytest.mark.parametrize("dtype", [BF16, torch.float16, torch.float32])
def test_attention_may_not_have_its_scale_1_percent_off_in_late_rows(dtype):
    q, k, v = (normal(1024, 64, dtype=dtype, seed=seed) for seed in range(3))
    wrong = torch.cat([flash(q, k, v)[:512], flash(q, k, v, 1.01)[512:]])
    tells_apart(flash(q, k, v), wrong, attention, q, k, v)


def test_a_lost_key_is_plainly_wrong():
    q, k, v = (normal(1024, 64, dtype=BF16, seed=seed) for seed in range(3))
    lost = v.clone()
    lost[700] = 0
    tells_apart(flash(q, k, v), flash(q, k, lost), attention, q, k, v, says="plainly wrong")


def test_a_failure_names_the_region_that_is_a_little_too_large():
    x, w = normal(256, 256, dtype=BF16), normal(256, 256, dtype=BF16, seed=1) / 16
    right = ((x @ w).relu() @ w).relu() @ w
    wrong = right.float()
    wrong[128:] *= 1.01

    def layers(x, w):
        return jax.nn.relu(jax.nn.relu(x @ w) @ w) @ w

    says = r"out\[.*\] is [\d.]+% too large on the whole.*\n  a little imprecise"
    tells_apart(right, wrong.to(BF16), layers, x, w, says=says)


def test_a_token_whose_expert_is_a_near_tie_may_take_either():
    x, router = normal(2048, 64, dtype=BF16), normal(64, 8, dtype=BF16, seed=1)
    experts = normal(8, 64, 64, dtype=BF16, seed=2)

    def routed(x, router, experts):
        each = jnp.einsum("td,edh->teh", jnp.tanh(x @ experts[0] / 8), experts)
        return jnp.take_along_axis(each, (x @ router).argmax(1)[:, None, None], 1)[:, 0]

    each = torch.einsum("td,edh->teh", (x @ experts[0] / 8).tanh(), experts)
    logits, tokens = x.float() @ router.float(), torch.arange(len(x))
    fine, coarse = logits.argmax(1), logits.to(BF16).argmax(1)
    assert (fine != coarse).any()
    assert_matches(each[tokens, fine], routed, x, router, experts)
    tells_apart(each[tokens, coarse], each[tokens, logits.argmin(1)], routed, x, router, experts)


def doubling(x):
    """A map that doubles each error, so that nothing is known of its late values."""
    return jax.lax.scan(lambda y, _: (3.99 * y * (1 - y), y - 0.5), x, length=96)[1]


def test_a_tail_in_which_zeros_would_pass_is_inconclusive():
    x = np.linspace(0.1, 0.9, 8, dtype=np.float32)
    with pytest.raises(Mismatch, match=r"inconclusive: zeros would have passed for out\[\d+:96\]"):
        assert_matches(doubling(x), doubling, x)


def test_the_gate_is_inconclusive_where_every_case_is_blind_to_a_tail(gate):
    found = gate(
        """
        @op(inputs={"x": Array("n", range=(0.1, 0.9))}, dims={"n": Dim(max=4)})
        def chaos(x):
            return jax.lax.scan(lambda y, _: (3.99 * y * (1 - y), y - 0.5), x, length=96)[1]

        chaos.subject(framework="jax", name="same")(lambda x: chaos(x))
        """,
        cases=4,
    )
    assert found["same"].verdict == "inconclusive"
    assert 0 < found["same"].outputs[0].judged < 0.7


CHUNKED = """
    import torch

    @op(
        inputs={n: Array("tokens 32", ["bfloat16"]) for n in "qkv"}
        | {"g": Array("tokens", range=(-0.02, 0))},
        dims={"tokens": Dim(max=160)},
        grad=["q", "k", "v", "g"],
    )
    def decayed(q, k, v, g):
        def step(state, token):
            q, k, v, g = (x.astype("float32") for x in token)
            state = state * jnp.exp(g) + jnp.outer(k, v)
            return state, q @ state

        return jax.lax.scan(step, jnp.zeros((32, 32)), (q, k, v, g))[1].astype(v.dtype)

    def in_chunks(q, k, v, g, carry):
        half = lambda x: x.bfloat16().float()
        state, out = torch.zeros(32, 32, device=q.device), []
        for q, k, v, g in zip(*(x.float().split(32) for x in (q, k, v, g))):
            total = g.cumsum(0)[:, None]
            weights = (q @ k.T * (total - total.T).exp()).tril()
            out.append(half(q * total.exp()) @ half(state) + half(weights) @ v)
            state = carry(state * total[-1].exp() + half(k * (total[-1] - total).exp()).T @ v)
        return torch.cat(out).bfloat16()

    for name, carry in {"right": lambda s: s, "leaks": lambda s: 0.97 * s}.items():
        decayed.subject(framework="torch", name=name, layouts=["contiguous"])(
            (lambda carry: lambda q, k, v, g: in_chunks(q, k, v, g, carry))(carry)
        )
"""


def test_a_chunked_scan_passes_with_its_gradients_unless_its_state_leaks(gate, unshrunk):
    found = gate(CHUNKED)
    assert found.wrong == {"leaks": "value"}
    assert found["right"].largest == {"tokens": 160}
    out = found["right"].outputs[0]
    assert (out.name, out.judges) == ("out", ["noise"])
    assert out.judged > 0.8 and "half_matmul_operands" in out.allowances
    assert 0.2 < out.errors[0].rms_sigmas < 1 and 0.5 < out.errors[0].steps < 5
    assert "judged, by the noise model; bfloat16 within" in report(found["right"])


def test_each_report_says_how_an_output_was_judged(cli, write, tmp_path):
    path = write(
        """
        @op(inputs={"x": Array("n")})
        def grown(x):
            return jnp.exp(jnp.tanh(x))

        grown.subject(framework="numpy")(lambda x: np.exp(np.tanh(x)))
        """
    )
    done = cli("check", path, "--cases", 8, "--json", "r.json", "--html", "r.html")
    (output,) = json.loads((tmp_path / "r.json").read_text())["results"][0]["outputs"]
    (error,) = output.pop("errors")
    allowances = ["flushed_operand", "from_near_one"]
    assert output == {"name": "out", "judged": 1, "judges": ["envelope"], "allowances": allowances}
    assert 0 < error["steps"] < 4 and 0 < error["rms_sigmas"] <= error["most_sigmas"] < 1
    for text in done.stdout, (tmp_path / "r.html").read_text():
        assert f"out: 100% judged, by the envelope; float32 within {error['steps']:g} steps" in text
        assert "allowances for out: flushed_operand, from_near_one" in text


@pytest.mark.gpu
def test_cublas_passes_as_torch_sets_it(gate):
    found = gate(
        """
        @op(
            inputs={"a": Array("m k", ["bfloat16", "float16"]), "b": Array("k n", dtype_of="a")},
            dims={"m": Dim(max=134), "n": Dim(max=134), "k": Dim(max=4097)},
            grad=["a", "b"],
            examples=[{"m": 2, "k": 547, "n": 2}, {"m": 36, "k": 9, "n": 134}],
        )
        def matmul(a, b):
            return a @ b

        matmul.subject(framework="torch", name="cublas")(lambda a, b: a @ b)
        """
    )
    assert not found.wrong


def test_only_a_kernel_that_truncates_is_said_to(gate, lasting_workers):
    found = gate(
        """
        import torch

        @op(
            inputs={"a": Array("m 512", ["bfloat16"]), "b": Array("512 32", ["bfloat16"])},
            dims={"m": Dim(min=32, max=33)},
        )
        def matmul(a, b):
            return a @ b

        @matmul.subject(framework="torch", layouts=["contiguous"])
        def truncates(a, b):
            return ((a.float() @ b.float()).view(torch.int32) >> 16).short().view(torch.bfloat16)

        @matmul.subject(framework="torch", layouts=["contiguous"])
        def drifts(a, b):
            return sum(x @ y for x, y in zip(a.split(32, 1), b.split(32)))
        """,
        cases=3,
    )
    assert found["truncates"].failure.causes == ["rounds_toward_zero"]
    assert "rounds_toward_zero" not in found["drifts"].failure.causes


def test_a_huge_batch_of_sequences_too_long_to_unroll_is_judged_by_a_sample(gate):
    found = gate(
        """
        @op(
            inputs={"x": Array("batch tokens 32", ["bfloat16"])},
            dims={"batch": Dim(independent=True)},
            examples=[{"batch": 4, "tokens": 40000}],
        )
        def smoothed(x):
            def step(state, token):
                state = state / 2 + token
                return state, jnp.tanh(state) * 3 + 1

            start = jnp.zeros_like(x[:, 0], "float32")
            return jax.lax.scan(step, start, x.swapaxes(0, 1))[1].swapaxes(0, 1)

        smoothed.subject(framework="jax", name="same")(jax.jit(lambda x: smoothed(x)))
        """,
        cases=1,
        examples=True,
    )
    assert not found.wrong and found["same"].largest == {"batch": 4, "tokens": 40000}
    assert found["same"].sampled
