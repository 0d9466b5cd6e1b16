"""Faults that only some sizes show, in sizes/. A subject's name says if it is right."""

from pathlib import Path

import pytest

FOLDER = Path(__file__).with_name("sizes")
KINDS = {
    "attention_window": {"wrong": "value"},
    "barrier_in_program": {"wrong": "race"},
    "grid_cap": {"wrong": "unwritten"},
    "grid_limit": {"wrong": "exception"},
    "int32_contiguous": {"wrong": "overflow"},
    "split_k_table": {"wrong": "out_of_bounds"},
    "unlike_a_gpu": {
        "wrong_does_not_compile": "exception",
        "wrong_misspelt_option": "exception",
        "wrong_tma_writes_whole_16_bytes": "out_of_bounds",
        "wrong_false_contiguity": "crash",
    },
}
NAMES = [pytest.param(x, marks=[pytest.mark.slow] * (x == "attention_window")) for x in KINDS]


@pytest.mark.parametrize("name", NAMES)
def test_the_right_ones_pass_and_the_wrong_ones_fail(name, gate, unshrunk, device):
    found = gate(FOLDER / f"{name}.py")
    assert found.wrong.keys() == {name for name in found if name.startswith("wrong")}
    assert all(found[name].verdict == "fail" for name in found.wrong)
    assert device != "cpu" or found.wrong == KINDS[name]  # a GPU may see another symptom first
