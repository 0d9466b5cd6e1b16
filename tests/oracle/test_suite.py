import json

import pytest

from oracle import suite


@pytest.mark.parametrize("op", suite.__all__)
def test_the_built_in_gate_passes(op, cli, tmp_path):
    run = cli("check", "--op", op, "--no-examples", "--json", "report.json")
    assert run.returncode == 0, run.stdout + run.stderr
    (result,) = json.loads((tmp_path / "report.json").read_text())["results"]
    assert result["verdict"] == "pass" and result["cases"] > 120 and not result["refused"]


@pytest.mark.gpu
def test_production_sizes_pass_with_a_case_past_2_to_the_31(cli, tmp_path):
    run = cli("check", "--cases", "1", "--json", "report.json")
    assert run.returncode == 0, run.stdout + run.stderr
    for result in json.loads((tmp_path / "report.json").read_text())["results"]:
        sizes = [note["dims"] for note in result["sampled"]]
        assert max(d.get("rows", d.get("tokens")) * d["cols"] for d in sizes) > 2**31
