"""Faults whose explanation is known, planted in four Triton kernels."""

TEMPLATE = """
import jax, jax.numpy as jnp, torch, triton, triton.language as tl
import oracle

@triton.jit
def chop(x):
    return (x.to(tl.int32, bitcast=True) & -65536).to(tl.float32, bitcast=True)

@triton.jit
def narrow(x, dtype: tl.constexpr):
    return x.to(dtype).to(tl.float32)

X = oracle.Array("rows cols", ["float32", "bfloat16"])
DIMS = {"rows": oracle.Dim(max=64), "cols": oracle.Dim(max=4200)}
"""

ROW_KERNEL = """
@oracle.op(inputs={"x": X}, dims=DIMS)
def NAME(x):
    h = x.astype(jnp.float32)
    return (MEANING).astype(x.dtype)

@triton.jit(do_not_specialize=["cols"])
def kernel(x, y, stride, step, cols, noise, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    x, y = x + row * stride, y + row * cols
FIRST_PASS
    for start in range(0, cols, BLOCK):
        i = start + tl.arange(0, BLOCK)
        h = tl.load(x + i * step, i < cols).to(tl.float32)
        out = RESULT
        tl.store(y + i, out, i < cols)

@NAME.subject(framework="torch", name="planted")
def launch(x):
    y = torch.empty(x.shape, dtype=x.dtype, device=x.device)
    kernel[(len(x),)](x, y, *x.stride(), x.shape[1], torch.rand(()).item(), 256)
    return y
"""
SUM = """    total = tl.zeros([BLOCK], tl.float32)
    for first in range(0, cols, BLOCK):
        j = first + tl.arange(0, BLOCK)
        v = tl.load(x + j * step, j < cols, 0.0).to(tl.float32)
        total += TERM
    mean = tl.sum(total) / cols"""

MATMUL = """
@oracle.op(
    inputs={"a": oracle.Array("m k", ["float32", "bfloat16"]), "b": oracle.Array("k n", dtype_of="a")},
    dims={"m": oracle.Dim(max=300), "k": oracle.Dim(max=600), "n": oracle.Dim(max=300)},
)
def matmul(a, b):
    return jnp.matmul(a.astype(jnp.float32), b.astype(jnp.float32)).astype(a.dtype)

@triton.jit(do_not_specialize=["m", "n", "k"])
def kernel(a, b, y, stride, step, m, n, k, noise, BLOCK: tl.constexpr):
    lanes = tl.arange(0, BLOCK)
    i = tl.program_id(0).to(tl.int64) * BLOCK + lanes[:, None]
    j = tl.program_id(1) * BLOCK + lanes[None, :]
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for start in range(0, k, BLOCK):
        across, down = start + lanes[None, :], start + lanes[:, None]
        left = tl.load(a + i * stride + across * step, (i < m) & (across < k), 0.0)
        right = tl.load(b + down * n + j, (down < k) & (j < n), 0.0)
        total += tl.dot(left, right, input_precision="ieee")
    out = total
    tl.store(y + i * n + j, out, (i < m) & (j < n))

@matmul.subject(framework="torch", name="planted", layouts={"b": ["contiguous"]})
def launch(a, b):
    (m, k), n = a.shape, b.shape[1]
    y = torch.empty(m, n, dtype=a.dtype, device=a.device)
    grid = triton.cdiv(m, 32), triton.cdiv(n, 32)
    kernel[grid](a, b, y, *a.stride(), m, n, k, torch.rand(()).item(), 32)
    return y
"""


def _rows(name: str, meaning: str, term: str | None, result: str) -> str:
    first_pass = SUM.replace("TERM", term) if term else ""
    text = ROW_KERNEL.replace("FIRST_PASS", first_pass).replace("RESULT", result)
    return text.replace("NAME", name).replace("MEANING", meaning)


KERNELS = {
    "silu": _rows("silu", "h * jax.nn.sigmoid(h)", None, "h * tl.sigmoid(h)"),
    "rms": _rows(
        "rms", "h * jax.lax.rsqrt(jnp.mean(h * h, 1, keepdims=True) + 1e-5)",
        "v * v", "h * tl.rsqrt(mean + 1e-5)",
    ),
    "centre": _rows("centre", "h - h.mean(1, keepdims=True)", "v", "h - mean"),
    "matmul": MATMUL,
}  # fmt: skip

ROWS, SUMS, ALL = ("silu", "rms", "centre"), ("rms", "centre"), tuple(KERNELS)
STORED, ROW_STORE = ", out, ", "tl.store(y + i, out, i < cols)"
SIZES = {"last_tile", "some_sizes"}  # the first is a special case of the second

# (the right explanation, or None if it has none; others that are true; kernels; old text; new text)
FAULTS: list[tuple[str | None, set[str], tuple[str, ...], str, str]] = [
    ("never_written", SIZES, ROWS, ROW_STORE, "tl.store(y + i, out, (i < cols) & (i != 5))"),
    ("never_written", set(), ALL, "    return y", "    return torch.empty_like(y)"),
    ("never_written", SIZES, ROWS, "kernel[(len(x),)]", "kernel[(min(len(x), 4),)]"),
    ("last_tile", {"never_written"}, ROWS, "start in range(0, cols,", "start in range(0, cols // BLOCK * BLOCK,"),
    ("last_tile", {"never_written"}, ROWS, "start in range(0, cols,", "start in range(0, max(cols // BLOCK, 1) * BLOCK,"),
    ("last_tile", set(), ROWS, STORED, ", tl.where(start + BLOCK > cols, h + 1, out), "),
    ("last_tile", set(), ROWS, "i * step, i < cols)", "i * step, i < cols // 4 * 4)"),
    ("last_tile", {"never_written"}, ("matmul",), "triton.cdiv(n, 32)", "max(n // 32, 1)"),
    ("last_tile", {"never_written"}, ("matmul",), "triton.cdiv(m, 32)", "m // 32"),
    ("some_sizes", set(), SUMS, "j < cols, 0.0)", "j < cols, 1.0)"),
    ("some_sizes", set(), SUMS, "total += ", "total = "),
    ("some_sizes", set(), SUMS, "tl.sum(total) / cols", "tl.sum(total) / ((cols + 3) // 4 * 4)"),
    ("some_sizes", set(), SUMS, "first in range(0, cols,", "first in range(0, min(cols, 1024),"),
    ("some_sizes", set(), ("matmul",), "total += ", "total = "),
    ("some_sizes", set(), ("matmul",), "range(0, k, BLOCK)", "range(0, max(k // BLOCK, 1) * BLOCK, BLOCK)"),
    ("one_layout", set(), ROWS, "*x.stride()", "x.shape[1], 1"),
    ("one_layout", set(), ROWS, "*x.stride()", "x.stride(0), 1"),
    ("one_layout", set(), ("matmul",), "*a.stride()", "k, 1"),
    ("one_layout", set(), ("matmul",), "*a.stride()", "a.stride(0), 1"),
    ("past_2_31", set(), ALL, ".to(tl.int64)", ""),
    ("constant_factor", set(), ALL, STORED, ", out * 0.6931472, "),
    ("constant_factor", set(), ALL, STORED, ", out * 1.02, "),
    ("constant_factor", set(), ALL, STORED, ", -out, "),
    ("constant_factor", set(), ALL, STORED, ", out * (1.001 if y.dtype.element_ty == tl.float32 else 1), "),
    ("rounds_toward_zero", set(), ALL, STORED, ", out if y.dtype.element_ty == tl.float32 else chop(out), "),
    ("lower_precision", set(), ALL, STORED, ", narrow(out, tl.bfloat16), "),
    ("lower_precision", set(), ("silu",), "tl.sigmoid(h)", "narrow(tl.sigmoid(h), tl.bfloat16)"),
    ("lower_precision", set(), ("rms",), "total += v * v", "total += narrow(v * v, tl.bfloat16)"),
    ("lower_precision", set(), SUMS, "tl.sum(total) / cols", "narrow(tl.sum(total) / cols, tl.bfloat16)"),
    ("lower_precision", set(), ("matmul",), '"ieee"', '"tf32"'),
    ("lower_precision", set(), ("matmul",), "(left, right,", "(left.to(tl.bfloat16), right.to(tl.bfloat16),"),
    ("varies", set(), ALL, STORED, ", out * (1 + noise / 16), "),
    ("varies", set(), ROWS, STORED, ", out + 0 * tl.load(y - cols + i, (i < cols) & (row > 0)), "),
    ("wrote_to_input", set(), ROWS, ROW_STORE, f"{ROW_STORE}; tl.store(x + i * step, out, i < cols)"),
    ("wrote_to_input", set(), ("matmul",), "    return y", "    b += 1\n    return y"),
    (None, set(), ALL, STORED, ", out + 0.25, "),
    (None, set(), ALL, STORED, ", out * out, "),
    (None, {"some_values"}, ALL, STORED, ", tl.minimum(out, 1.5), "),
    (None, set(), ("silu",), "tl.sigmoid(h)", "tl.sigmoid(1.002 * h)"),
    (None, {"some_values"}, ("rms",), "tl.rsqrt(mean + 1e-5)", "tl.rsqrt(mean + 1e-6)"),
    (None, {"some_values"}, ("rms",), "tl.rsqrt(mean + 1e-5)", "1 / (tl.sqrt(mean) + 1e-5)"),
    (None, set(), SUMS, "tl.sum(total) / cols", "tl.sum(total) / (cols + 1)"),
]  # fmt: skip


def source(kernel: str, old: str = "", new: str = "") -> str:
    assert not old or KERNELS[kernel].count(old) == 1, (kernel, old)
    return TEMPLATE + (KERNELS[kernel].replace(old, new) if old else KERNELS[kernel])
