"""The FP4 and int4 examples pass as they stand, and fail with a fault planted in their source."""

from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"

# For each fault: its example, the ops that have it, the right text and the wrong text.
FAULTS = {
    "swapped_halves": ("fp4_quantize", "mxfp4 nvfp4", "low | high << 4", "high | low << 4"),
    "scale_rounded_up": ("fp4_quantize", "mxfp4", " >> 23) - 2", " + 0x7FFFFF >> 23) - 2"),
    "scale_for_a_largest_of_4": ("fp4_quantize", "nvfp4", "largest / 6", "largest / 4"),
    "tie_rounded_up": ("fp4_quantize", "mxfp4 nvfp4", "size > 2.5", "size >= 2.5"),
    "swapped_weights": ("int4_matmul", "int4_matmul", "% 2 * 4", "% 2 * -4 + 4"),
    "offset_for_a_sign": ("int4_matmul", "int4_matmul", "(halves ^ 8) - 8", "halves - 8"),
}  # fmt: skip
IN_EVERY_RUN = "swapped_halves", "scale_rounded_up"


@pytest.mark.parametrize("name", ["fp4_quantize", "int4_matmul"])
@pytest.mark.parametrize("cases", [6, pytest.param(None, marks=pytest.mark.slow)])
def test_each_passes(gate, name, cases):
    found = gate(EXAMPLES / f"{name}.py", cases=cases)
    assert found and not found.wrong


@pytest.mark.gpu
def test_the_quantisers_pass_on_a_gpu(gate):
    pytest.importorskip("torchao")
    found = gate(EXAMPLES / "fp4_quantize.py")
    assert not found.wrong and [x.device[:4] for x in found.values()] == ["cuda", "cuda"]


@pytest.mark.parametrize(
    "fault",
    [pytest.param(x, marks=[] if x in IN_EVERY_RUN else pytest.mark.slow) for x in FAULTS],
)
def test_each_planted_fault_fails(gate, unshrunk, tmp_path, fault):
    name, ops, right, wrong = FAULTS[fault]
    source = (EXAMPLES / f"{name}.py").read_text()
    assert source.count(right) == 1
    (path := tmp_path / f"{fault}.py").write_text(source.replace(right, wrong))
    assert list(gate(path, ops=ops.split()).wrong.values()) == ["value"] * len(ops.split())
