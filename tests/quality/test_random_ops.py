"""Random ops: right kernels pass with any generator, and each planted fault fails."""

from pathlib import Path

import pytest

FOLDER = Path(__file__).parent / "random_ops"
# What the failure of each of these must say.
SAYS = {
    "wrong_mask_repeats_in_each_program": "draws that lie 1024 apart are not independent",
    "wrong_next_seed_shifts_the_mask": "draws that lie 1024 apart are not independent",
    "wrong_keep_rate": "keep their value",
    "wrong_mask_in_backward": "of grad:x follow other draws than out",
    "wrong_unscaled": "are possible under no draw",
    "wrong_fixed_seed": "from one seed to the next 0.00%",
    "wrong_unseeded": "change from run to run",
    "wrong_one_token_more": "are possible under no draw",
    "wrong_one_draw_for_all_rows": "draws that lie 1 apart are not independent",
    "wrong_without_its_offset": "it ignores philox_offset",
    "wrong_without_its_state": "it ignores rng_state[1]",
    "wrong_always_drops_one_of_many": "at one place, 0.00% keep their value",
}


def require_as_named(found):
    verdicts = {name: result.verdict for name, result in found.items()}
    assert verdicts == {name: "pass" if name.startswith("right") else "fail" for name in found}
    for name, result in found.items():
        if result.failure:
            assert SAYS.get(name, "") in result.failure.message
        else:
            assert any("its draws had the reference's frequencies" in x for x in result.claims)


@pytest.mark.parametrize(
    ("file", "subjects"),
    [
        ("dropout", ["right_seeded_by_a_step", "wrong_mask_in_backward", "wrong_fixed_seed"]),
        (
            "dropout",
            ["right_with_its_state", "wrong_without_its_state", "wrong_without_its_offset"],
        ),
        ("rounding", ["right_against_torch", "wrong_even_chances", "wrong_to_fp8_subnormals"]),
        ("sampling", ["right_top_k", "wrong_one_token_more", "wrong_one_token_fewer"]),
    ],
)
def test_a_spread_of_the_cases_tells_right_from_wrong(gate, unshrunk, file, subjects):
    require_as_named(gate(FOLDER / f"{file}.py", subjects=subjects, cases=30))


@pytest.mark.slow
def test_one_stuck_draw_among_thousands_is_found(gate, unshrunk):
    require_as_named(gate(FOLDER / "dropout.py", ops=["long_dropout"]))


@pytest.mark.slow
@pytest.mark.parametrize("file", ["dropout", "rounding", "sampling"])
def test_the_whole_gate_tells_right_from_wrong(gate, unshrunk, file):
    require_as_named(gate(FOLDER / f"{file}.py"))


@pytest.mark.gpu
def test_dropout_on_a_gpu(gate, unshrunk):
    subjects = ["right_triton", "right_global_generator", "wrong_keep_rate"]
    require_as_named(gate(FOLDER / "dropout.py", subjects=subjects))
