"""A quick, seeded part of benchmarks/false_alarms.py and benchmarks/tightness.py."""

import pytest
import torch

from benchmarks.false_alarms import Plan, run
from benchmarks.loading import checks_by_op
from benchmarks.tightness import FACTORS, catches
from oracle.worker.client import Worker

CHECKS = checks_by_op()


@pytest.fixture(scope="module")
def workers():
    started = {("torch", "cpu"): Worker("torch", "cpu")}
    yield started
    for worker in started.values():
        worker.stop()


@pytest.mark.parametrize("op", CHECKS)
def test_no_right_kernel_fails(op, workers, tmp_path):
    plan = Plan(tmp_path, variants=2, cases=3, gpu=torch.cuda.is_available())
    records = run(CHECKS[op], 0, plan, workers)
    assert records
    for record in records:
        assert record["cases"] and not record["alarms"], record


@pytest.mark.parametrize("op", CHECKS)
def test_any_one_output_scaled_a_little_fails(op, workers):
    for dtype in FACTORS:
        shares = catches(CHECKS[op][0], dtype, workers["torch", "cpu"], quick=True)
        assert shares and all(shares.values()), (dtype, shares)
