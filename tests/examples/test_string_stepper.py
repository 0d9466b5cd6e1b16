import shutil
from pathlib import Path

import pytest

from oracle.diagnose import steps

EXAMPLES = Path(__file__).parents[2] / "examples"

FAULTY = """

@string_steps.subject(framework="numpy")
def pushed_too_hard(ring, clock, force, steps):
    return in_numpy(ring, clock, 1.01 * force, steps)


@string_sound.subject(framework="numpy")
def clock_stands_still(ring, clock, force, steps):
    return in_numpy(ring, clock, force, steps) | {"clock": np.asarray(clock + 0)}
"""


@pytest.mark.slow
def test_the_string_passes_and_its_faults_fail(gate, unshrunk, tmp_path, monkeypatch):
    monkeypatch.setattr(steps, "SEARCH_SECONDS", 0)
    shutil.copy(EXAMPLES / "tolerances.yaml", tmp_path)
    source = (EXAMPLES / "string_stepper.py").read_text().replace("[44100]", "[600]")
    source = source.replace("sound.subject(", "sound.subject(name='long', ")
    (tmp_path / "strings.py").write_text(source + FAULTY)
    found = gate(tmp_path / "strings.py", cases=3)
    assert found.wrong == {"pushed_too_hard": "value", "clock_stands_still": "cut_dependent"}
    assert "the state (ring, clock)" in found["long"].unchecked[0]
