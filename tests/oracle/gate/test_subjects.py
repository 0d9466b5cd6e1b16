"""What a subject may declare: scratch, a backward kernel, params, and claims."""

from pathlib import Path

import pytest

import oracle
from oracle import Array, DeclarationError
from oracle.storage.case_files import read_case_file

pytestmark = pytest.mark.usefixtures("lasting_workers")

SCALE = """
SMALL = {"rows": Dim(max=4), "cols": Dim(max=4)}

@op(inputs={"x": Array("rows cols"), "w": Array("rows cols")}, dims=SMALL, grad=["x", "w"])
def scale(x, w):
    return x * w

def numpy(**options):
    return scale.subject(framework="numpy", **options)
"""
DOUBLE = """
@op(inputs={"x": Array("n")}, dims={"n": Dim(max=70)})
def double(x):
    return 2 * x
"""


def test_backward_kernels_and_scratch(gate):
    found = gate(SCALE + """
from numpy.lib.stride_tricks import as_strided

def product(x, w): return x * w
def with_backward(name, backward, **options):
    numpy(name=name, backward=backward, **options)(product)

with_backward("in_order", lambda g, x, w: (g * w, g * x))
with_backward("by_name", lambda x, w, grad_out: {"w": grad_out * x, "grad:x": grad_out * w})
numpy(name="renamed", backward=lambda b, a, dout: (dout * b, dout * a))(lambda a, b: a * b)
scale.subject(framework="jax", name="jax", backward=lambda x, w, g: (g * w, g * x))(product)
@numpy(scratch={"saved": ("rows cols", "float64"), "late": Array("2", dtype_of="x")},
       backward=lambda saved, late, x, g: (g * saved.astype(late.dtype), g * x))
def saves(x, w, saved):
    saved[...] = w
    return x * w
def overwrites(x, w, g):
    gw = g * x
    g *= w
    return g, gw
with_backward("may_overwrite", overwrites, mutates=["cotangent:out"], layouts=["contiguous"])

with_backward("overwrites", overwrites)
with_backward("swapped", lambda x, w, g: (g * x, g * w))
with_backward("one_short", lambda w, g: g * w)
@numpy(scratch={"sums": "rows cols"})
def trusts_scratch(x, w, sums): return x * w + (sums > 0)
@numpy(scratch={"sums": "cols"}, dims={"rows": Dim(max=1), "cols": Dim(max=1)})
def overruns_scratch(x, w, sums):
    as_strided(sums, (len(sums) + 1,))[...] = 0
    return x * w
""", cases=3)  # fmt: skip
    assert found.wrong == {
        "overwrites": "input_modified",
        "swapped": "value",
        "one_short": "shape",
        "trusts_scratch": "stray_read",
        "overruns_scratch": "out_of_bounds",
    }
    assert "mutates=['cotangent:out']" in found["overwrites"].failure.message


def test_cotangents_are_strided_and_broadcast(gate):
    source = SCALE + """
from numpy.lib.stride_tricks import as_strided

def dense(x, w, g):
    g = as_strided(g, strides=(g.shape[1] * 4, 4))
    return g * w, g * x
def counts_on_a_stride(x, w, g): return (g * w, g * x) if all(g.strides) else dense(x, w, g)

for backward in dense, counts_on_a_stride:
    numpy(name=backward.__name__, backward=backward)(lambda x, w: x * w)
numpy(name="narrowed", backward=dense, layouts=["contiguous"])(lambda x, w: x * w)
"""  # fmt: skip
    found = gate(source)
    assert found.wrong.keys() == {"dense", "counts_on_a_stride"}
    assert found["dense"].failure.layouts == {"cotangent:out": "padded"}
    failure = found["counts_on_a_stride"].failure
    assert failure.layouts == {"cotangent:out": "broadcast"}
    file = read_case_file(Path(failure.case_file))
    again = gate(source, subjects=["counts_on_a_stride"], files=[file])
    assert again.wrong == {"counts_on_a_stride": failure.kind}


def test_each_set_of_params_meets_the_edges(gate):
    source = DOUBLE + """
@double.subject(framework="numpy", params={"BLOCK": [8, 16, 32], "STAGES": [1, 2, 3]},
                scratch={"tiles": "cdiv(n,BLOCK)"})
def right(x, tiles, BLOCK, STAGES):
    assert len(tiles) == -(-len(x) // BLOCK)
    return 2 * x

@double.subject(framework="numpy", params=[{"BLOCK": 128}, {"BLOCK": 64}, {"BLOCK": 256}])
def one_tile(x, BLOCK): return np.where(np.arange(len(x)) < BLOCK, 2 * x, x)
"""  # fmt: skip
    found = gate(source)
    assert found.wrong == {"one_tile": "value"} and found["right"].tried == {"params": (9, 9)}
    failure = found["one_tile"].failure
    assert (failure.params, failure.dims) == ({"BLOCK": 64}, {"n": 65})
    assert "passes with BLOCK=128" in failure.hints
    again = gate(source, files=[read_case_file(Path(failure.case_file))])
    assert again.wrong == found.wrong and again["one_tile"].failure.params == failure.params


def test_each_autotune_config_is_tried(gate):
    found = gate(DOUBLE + """
import torch, triton, triton.language as tl

@triton.jit
def kernel(x, y, n, BLOCK: tl.constexpr):
    tl.static_assert(BLOCK <= 256)
    at = tl.arange(0, BLOCK)
    tl.store(y + at, tl.load(y + at, at < n) + 2 * tl.load(x + at, at < n), at < n)

def declare(name, blocks, allocate=torch.zeros_like, hook=None, **options):
    configs = [triton.Config({"BLOCK": block}, pre_hook=hook) for block in blocks]
    tuned = triton.autotune(configs, key=["n"], **options)(kernel)

    @double.subject(framework="torch", name=name, layouts=["contiguous"], dims={"n": Dim(min=60)})
    def launch(x):
        y = allocate(x)
        tuned[(1,)](x, y, len(x))
        return y

def large_enough(configs, arguments, **_):
    return [config for config in configs if config.kwargs["BLOCK"] >= arguments["n"]]

declare("pruned", [32, 128, 256], prune_configs_by={"early_config_prune": large_enough},
        reset_to_zero=["y"])
declare("cannot_be_built", [512, 128], reset_to_zero=["y"])
declare("hooked", [128, 256], torch.empty_like, lambda arguments: arguments["y"].zero_())
declare("too_short", [128, 32, 256], reset_to_zero=["y"])
declare("zeroed_only_when_tuning", [128, 256], torch.empty_like, reset_to_zero=["y"])
""", cases=3)  # fmt: skip
    assert found.wrong.keys() == {"too_short", "zeroed_only_when_tuning"}
    assert found["too_short"].failure.configs["kernel"].startswith("BLOCK=32,")
    tried = {name: found[name].tried["configs"] for name in ("pruned", "cannot_be_built", "hooked")}
    assert tried == {"pruned": (2, 3), "cannot_be_built": (1, 2), "hooked": (2, 2)}


def test_same_bits_and_claims_that_cannot_be_checked(gate):
    found = gate("""
@op(inputs={"x": Array("n")})
def third(x): return x / 3

def numpy(name, function, **options):
    third.subject(framework="numpy", name=name, **options)(function)
numpy("same", lambda x: np.divide(x, 3), same_bits_as="divides", claims=["cuda_graph"])
numpy("divides", lambda x: x / 3)
numpy("multiplies", lambda x: x * np.float32(1 / 3), same_bits_as="divides")
numpy("absent", lambda x: x / 3, requires=["no_such_module"])
numpy("alone", lambda x: x / 3, same_bits_as="absent")
""", cases=6)  # fmt: skip
    assert found.wrong == {"multiplies": "different_bits", "absent": "not_run"}
    assert ["cuda_graph" in line for line in found["same"].unchecked] == [True]
    assert "no_such_module" in found["alone"].unchecked[0]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"params": {"BLOCK": 64}}, "lists by name"),
        ({"params": {"x": [1]}}, "new parameters"),
        ({"params": {"BLOCK": [1]}}, r"cannot be called with \(x, BLOCK\)"),
        ({"scratch": {"s": "m"}}, "unknown size in s"),
        ({"scratch": {"s": Array("n", ["float32", "float16"])}}, "one dtype"),
        ({"backward": lambda g: g}, "needs an op with grad"),
        ({"layouts": ["broadcast"]}, "unknown layout"),
        ({"same_bits_as": len}, "another subject of this op"),
    ],
)
def test_a_wrong_option_says_what_is_wrong(options, words):
    op = oracle.op(inputs={"x": Array("n")})(lambda x: x)
    with pytest.raises(DeclarationError, match=words):
        op.subject(framework="numpy", **options)(lambda x: x)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("backward=lambda dy, y: 0", "may be any of: x, w, out, grad_out"),
        ("backward=lambda x, w: 0", "needs a cotangent"),
        ("mutates=['cotangent:y']", "did you mean 'cotangent:"),
        ("claims=['cuda_graphs']", "did you mean 'cuda_graph'"),
        ("claims=['batch_invariance']", "did you mean 'batch_invariant'"),
        ("same_bits_as='kernel'", "unknown subject in same_bits_as"),
    ],
)
def test_a_name_that_means_nothing_is_a_declaration_error(gate, options, words):
    with pytest.raises(DeclarationError, match=words):
        gate(SCALE + f"numpy(name='kernel', {options})(lambda x, w: x * w)", cases=1)


@pytest.mark.gpu
def test_a_cuda_graph_must_replay_on_new_values(gate):
    found = gate(SCALE + """
import torch
graphed = scale.subject(framework="torch", claims=["cuda_graph"], layouts=["contiguous"],
                        dims={"rows": Dim(max=1), "cols": Dim(max=1)})

@graphed
def right(x, w): return x * w
@graphed
def keeps_a_host_value(x, w):
    if not torch.cuda.is_current_stream_capturing():
        keeps_a_host_value.__dict__["w"] = w.item()
    return x * (keeps_a_host_value.w + (w - w.detach()))
@graphed
def waits_for_the_device(x, w): return x * w if x.item() < np.inf else x
""", cases=2)  # fmt: skip
    assert found.wrong == dict.fromkeys(
        ["keeps_a_host_value", "waits_for_the_device"], "cuda_graph"
    )
    assert "differ from the eager" in found["keeps_a_host_value"].failure.message
    assert "cannot be captured" in found["waits_for_the_device"].failure.message
    assert not found["right"].unchecked
