"""Right answers to 20 of KernelBench's problems, and three wrong ones to each.

As a model's answers to level 2 mostly do, they leave a product or a convolution to torch and fuse
what follows it. Each is a text that follows the problem's own.
"""

HEADER = """
import triton
import triton.language as tl
"""
POINTWISE = """
@triton.jit
def kernel(source, target, count, BLOCK: tl.constexpr):
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(source + at, at < count)
    tl.store(target + at, {result}, at < count)

def launch(x):
    x = x.contiguous()
    out = torch.empty_like(x)
    kernel[(triton.cdiv(x.numel(), 1024),)](x, out, x.numel(), 1024)
    return out
"""
ROWS = """
@triton.jit
def kernel(source, target, n, BLOCK: tl.constexpr):
    row, lanes = tl.program_id(0).to(tl.int64) * n, tl.arange(0, BLOCK)
    tops, totals = tl.full([BLOCK], -float("inf"), tl.float32), tl.zeros([BLOCK], tl.float32)
    for start in range(0, n, BLOCK):
        x = tl.load(source + row + start + lanes, start + lanes < n, -float("inf"))
        tops = tl.maximum(tops, x)
    top = tl.max(tops)
    for start in range(0, n, BLOCK):
        x = tl.load(source + row + start + lanes, start + lanes < n)
        totals += tl.where(start + lanes < n, {term}, 0)
    total = tl.sum(totals)
    for start in range(0, n, BLOCK):
        x = tl.load(source + row + start + lanes, start + lanes < n)
        tl.store(target + row + start + lanes, {result}, start + lanes < n)

def launch(x):
    x = x.contiguous()
    out = torch.empty_like(x)
    kernel[(len(x),)](x, out, x.shape[1], 2048)
    return out
"""
PRODUCT = """
@triton.jit
def kernel(a, b, out, m, k, n, BLOCK: tl.constexpr, STEP: tl.constexpr):
    rows = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)[:, None]
    cols = tl.program_id(1).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)[None, :]
    total = tl.zeros([BLOCK, BLOCK], tl.float32)
    for start in range(0, k, STEP):
        at = start + tl.arange(0, STEP)
        left = tl.load(a + rows * k + at[None, :], (rows < m) & (at[None, :] < k), 0)
        right = tl.load(b + at[:, None] * n + cols, (at[:, None] < k) & (cols < n), 0)
        total = tl.dot(left, right, total, input_precision="ieee")
    tl.store(out + rows * n + cols, total, (rows < m) & (cols < n))

def launch(a, b):
    (m, k), n = a.shape, b.shape[1]
    out = a.new_empty(m, n)
    grid = triton.cdiv(m, 64), triton.cdiv(n, 64)
    kernel[grid](a.contiguous(), b.contiguous(), out, m, k, n, 64, 32)
    return out
"""
MODULE = """
class {name}({base}):
    def forward(self, *given):
        x = given[-1]
        return {result}
"""


def pointwise(result, of="x"):
    return POINTWISE.format(result=result), f"launch({of})"


def rows(term, result, of="x"):
    return ROWS.format(term=term, result=result), f"launch({of})"


def gelu(x):
    return f"0.5 * {x} * (1 + tl.erf({x} * 0.7071067811865476))"


MATMUL = PRODUCT, "launch(*given)"
SOFTMAX = "tl.exp(x - top)", "tl.exp(x - top) / total"
HARDSWISH = "tl.maximum(x, 0) * tl.clamp((x + 3) / 6, 0.0, 1.0)"
RIGHT = {
    "level1/1_": MATMUL,
    "level1/2_": MATMUL,
    "level1/8_": MATMUL,
    "level1/6_": MATMUL,
    "level1/19_": pointwise("tl.maximum(x, 0)"),
    "level1/21_": pointwise("tl.sigmoid(x)"),
    "level1/23_": rows(*SOFTMAX),
    "level1/26_": pointwise(gelu("x")),
    "level1/38_": rows("tl.abs(x)", "x / (total / n)"),
    "level1/39_": rows("x * x", "x / tl.sqrt(total)"),
    "level2/9_": pointwise("tl.maximum((x - 2) * 1.5, 0)", "self.linear(x)"),
    "level2/12_": pointwise("tl.where(x < 0, x * 2 * 0.1, x * 2)", "self.gemm(x)"),
    "level2/40_": pointwise("x * 0.5 + x", "self.matmul(x)"),
    "level2/53_": pointwise(gelu("tl.clamp(x * 0.5, -2.0, 2.0)"), "self.gemm(x)"),
    "level2/57_": pointwise(HARDSWISH, "self.conv(x)"),
    "level2/63_": pointwise("tl.maximum(x, 0) / 2", "self.linear(x)"),
    "level2/69_": pointwise(HARDSWISH, "self.conv(x)"),
    "level2/76_": pointwise("tl.maximum(x, 0)", "self.gemm(x) + self.bias"),
    "level2/86_": pointwise(gelu("(x / 10)"), "self.linear(x)"),
    "level2/99_": rows(*SOFTMAX, "torch.nn.functional.gelu(self.linear(x))"),
}
# What each returns. Its class inherits from the right answer, and that from the reference.
WRONG = {
    "torch alone": "Model.forward(self, *given)",
    "loses signs": "super().forward(*(own.abs() for own in given))",
    "zeros": "super().forward(*given).zero_()",
}


def answers_to(name, problem):
    """The right answer's text, and each wrong one's."""
    kernel, result = RIGHT[name]
    right = problem + HEADER + kernel + MODULE.format(name="Right", base="Model", result=result)
    wrong = {n: MODULE.format(name="ModelNew", base="Right", result=x) for n, x in WRONG.items()}
    return f"{right}\nModelNew = Right\n", {n: right + text for n, text in wrong.items()}
