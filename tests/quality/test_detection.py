"""A quick, seeded part of benchmarks/detection."""

import json

import pytest
import torch

from benchmarks.detection.explanations import every_fault, explained
from benchmarks.detection.releases import RELEASES, check

on_cpu = pytest.mark.skipif(torch.cuda.is_available(), reason="measures in the emulator")
MEASURE = """
import json
from benchmarks.detection.mutants import RIGHT, measure
print(json.dumps(measure("rms_norm/triton", RIGHT, 12, cases=16)))
"""


@on_cpu
@pytest.mark.slow
def test_mutants_are_caught_and_shrunk_where_allclose_misses_some(python):
    done = python("-c", MEASURE)
    assert done.returncode == 0, done.stderr
    mutants = json.loads(done.stdout)["mutants"]
    wrong = [x for x in mutants if x["caught"] or x["difference"]]
    assert len(wrong) >= 6 and any(x["kind"] == "precision" for x in wrong)
    assert [x for x in wrong if not x["caught"] or "could_be" in x] == []
    assert any("allclose" not in x["one shape"] for x in wrong)


@on_cpu
def test_one_fault_of_each_cause_is_explained(tmp_path, lasting_workers):
    faults = {fault[0]: fault for fault in reversed(every_fault())}
    assert len(faults) == 11  # ten causes, and none
    for own in explained(faults.values(), tmp_path):
        assert own.is_right or not own.wanted, own
        assert not own.is_wrong, own


@pytest.mark.slow
@pytest.mark.parametrize(("op", "bad", "good"), RELEASES)
def test_a_published_fault_fails_until_it_is_mended(op, bad, good, tmp_path):
    failure = check(tmp_path, op, bad)["failure"]
    assert failure and failure["kind"] in ("value", "out_of_bounds"), failure
    if good:
        assert check(tmp_path, op, good, f"--case={failure['case_file']}")["verdict"] == "pass"
