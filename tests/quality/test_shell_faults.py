"""Faults planted in the shell's kernels, judged with the built-in op's default inputs."""

from pathlib import Path

import pytest

FAULTS = Path(__file__).with_name("shell_faults.py")


@pytest.fixture
def failure_of(gate, unshrunk):
    def run(*subjects):
        found = gate(FAULTS, ops=["shell_steps"], subjects=subjects, examples=False)
        assert found.wrong.keys() == set(subjects)
        return [found[subject].failure for subject in subjects]

    return run


@pytest.mark.wgpu
@pytest.mark.slow
def test_each_fault_is_caught_and_its_field_is_named(failure_of):
    fields = {
        "displacement slot": "acceleration",
        "spectrum slot": "spectrum",
        "stick slot": "stick",
        "no quadratic strain": "spectrum",
        "no twist in the load": "spectrum",
        "angle clamps": "spectrum",
    }
    *failures, lost = failure_of(*fields, "step lost at a chunk's end")
    for failure, field in zip(failures, fields.values(), strict=True):
        assert failure.kind == "value" and field in failure.first_wrong.fields, failure
        assert "tolerances.yaml" not in str(failure.hints)
    assert lost.kind == "value" and lost.first_wrong.step == 4, lost


@pytest.mark.gpu
@pytest.mark.wgpu
def test_plain_reads_after_a_spin_barrier_are_caught(failure_of):
    (failure,) = failure_of("plain reads")
    assert failure.kind in ("value", "nondeterministic", "stray_read"), failure
