"""Each example passes as it stands, and fails with a fault planted in its source."""

import importlib.util
import shutil
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"

# For each fault: the right text, the wrong text, and the kinds of failure that it may cause.
FAULTS = {
    "paged_attention": {
        "reads_unused_slots": (
            "v = tl.load(v_ptr + offsets, live[:, None], other=0.0)",
            "v = tl.load(v_ptr + offsets)",
            "value",
        ),
        "forgets_to_rescale": ("out * fade[:, None] +", "out +", "value"),
    },
    "add_rms_norm": {
        "not_in_place": (
            "(x, residual, w, x.stride(0)",
            "(x, residual + 0, w, x.stride(0)",
            "value",
        ),
        "divides_by_the_block": ("tl.sum(squares) / cols", "tl.sum(squares) / BLOCK", "value"),
    },
    "topk_router": {
        "drops_tied_experts": (
            "tl.where(expert == winner, -1.0",
            "tl.where(p == best, -1.0",
            "value",
        ),
        "pads_with_zero": ('x.to(tl.float32), -float("inf"))', "x.to(tl.float32), 0.0)", "value"),
    },
    "fp8_matmul": {
        "one_config_only": (
            "col // 128 * groups",
            "col // BLOCK_N * groups",
            "value out_of_bounds stray_read",
        ),
        "first_scale_only": ("tl.load(a_scale + group,", "tl.load(a_scale,", "value"),
    },
    "cross_entropy": {
        "ignored_rows_get_gradients": ("label == ignore_index, 0.0", "label == -1, 0.0", "value"),
        "forgets_the_cotangents_stride": ("row * grad_stride", "row", "value stray_read"),
    },
}
# The whole gate finds these faults too, but comes late to the sizes that show them.
NARROWED = {
    "fp8_matmul": "dims={'m': Dim(max=1), 'n': Dim(values=[65]), 'k': Dim(values=[256])}, ",
}
CPU_CASES = 6


@pytest.mark.gpu
@pytest.mark.parametrize("name", [*FAULTS, "raw_cuda_softmax", "int4_matmul"])
def test_the_whole_gate_passes_on_a_gpu(gate, name):
    if name == "raw_cuda_softmax" and not importlib.util.find_spec("cupy"):
        pytest.skip("needs CuPy")
    (result,) = gate(EXAMPLES / f"{name}.py").values()
    assert (result.verdict, result.unchecked) == ("pass", []), result
    assert result.device.startswith("cuda")
    assert all(tried == total for tried, total in result.tried.values())


def test_each_passes_and_each_planted_fault_fails(gate, unshrunk, tmp_path):
    folder = tmp_path / "examples"
    folder.mkdir()
    shutil.copy(EXAMPLES / "tolerances.yaml", folder)
    wanted = {}
    for name, faults in FAULTS.items():
        source = (EXAMPLES / f"{name}.py").read_text()
        for fault, (right, wrong, kinds) in {name: ("", "", ""), **faults}.items():
            assert not right or source.count(right) == 1, fault
            options = f"name={fault!r}, " + NARROWED.get(name, "") * bool(right)
            text = source.replace(right, wrong).replace(".subject(", f".subject({options}")
            if right:  # the reference is tested once, in the copy that has no fault
                text = text.replace("agrees_with=in_torch,", "")
            (folder / f"{fault}.py").write_text(text)
            wanted[fault] = kinds.split()

    passing = gate(folder, subjects=list(FAULTS), cases=CPU_CASES)
    assert len(passing) == len(FAULTS) and not passing.wrong
    failing = gate(folder, subjects=[fault for fault, kinds in wanted.items() if kinds])
    assert {name: kind for name, kind in failing.wrong.items() if kind not in wanted[name]} == {}
    assert failing.wrong.keys() == failing.keys()
    assert "BLOCK_N=64" in failing["one_config_only"].failure.configs["matmul_kernel"]
