"""A torch subject that names its device is judged there, or not at all."""

import pytest

pytestmark = pytest.mark.usefixtures("unshrunk")

SOURCE = """
import torch

@op(inputs={"x": Array("rows cols")}, grad=["x"], cases=6)
def twice(x):
    return 2 * x

def kernel(x, factor):
    assert x.device == torch.empty(0, device=DEVICE).device
    assert x.is_cuda == DEVICE.startswith("cuda")
    return factor * x

twice.subject(framework="torch", device=DEVICE, name="right")(lambda x: kernel(x, 2))
twice.subject(framework="torch", device=DEVICE, name="wrong")(lambda x: kernel(x, 2.01))
"""


@pytest.mark.parametrize("name", ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def test_it_runs_where_it_says(gate, name):
    found = gate(f"DEVICE = {name!r}" + SOURCE)
    assert found.wrong == {"wrong": "value"} and found["right"].device.startswith(name[:3])


def test_a_missing_device_is_not_run_and_cannot_turn_a_gate_green(cli, write):
    process = cli("check", write("DEVICE = 'npu'" + SOURCE), "--require", "npu")
    assert process.returncode == 3 and "torch has no device npu here: no plug-in" in process.stdout
