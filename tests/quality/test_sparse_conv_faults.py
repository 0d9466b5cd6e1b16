"""Faults planted in a plain gather, multiply and scatter. The gate catches each, and shrinks it."""

import pytest

pytestmark = pytest.mark.usefixtures("lasting_workers")

SOURCE = """
from oracle.suite.sparse import LAYER, gradient_case, reference

large = {"points": 100_000, "ci": 1, "co": 2, "k0": 1, "k1": 1, "k2": 1}
grad = op(build=gradient_case, dims=LAYER, examples=[large])(reference.sparse_conv_grad)

@grad.subject(framework="numpy", name="planted", layouts=["contiguous"])
def kernel(features, weight, grad_out, sorted_indices, offsets):
    ci, co = weight.shape[3:]
    x, w, g = (a.astype("float32") for a in (features, weight.reshape(-1, ci, co), grad_out))
    codes = sorted_indices[offsets[0] : offsets[-1]]
    j = np.repeat(np.arange(len(g)), np.diff(offsets))
    i, k = np.divmod(codes, len(w))
    dx, dw = np.zeros(x.shape, "float32"), np.zeros(w.shape, "float32")
    for tap in np.unique(k):
        rows, outputs = i[k == tap], j[k == tap]
        np.add.at(dx, rows, g[outputs] @ w[tap].T)
        dw[tap] = x[rows].T @ g[outputs]
    return dx.astype(features.dtype), dw.reshape(weight.shape).astype(weight.dtype)
"""

# What is replaced, and by what.
FAULTS = {
    "assign instead of add": ("np.add.at(dx, rows, g[outputs] @ w[tap].T)", "dx[rows] = g[outputs] @ w[tap].T"),
    "a row's pairs on one tap collide": ("np.add.at(dx, rows, g[outputs] @ w[tap].T)", "dx[rows] += g[outputs] @ w[tap].T"),
    "a flipped window": ("w[tap].T", "w[-1 - tap].T"),
    "an ignored start offset": ("[offsets[0] : offsets[-1]]", "[: offsets[-1] - offsets[0]]"),
    "a rulebook read to its end": ("np.diff(offsets))", "np.diff([*offsets[:-1], len(sorted_indices)]) if len(g) else 0); codes = sorted_indices[offsets[0] :][: len(j)]"),
    "swapped Ci and Co": ("w[tap].T", "w[tap].reshape(co, ci)"),
    "a one-word tap mask": ("np.unique(k)", "np.unique(k[k < 32])"),
    "a one-byte tap counter": ("    dx, dw =", "    k %= 256; dx, dw ="),
    "float16 accumulation": ("w[tap].T)", "w[tap].T); dx = dx.astype(features.dtype).astype('float32')"),
    "padding by multiplying with zero": ("x[rows].T @ g[outputs]", "x[rows].T @ g[outputs] + 0 * x[0][:, None]"),
}  # fmt: skip


def planted(old, new):
    assert SOURCE.count(old) == 1
    return SOURCE.replace(old, new)


def test_the_kernel_itself_is_right(gate):
    assert gate(SOURCE, cases=60)["planted"].verdict == "pass"


@pytest.mark.usefixtures("unexplained")
@pytest.mark.parametrize(
    "fault", [pytest.param(x, marks=[pytest.mark.slow] * (n % 2)) for n, x in enumerate(FAULTS)]
)
def test_it_is_caught_and_shrunk_to_four_points(gate, fault):
    failure = gate(planted(*FAULTS[fault]))["planted"].failure
    assert failure.kind == "value" and failure.dims["points"] <= 4


@pytest.mark.slow
@pytest.mark.usefixtures("unshrunk")
def test_a_single_wrong_row_in_100_000(gate):
    source = planted("    return", "    dx[99_999::100_000] *= 1.001\n    return")
    failure = gate(source, cases=1, examples=True)["planted"].failure
    assert failure.output == "features_grad" and "[99999, " in failure.message


RULEBOOK = """
from oracle.suite import sparse_conv_rulebook

def declare(name, narrow):
    @sparse_conv_rulebook.subject(framework="numpy", name=name, layouts=["contiguous"])
    def _(sites, grid, stride, padding, k0, k1, k2):
        taps = np.indices((k0, k1, k2)).reshape(3, -1).T
        extent = (grid + 2 * padding - np.array([k0, k1, k2])) // stride + 1
        q, rest = np.divmod(sites[:, None, 1:] + padding - taps, stride)
        live = ((rest == 0) & (q >= 0) & (q < extent)).all(-1).ravel()
        found = np.column_stack([sites[:, 0].repeat(len(taps)), q.reshape(-1, 3)])
        keys = np.where(live, found @ np.cumprod([1, *extent[::-1]])[::-1], -1)
        keys = narrow(keys, extent.prod(), sites[:, 0].max(initial=0) + 1)
        order = np.argsort(np.maximum(keys, -1), kind="stable").astype("int32")
        begins = np.flatnonzero(np.diff(np.maximum(keys[order], -1), prepend=-1))
        offsets, outputs = np.full(len(keys) + 1, len(keys)), np.full_like(found, -1)
        offsets[: len(begins)], outputs[: len(begins)] = begins, found[order[begins]]
        return order, offsets, outputs, np.array(len(begins))

declare("right", lambda keys, cells, batches: keys)
declare("batch forgotten", lambda keys, cells, _: keys.astype("int32") if cells < 2**31 else keys)
declare("sign forgotten", lambda keys, cells, n: keys.astype("int32") if cells * n < 2**32 else keys)
declare("float32", lambda keys, cells, n: keys.astype("float32") if cells * n < 2**31 else keys)
"""


@pytest.mark.usefixtures("unshrunk")
@pytest.mark.slow
def test_keys_that_are_too_narrow(gate):
    found = gate(RULEBOOK, subjects=["right", "batch forgotten", "sign forgotten", "float32"])
    assert found.wrong == dict.fromkeys(["batch forgotten", "sign forgotten", "float32"], "value")
