"""Masks from a top-k or a top-p: tied tokens may fall either way, and no others."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from oracle import Mismatch, assert_matches

torch = pytest.importorskip("torch")

K, P = 4, 0.7
X = (np.random.default_rng(0).integers(-6, 6, size=(12, 24)) / 2).astype(np.float32)
ROWS = np.arange(len(X))[:, None]


def softmax(x):
    weights = np.exp(x - x.max(1, keepdims=True).astype(float))
    return weights / weights.sum(1, keepdims=True)


def kept_by(kind, fault):
    """A kernel's mask. Of tied tokens it takes the last, where the references take the first."""
    order = np.lexsort([np.broadcast_to(-np.arange(X.shape[1]), X.shape), -X])
    ranked, ranks = X[ROWS, order], np.argsort(order)

    def with_ties(count):
        return (ranked >= ranked[ROWS, count - 1]).sum(1, keepdims=True)

    count = np.full((len(X), 1), K if "k" in kind else X.shape[1])
    if "p" in kind:
        count = with_ties(count) if fault == "all ties" else count
        chances = softmax(np.where(np.arange(X.shape[1]) < count, ranked, -np.inf))
        count = (chances.cumsum(1) <= P).sum(1, keepdims=True) + 1
    if fault == "another":
        return (ranks < count - 1) | (ranks == with_ties(count))
    counts = {"all ties": with_ties(count), "one more": with_ties(count) + 1, "fewer": count - 1}
    return ranks < counts.get(fault, count)


FORMS = {
    "bool": lambda kept: kept,
    "logits": lambda kept: np.where(kept, X, -np.inf),
    "chances": lambda kept: softmax(np.where(kept, X, -np.inf)).astype(np.float32),
}


def scattered(x):
    return torch.zeros_like(x, dtype=torch.bool).scatter(1, x.topk(K).indices, True)


def scattered_values(x):
    values, tokens = x.topk(K)
    return torch.full_like(x, -torch.inf).scatter(1, tokens, values)


def router(x):
    values, tokens = x.topk(K)
    return torch.zeros_like(x).scatter(1, tokens, values.softmax(1))


def threshold(x):
    return x.masked_fill(x < x.topk(K).values[:, -1:], -torch.inf)


def rounded_threshold(x):
    chances = x.softmax(1)
    chances = chances * (chances >= chances.sort(descending=True).values[:, K - 1 : K])
    return chances / chances.sum(1, keepdim=True)


def row_by_row(x):
    out = torch.zeros_like(x)
    for index, row in enumerate(x.softmax(1)):
        tokens, filtered = row.argsort(descending=True)[:K], torch.zeros_like(row)
        filtered[tokens] = row[tokens]
        out[index] = filtered / filtered.sum()
    return out


def along_columns(x):
    return torch.zeros_like(x.T).scatter(0, x.T.topk(K, 0).indices, 1.0).T.bool()


def nucleus(x):
    ranked, order = x.sort()
    dropped = ranked.softmax(1).cumsum(1) <= 1 - P
    return x.masked_fill(dropped.scatter(1, order, dropped), -torch.inf)


def nucleus_gathered(x):
    chances, order = x.softmax(1).sort(descending=True, stable=True)
    chances = chances * (chances.cumsum(1) - chances <= P)
    return (chances / chances.sum(1, keepdim=True)).gather(1, order.argsort(1))


def both_in_one_sort(x):
    ranked, order = x.sort()
    ranked = ranked.masked_fill(ranked < ranked[:, -K, None], -torch.inf)
    ranked = ranked.masked_fill(ranked.softmax(1).cumsum(1) <= 1 - P, -torch.inf)
    return torch.empty_like(x).scatter(1, order, ranked)


def both_on_a_slice(x):
    values, tokens = x.topk(K)
    chances = values.softmax(1)
    return torch.zeros_like(x).bool().scatter(1, tokens, chances.cumsum(1) - chances <= P)


def jax_scattered(x):
    return jnp.zeros(x.shape, bool).at[ROWS, jax.lax.top_k(x, K)[1]].set(True)


def jax_one_hot(x):
    return jax.nn.one_hot(jax.lax.top_k(x, K)[1], x.shape[1]).sum(1) > 0


def jax_threshold(x):
    return jax.nn.softmax(jnp.where(x >= jnp.sort(x)[:, -K, None], x, -jnp.inf))


def jax_ranks(x):
    return jnp.argsort(jnp.argsort(-x)) < K


def jax_nucleus(x):
    order = jnp.argsort(x, descending=True)
    chances = jax.nn.softmax(jnp.take_along_axis(x, order, 1))
    kept = jnp.take_along_axis(chances.cumsum(1) - chances <= P, jnp.argsort(order), 1)
    return jnp.where(kept, x, -jnp.inf)


def jax_nucleus_threshold(x):
    ranked = -jnp.sort(-x)
    last = (jax.nn.softmax(ranked).cumsum(1) <= P).sum(1, keepdims=True)
    return x >= jnp.take_along_axis(ranked, last, 1)


REFERENCES = [
    (scattered, "k", "bool"),
    (scattered_values, "k", "logits"),
    (router, "k", "chances"),
    (threshold, "k", "logits"),
    (rounded_threshold, "k", "chances"),
    (row_by_row, "k", "chances"),
    (along_columns, "k", "bool"),
    (nucleus, "p", "logits"),
    (nucleus_gathered, "p", "chances"),
    (lambda x: nucleus(threshold(x)), "kp", "logits"),
    (lambda x: nucleus(scattered_values(x)).softmax(1), "kp", "chances"),
    (both_in_one_sort, "kp", "logits"),
    (both_on_a_slice, "kp", "bool"),
    (jax_scattered, "k", "bool"),
    (jax_one_hot, "k", "bool"),
    (jax_threshold, "k", "chances"),
    (jax_ranks, "k", "bool"),
    (jax_nucleus, "p", "logits"),
    (jax_nucleus_threshold, "p", "bool"),
]


def passes(got, reference):
    try:
        assert_matches(got, reference, X if "jax" in reference.__name__ else torch.tensor(X))
    except Mismatch:
        return False
    return True


@pytest.mark.parametrize(("reference", "kind", "form"), REFERENCES)
def test_only_tied_tokens_may_fall_either_way(reference, kind, form):
    faults = "other ties", "all ties", "one more", "fewer", "another"
    passed = [x for x in faults if passes(FORMS[form](kept_by(kind, x)), reference)]
    assert passed == ["other ties", "all ties"]


@pytest.mark.parametrize("reference", [router, rounded_threshold, jax_threshold])
def test_all_that_are_kept_count_in_the_sum(reference):
    exactly_k = FORMS["chances"](kept_by("k", "other ties"))
    least = np.min(exactly_k, 1, initial=1, where=exactly_k > 0, keepdims=True)
    assert not passes(np.maximum(exactly_k, least * kept_by("k", "all ties")), reference)


def test_an_order_that_is_returned_stays_the_reference_s():
    def jax_with_order(x):
        return jax_ranks(x), jnp.argsort(-x)

    def jax_all_ranks(x):
        return jnp.argsort(jnp.argsort(-x))

    order = np.argsort(-X, kind="stable").astype(np.int32)
    assert passes((np.argsort(order) < K, order), jax_with_order)
    assert not passes((kept_by("k", "other ties"), order), jax_with_order)
    other = np.lexsort([np.broadcast_to(-np.arange(X.shape[1]), X.shape), -X])
    assert not passes(np.argsort(other).astype(np.int32), jax_all_ranks)


@pytest.mark.parametrize("fault", ["other ties", "all ties", "one more"])
def test_the_noise_model_follows_the_ties_after_a_product(fault):
    def gated(x):
        scores = (x.bfloat16() @ torch.eye(x.shape[1], dtype=torch.bfloat16)).float().exp()
        return scores * torch.zeros_like(scores).scatter(1, scores.topk(K).indices, 1.0)

    assert passes(np.exp(X) * kept_by("k", fault), gated) == (fault != "one more")


@pytest.mark.parametrize("fault", [None, "other ties", "all ties", "one more", "another"])
def test_a_factor_of_zero_leaves_it_open_whether_a_token_is_kept(fault):
    factors = np.float32(np.arange(X.size).reshape(X.shape) % 3)

    def jax_weighed(x):
        return jax_scattered(x) * factors

    kept = kept_by("k", fault) if fault else np.asarray(jax_scattered(X))
    assert passes(kept * factors, jax_weighed) == (fault in (None, "other ties", "all ties"))


def test_a_mask_that_no_output_shows_alone_is_not_held_to_a_guess():
    def jax_two(x):
        order = jnp.argsort(jnp.argsort(-x))
        return 1.0 * (order < 1) + (order < K)

    assert passes(np.asarray(jax_two(X)), jax_two)
