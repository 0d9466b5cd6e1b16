"""Over the whole gate, near misses fail beside the right kernels that they are made from."""

import pytest

pytestmark = pytest.mark.usefixtures("lasting_workers")

SOURCE = """
import torch, torch.nn.functional as F

FLOATS = ["float32", "bfloat16", "float16"]
X, W = Array("rows cols", FLOATS), Array("cols", dtype_of="x")
SMALL = {"rows": Dim(max=65), "cols": Dim(max=4097)}

def wide(*arrays):
    return [x.astype(jnp.float32) for x in arrays]

@op(inputs={"x": X, "w": W, "eps": OneOf(1e-6, 1e-5)}, dims=SMALL, grad=["x", "w"])
def rms_norm(x, w, eps):
    h = x.astype(jnp.float32)
    h = h * jax.lax.rsqrt(jnp.mean(h * h, axis=-1, keepdims=True) + eps)
    return (h * w).astype(x.dtype)

@op(inputs={"x": X, "w": W}, dims=SMALL, grad=["x", "w"])
def layer_norm(x, w):
    h, scale = wide(x, w)
    h = h - h.mean(-1, keepdims=True)
    return (h / jnp.sqrt(jnp.mean(h * h, -1, keepdims=True) + 1e-5) * scale).astype(x.dtype)

@op(inputs={"x": Array("rows cols", FLOATS, specials=["-inf"])}, dims=SMALL, grad=["x"])
def softmax(x):
    return jax.nn.softmax(*wide(x)).astype(x.dtype)

@op(
    inputs={"a": Array("m k", FLOATS), "b": Array("k n", dtype_of="a")},
    dims={"m": Dim(max=65), "n": Dim(max=65), "k": Dim(max=4097)},
    grad=["a", "b"],
)
def matmul(a, b):
    return a @ b

RIGHT = {
    rms_norm: lambda x, w, eps: F.rms_norm(x.float(), w.shape, w.float(), eps).to(x.dtype),
    layer_norm: lambda x, w: F.layer_norm(x.float(), w.shape, w.float()).to(x.dtype),
    softmax: lambda x: torch.softmax(x, -1),
    matmul: lambda a, b: a @ b,
}
for each, right in RIGHT.items():
    each.subject(framework="torch", name="torch")(right)
    each.subject(framework="torch", name="wrong by 0.1%", dtypes=["float32"])(
        lambda *inputs, right=right: right(*inputs) * 1.001
    )

@rms_norm.subject(framework="numpy", name="numpy")
def other_order(x, w, eps):
    h = x.astype(np.float32)
    mean = np.cumsum(h * h, axis=1)[:, -1:] / np.float32(x.shape[1])
    return (h * w.astype(np.float32) / np.sqrt(mean + np.float32(eps))).astype(x.dtype)

@rms_norm.subject(framework="torch", name="wrong in bfloat16", dtypes=["bfloat16"], grad=False)
def rounds_too_early(x, w, eps):
    return x * torch.rsqrt((x * x).mean(-1, keepdim=True) + eps) * w

@layer_norm.subject(framework="torch", name="wrong variance", dtypes=["float32"], grad=False)
def one_pass(x, w):
    mean = x.mean(-1, keepdim=True)
    return (x - mean) * torch.rsqrt(((x * x).mean(-1, keepdim=True) - mean**2).clamp(0) + 1e-5) * w

@softmax.subject(framework="torch", name="base two", grad=False)
def base_two(x):
    scaled = x.float() * 1.4426950408889634
    e = torch.exp2(scaled - scaled.amax(-1, keepdim=True))
    return (e * (1 / e.sum(-1, keepdim=True))).to(x.dtype)

@softmax.subject(framework="torch", name="wrong padding", grad=False)
def tail_padded_with_zero(x):
    cols = x.shape[1]
    return torch.softmax(F.pad(x, (0, -cols % 256 * (cols > 256))), -1)[:, :cols]

@softmax.subject(framework="torch", name="wrong in a capped grid", grad=False)
def capped_grid(x):
    y = torch.softmax(x, -1).flatten()
    y[132 * 1024 :] = 0
    return y.view(x.shape)

@matmul.subject(framework="torch", name="wrong past three tiles", grad=False)
def skips_a_term(a, b):
    return a[:, :3000] @ b[:3000] + a[:, 3001:] @ b[3001:] if a.shape[1] > 3000 else a @ b
"""


@pytest.mark.parametrize(
    "op",
    [
        "layer_norm",
        "matmul",
        *(pytest.param(x, marks=pytest.mark.slow) for x in ("rms_norm", "softmax")),
    ],
)
def test_right_ones_pass_and_wrong_ones_fail(gate, lasting_workers, op):
    for name, result in gate(SOURCE, ops=[op]).items():
        wanted = "fail" if name.startswith("wrong") else "pass"
        assert result.verdict == wanted, (name, result.failure or result.reason)
        if name == "wrong variance":  # no entry should excuse an unsteady formula
            assert "tolerances.yaml" not in str(result.failure.hints)
