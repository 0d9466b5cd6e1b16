import json

import pytest

from oracle import suite
from oracle.suite import e4m3

E4M3 = [name for name in suite.__all__ if hasattr(e4m3, name)]
SHELL = [name for name in suite.__all__ if name.startswith("shell")]
SPARSE = [name for name in suite.__all__ if name.startswith("sparse_conv")]


@pytest.fixture
def check(cli, tmp_path):
    def run(*arguments):
        process = cli("check", *arguments, "--json", "report.json")
        assert process.returncode == 0, process.stdout + process.stderr
        return json.loads((tmp_path / "report.json").read_text())["results"]

    return run


@pytest.mark.parametrize("op", E4M3)
def test_the_built_in_gate_passes(op, check):
    (result,) = check("--op", op, "--no-examples")
    assert result["verdict"] == "pass" and result["cases"] > 120 and not result["refused"]


@pytest.mark.wgpu
def test_the_shells_gate_passes(check, device):
    for result in check(*(f"--op={op}" for op in SHELL)):
        needs_gpu = result["subject"] in ("wgsl_persistent", "cuda")
        assert result["verdict"] == ("not_run" if needs_gpu and device == "cpu" else "pass")
        assert all("production sizes" in note["text"] for note in result["left_out"])


@pytest.mark.parametrize("op", SPARSE)
def test_the_sparse_convolutions_gate_passes(op, check):
    for result in check("--op", op, "--no-examples", "--subject", "triton"):
        assert result["verdict"] == "pass" and result["cases"] > 80 and not result["refused"]


def test_the_tpu_kernels_gate_passes_in_the_simulator(check):
    (result,) = check("--subject", "pallas_tpu")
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
