import json

import pytest

from oracle import suite
from oracle.suite import e4m3

E4M3 = [name for name in suite.__all__ if hasattr(e4m3, name)]
GRPO = ["token_logprob", "group_advantage", "grpo_loss", "grpo_loss_and_grad"]
SPARSE = [name for name in suite.__all__ if name.startswith("sparse_conv")]


@pytest.fixture
def check(cli, tmp_path):
    def run(*arguments):
        process = cli("check", *arguments, "--json", "report.json")
        assert process.returncode == 0, process.stdout + process.stderr
        return json.loads((tmp_path / "report.json").read_text())["results"]

    return run


def part_and_whole(cases):
    """A spread of the gate's cases, and among the slow tests all of them."""
    whole = pytest.param([], id="whole", marks=pytest.mark.slow)
    return pytest.mark.parametrize("part", [pytest.param([f"--cases={cases}"], id="part"), whole])


@part_and_whole(14)
@pytest.mark.parametrize("family", [E4M3, SPARSE], ids=["e4m3", "sparse"])
def test_the_triton_kernels_pass(family, part, check):
    results = check(*(f"--op={op}" for op in family), "--subject=triton", "--no-examples", *part)
    assert len(results) == len(family)
    for result in results:
        assert result["verdict"] == "pass" and not result["refused"]
        assert result["cases"] > (6 if part else 80)


@part_and_whole(6)
def test_the_grpo_kernels_pass_and_are_batch_invariant(part, check):
    results = check(*(f"--op={op}" for op in [*GRPO, "adamw"]), "--no-examples", *part)
    assert len(results) == 7
    for result in results:
        assert result["verdict"] == "pass" and not result["refused"]
        assert not any(
            "batch_invariant" in note and "grad" not in note for note in result["unchecked"]
        )


@pytest.mark.wgpu
@part_and_whole(8)
def test_the_shells_gate_passes(part, check, device):
    for result in check("--op=shell_steps", *part) + ([] if part else check("--op=shell_sound")):
        needs_gpu = result["subject"] in ("wgsl_persistent", "cuda")
        assert result["verdict"] == ("not_run" if needs_gpu and device == "cpu" else "pass")
        assert all("production sizes" in note["text"] for note in result["left_out"])


@part_and_whole(2)
def test_the_tpu_kernel_passes_in_the_simulator(part, check):
    (result,) = check("--subject=pallas_tpu", *part)
    assert (result["verdict"], result["device"]) == ("pass", "cpu (simulated TPU)")


@pytest.mark.gpu
def test_the_sparse_convolution_passes_at_production_sizes(check):
    for result in check("--cases", "1", "--subject", "triton", *(f"--op={op}" for op in SPARSE)):
        assert result["verdict"] == "pass" and result["cases"] > 2 and not result["left_out"]


@pytest.mark.gpu
def test_production_sizes_pass_with_a_case_past_2_to_the_31(check):
    for result in check("--cases", "1", *(f"--op={op}" for op in E4M3)):
        sizes = [note["dims"] for note in result["sampled"]]
        assert max(d.get("rows", d.get("tokens")) * d["cols"] for d in sizes) > 2**31
