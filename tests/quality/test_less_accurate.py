"""Losses of accuracy that show only once `oracle tighten` has recorded the right kernel's."""

import json
import shutil
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

CHECKS = Path(__file__).with_name("less_accurate.py")


@pytest.mark.parametrize("op", ["cross_entropy", "gelu", "attention"])
def test_the_loss_fails_and_the_right_kernel_passes(op, cli, tmp_path):
    target = shutil.copy(CHECKS, tmp_path), "--op", op
    assert cli("tighten", *target).returncode == 0
    assert cli("check", *target, "--seed", 1).returncode == 0
    assert cli("check", *target, "--json", "report.json", LOSES_ACCURACY="1").returncode == 1
    (result,) = json.loads((tmp_path / "report.json").read_text())["results"]
    assert "less_accurate" in [x["kind"] for x in (result["failure"], *result["more_failures"])]
