"""The ops of `right_kernels/`, and the recurrences of `deep_kernels/`, again in torch.

With TORCH_REFERENCES=1 the benchmarks use these.
"""

import torch
import torch.nn.functional as F

EPS = 1e-5
ACTIVATIONS = {
    "relu": F.relu,
    "leaky_relu": F.leaky_relu,
    "clamp": lambda x: x.clamp(-1, 3),
    "abs": torch.abs,
    "elu": F.elu,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "softplus": F.softplus,
    "log_sigmoid": F.logsigmoid,
    "mish": F.mish,
    "hard_swish": F.hardswish,
    "sin": torch.sin,
    "atan": torch.atan,
}


def rope(x, angles):
    a, b = x.float().chunk(2, -1)
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([a * cos - b * sin, b * cos + a * sin], -1).to(x.dtype)


def pool(x, kind, stride):
    return {"max": F.max_pool2d, "mean": F.avg_pool2d}[kind](x, 3, stride, 1)


def recurrence(x, decay):
    out, state = torch.empty_like(x), 0
    for step in range(x.shape[1]):
        state = decay[:, step].float() * state + x[:, step].float()
        out[:, step] = state
    return out


def token_by_token(q, k, v, gate, beta=None):
    """Linear attention whose state decays by exp(gate). With `beta`, it is a delta rule."""
    q, k, v, out = q.float(), k.float(), v.float(), torch.empty(v.shape)
    state = q.new_zeros(len(q), *k.shape[2:], v.shape[3])
    for t in range(q.shape[1]):
        if gate is not None:
            state = state * gate[:, t].exp().reshape(*state.shape[:2], -1, 1)
        value = v[:, t]
        if beta is not None:
            value = beta[:, t, :, None].float() * (value - (k[:, t, :, :, None] * state).sum(2))
        state = state + k[:, t, :, :, None] * value[:, :, None]
        out[:, t] = torch.einsum("bhk,bhkv->bhv", q[:, t], state)
    return out


def linear_attention(q, k, v, gate, beta=None):
    return (token_by_token(q, k, v, gate, beta) / q.shape[3] ** 0.5).to(v.dtype)


def gated_delta_rule(q, k, v, gate, beta):
    q, k = (x.float() * (x.float().square().sum(-1, True) + 1e-6).rsqrt() for x in (q, k))
    return linear_attention(q, k, v, gate, beta)


def retention(q, k, v):
    gate = torch.log1p(-(2.0 ** (-5 - torch.arange(q.shape[2]))))
    return linear_attention(q, k, v, gate.expand(q.shape[:3]))


REFERENCES = {
    "softmax": lambda x: x.softmax(-1),
    "log_softmax": lambda x: x.log_softmax(-1),
    "logsumexp": lambda x: x.logsumexp(-1),
    "cross_entropy": lambda x, labels, reduction: F.cross_entropy(
        x.float(), labels, reduction=reduction
    ),
    "rms_norm": lambda x, w: F.rms_norm(x, w.shape, w, EPS),
    "layer_norm": lambda x, w, b: F.layer_norm(x, w.shape, w, b, EPS),
    "group_norm": lambda x, w, b, groups: F.group_norm(x, groups, w, b, EPS),
    "normalize": lambda x: F.normalize(x.float(), dim=-1, eps=1e-3).to(x.dtype),
    "gelu": lambda x, approximate: F.gelu(x, approximate=approximate),
    "swiglu": lambda x, up: F.silu(x) * up,
    "geglu": lambda x, up: F.gelu(x, approximate="tanh") * up,
    "activation": lambda x, kind: ACTIVATIONS[kind](x),
    "rope": rope,
    "matmul": lambda a, b: a @ b,
    "conv2d": lambda x, w, size, stride, groups: F.conv2d(x, w, None, stride, size // 2, 1, groups),
    "attention": lambda q, k, v, causal: F.scaled_dot_product_attention(q, k, v, is_causal=causal),
    "cumsum": lambda x: x.cumsum(1),
    "recurrence": recurrence,
    "embedding": lambda table, ids: F.embedding(ids, table),
    "top_k": lambda x, k: x.topk(k).values,
    "absmax": lambda x: x.abs().amax(-1),
    "pool": pool,
    "delta_rule": lambda q, k, v, beta: gated_delta_rule(q, k, v, None, beta),
    "gated_delta_rule": gated_delta_rule,
    "gated_linear_attention": lambda q, k, v, gate: linear_attention(q, k, v, gate),
    "retention": retention,
    "ssd": lambda x, b, c, dt, a: token_by_token(c, b, dt[..., None] * x, dt * a).to(x.dtype),
}
