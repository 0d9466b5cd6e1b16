"""Top-k and top-p samplers. The kernels invert a running sum, where the references race."""

import jax
import jax.numpy as jnp
import numpy as np
import torch

import oracle
from oracle import Array, Dim, OneOf

DIMS = {"rows": Dim(max=64), "vocab": Dim(max=2048)}
LOGITS = Array("rows vocab", ["float32", "bfloat16"], range=(-30, 30), specials=[])
SEED = Array("", ["int32"], range=(0, 2**30))


def sample(logits, seed, kept, ties_last=False, temperature=1.0, shares_a_draw=False):
    """`kept` says how many of a row's sorted probabilities stay."""
    uniform, tokens = np.random.default_rng(int(seed)).random(len(logits)), []
    for row, own in zip(logits.astype(float), uniform, strict=True):
        index = np.arange(len(row))
        order = np.lexsort([-index if ties_last else index, -row])
        chances = np.exp(row[order] - row.max())
        chances = chances[: max(kept(chances / chances.sum()), 1)] ** (1 / temperature)
        ends = np.cumsum(chances)
        tokens.append(
            order[np.searchsorted(ends, ends[-1] * (uniform[0] if shares_a_draw else own))]
        )
    return np.array(tokens, np.int32)


@oracle.op(inputs={"logits": LOGITS, "p": OneOf(0.8), "seed": SEED}, dims=DIMS)
def top_p(logits, p, seed):
    chances, order = logits.float().softmax(-1).sort(-1, descending=True)
    chances[chances.cumsum(-1) - chances > p] = 0
    return order.gather(-1, torch.multinomial(chances, 1))[:, 0].int()


@oracle.op(inputs={"logits": LOGITS, "p": OneOf(0.8), "seed": SEED}, dims=DIMS)
def top_p_as_a_mask(logits, p, seed):
    ranked, order = logits.float().sort(-1)
    ranked.masked_fill_(ranked.softmax(-1).cumsum(-1) <= 1 - p, -torch.inf)
    chances = torch.empty_like(ranked).scatter_(-1, order, ranked).softmax(-1)
    return chances.div_(torch.empty_like(chances).exponential_()).argmax(-1).int()


def add_top_p(op, name, more=0, **options):
    op.subject(framework="numpy", name=name)(
        lambda logits, p, seed: sample(
            logits, seed, lambda x: (np.cumsum(x) <= p).sum() + 1 + more, **options
        )
    )


add_top_p(top_p, "right_top_p")
add_top_p(top_p, "right_other_ties", ties_last=True)
add_top_p(top_p, "wrong_one_token_more", more=1)
add_top_p(top_p, "wrong_one_token_fewer", more=-1)
add_top_p(top_p, "wrong_one_draw_for_all_rows", shares_a_draw=True)
add_top_p(top_p, "wrong_temperature", temperature=1.25)
add_top_p(top_p_as_a_mask, "right_against_a_mask")
add_top_p(top_p_as_a_mask, "wrong_more_than_a_mask", more=1)
add_top_p(top_p_as_a_mask, "wrong_fewer_than_a_mask", more=-1)

TOP_K = {
    "inputs": {"logits": LOGITS, "k": OneOf(4), "seed": SEED},
    "dims": DIMS,
    "where": lambda vocab, k: k <= vocab,
}


@oracle.op(**TOP_K)
def top_k(logits, k, seed):
    values, tokens = jax.lax.top_k(logits.astype(jnp.float32), k)
    picked = jax.random.categorical(jax.random.key(seed), values)
    return jnp.take_along_axis(tokens, picked[:, None], -1)[:, 0]


@oracle.op(**TOP_K)
def top_k_by_threshold(logits, k, seed):
    logits = logits.astype(jnp.float32) / 3 * 3  # rounded, as a temperature leaves them
    least = jax.lax.top_k(logits, k)[0][:, -1:]
    return jax.random.categorical(jax.random.key(seed), jnp.where(logits < least, -jnp.inf, logits))


@oracle.op(**TOP_K)
def top_k_row_by_row(logits, k, seed):
    out = torch.empty(len(logits), dtype=torch.int32)
    for index, row in enumerate(logits.float().softmax(-1)):
        kept, filtered = row.argsort(descending=True)[:k], torch.zeros_like(row)
        filtered[kept] = row[kept]
        out[index] = torch.multinomial(filtered / filtered.sum(), 1).squeeze(0)
    return out


def add_top_k(op, name, more=0, **options):
    op.subject(framework="numpy", name=name)(
        lambda logits, k, seed: sample(logits, seed, lambda _: k + more, **options)
    )


for op in top_k, top_k_by_threshold, top_k_row_by_row:
    add_top_k(op, f"right_{op.name}", ties_last=True)
    add_top_k(op, f"wrong_{op.name}_more", more=1)
    add_top_k(op, f"wrong_{op.name}_fewer", more=-1)


@oracle.op(inputs={"logits": LOGITS, "is_greedy": Array("rows", ["bool"]), "seed": SEED}, dims=DIMS)
def some_greedy(logits, is_greedy, seed):
    sampled = torch.distributions.Categorical(logits=logits.float()).sample()
    return torch.where(is_greedy, logits.argmax(-1), sampled).int()


@some_greedy.subject(framework="numpy")
def right_some_greedy(logits, is_greedy, seed):
    return np.where(is_greedy, sample(logits, seed, lambda _: 1), sample(logits, seed, len))


@some_greedy.subject(framework="numpy")
def wrong_never_greedy(logits, is_greedy, seed):
    return sample(logits, seed, len)


BOTH = TOP_K | {"inputs": TOP_K["inputs"] | {"p": OneOf(0.8)}}


@oracle.op(**BOTH)
def top_k_then_top_p(logits, k, p, seed):
    ranked, order = (logits.float() / 3 * 3).sort(-1, descending=True)
    chances = ranked.masked_fill(ranked < ranked[:, k - 1 : k], -torch.inf).softmax(-1)
    chances[chances.cumsum(-1) - chances > p] = 0
    return order.gather(-1, torch.multinomial(chances, 1))[:, 0].int()


@oracle.op(**BOTH)
def slice_then_top_p(logits, k, p, seed):
    values, tokens = logits.float().topk(k)
    chances = values.softmax(-1)
    chances[chances.cumsum(-1) - chances > p] = 0
    return tokens.gather(-1, torch.multinomial(chances, 1))[:, 0].int()


@oracle.op(**BOTH | {"dims": DIMS | {"rows": Dim(max=4)}})
def both_row_by_row(logits, k, p, seed):
    out = torch.empty(len(logits), dtype=torch.int32)
    for index, row in enumerate(logits.float().softmax(-1)):
        kept, first = row.argsort(descending=True)[:k], torch.zeros_like(row)
        first[kept] = row[kept]
        chances, order = (first / first.sum()).sort(descending=True)
        kept, second = order[chances.cumsum(0) - chances <= p], torch.zeros_like(row)
        second[kept] = first[kept]
        out[index] = torch.multinomial(second / second.sum(), 1).squeeze(0)
    return out


def add_both(op, name, how_many):
    @op.subject(framework="numpy", name=name)
    def kernel(logits, k, p, seed):
        def kept(chances):
            ends = np.cumsum(chances[: how_many(chances, k)])
            return (ends <= p * ends[-1]).sum() + 1

        return sample(logits, seed, kept)


for op in top_k_then_top_p, slice_then_top_p, both_row_by_row:
    add_both(op, f"right_{op.name}", lambda chances, k: k)
    add_both(op, f"right_{op.name}_all_ties", lambda chances, k: (chances >= chances[k - 1]).sum())
    add_both(op, f"wrong_{op.name}_of_all", lambda chances, k: len(chances))
    add_both(op, f"wrong_{op.name}_one_more", lambda chances, k: k + 1)


@oracle.op(**TOP_K)
def top_k_by_choice(logits, k, seed):
    def one(key, row):
        values, tokens = jax.lax.top_k(row.astype(jnp.float32), k)
        return tokens[jax.random.choice(key, k, p=jax.nn.softmax(values))]

    return jax.vmap(one)(jax.random.split(jax.random.key(seed), len(logits)), logits)


@oracle.op(**TOP_K)
def top_k_by_running_sum(logits, k, seed):
    logits = logits.float()
    chances = logits.masked_fill(logits < logits.topk(k).values[:, -1:], -torch.inf).softmax(-1)
    tokens = (chances.cumsum(-1) < torch.rand(len(logits), 1)).sum(-1)
    return tokens.clamp(max=logits.shape[1] - 1).int()


for op in top_k_by_choice, top_k_by_running_sum:
    add_top_k(op, f"right_{op.name}", ties_last=True)
    add_top_k(op, f"wrong_{op.name}_more", more=1)
    add_top_k(op, f"wrong_{op.name}_fewer", more=-1)
