"""Small forms of public bug reports, in verdicts/. A subject's name says if it is right."""

from pathlib import Path

import pytest

FOLDER = Path(__file__).with_name("verdicts")
KINDS = {
    "autotune_in_place": {"wrong": "autotune_rerun"},
    "device_index": {"wrong": "value"},
    "excused_errors": {
        "wrong_name_on_a_cuda_line": "exception",
        "wrong_typo_on_the_strided_path": "exception",
        "wrong_workspace_of_petabytes": "allocation",
    },
    "narrow_values": {"wrong_through_int16": "value", "wrong_starts_at_minus_1e4": "value"},
    "newest_jax": {},
    "one_tuning": {"wrong": "value"},
    "online_softmax_inf": {"wrong": "value"},
    "second_backward": {"wrong": "second_backward"},
    "stride_past_tile": {"wrong": "value"},
}


@pytest.mark.parametrize("file", sorted(FOLDER.glob("*.py")), ids=lambda file: file.stem)
def test_the_right_ones_pass_and_the_wrong_ones_fail(file, gate, unshrunk):
    found = gate(file)
    assert found.wrong == KINDS[file.stem]
    assert found.wrong.keys() == {name for name in found if name.startswith("wrong")}


@pytest.mark.parametrize("seed", range(1, 5))
def test_one_wrong_tuning_fails_under_every_seed(seed, gate, unshrunk):
    failure = gate(FOLDER / "one_tuning.py", seed=seed)["wrong"].failure
    assert failure.params == {"BLOCK": 128, "warps": 8}
