import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from scipy.io import wavfile

ROOT = Path(__file__).parents[2]


def steady(text):
    return re.sub(r"\[\d+ s\] .*\n|in [\d.]+ s|-[0-9a-f]{6}\.", "", text)


def test_the_readme_shows_the_real_failure(python):
    name = "examples/verify_rms_norm.py"
    run = python(ROOT / name, CUDA_VISIBLE_DEVICES="")
    shown = (ROOT / "README.md").read_text().split(f"python {name}\n")[1].split("```")[0]
    assert run.returncode == 1 and steady(run.stderr).endswith(steady(shown))


def test_a_failures_command_reproduces_it(cli):
    run = cli("check", ROOT / "examples/wrong_rms_norm.py", "--fail-fast", CUDA_VISIBLE_DEVICES="")
    again = cli(*shlex.split(re.search("again: oracle (.*)", run.stdout)[1]))
    shown = re.search("  x bfloat16.*\n.*\n.*got .*", run.stdout)[0]
    assert run.returncode == again.returncode == 1 and shown in again.stdout


@pytest.mark.slow
def test_torch_compile_of_swiglu_fails_for_leaving_out_a_rounding(gate):
    results = gate(
        ROOT / "examples/compiled_swiglu.py",
        subjects=["eager", "compiled"],
        cases=40,
        timeout=300,
        examples=False,
    )
    assert results["eager"].verdict == "pass"
    assert "does not round to bfloat16" in results["compiled"].failure.hints[0]


@pytest.mark.slow
def test_a_real_models_activations_pass(python, cli):
    capture = python(ROOT / "examples/capture_activations.py", "real.safetensors")
    if "OSError" in capture.stderr and "couldn't connect" in capture.stderr:
        pytest.skip("the model cannot be downloaded here")
    assert capture.returncode == 0, capture.stderr
    run = cli("check", "--case", "real.safetensors")
    assert run.returncode == 0 and "PASS swiglu_qdq / triton" in run.stdout


@pytest.mark.slow
def test_the_cymbal_is_rendered_to_a_sound_and_a_picture(python, tmp_path):
    run = python(ROOT / "examples/render_cymbal.py", "--seconds=0.1", "--backend=jax")
    assert run.returncode == 0, run.stderr
    rate, sound = wavfile.read(tmp_path / "cymbal.wav")
    assert (rate, len(sound), np.abs(sound).max()) == (44100, 4410, 30000) and not sound[:400].any()
    assert (tmp_path / "cymbal.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_the_sparse_networks_loss_follows_the_dense_ones(python):
    run = python(ROOT / "examples/train_sparse_network.py", "--steps=8")
    assert run.returncode == 0, run.stderr
    _, sparse, dense = np.loadtxt(run.stdout.splitlines()[1:]).T
    np.testing.assert_allclose(sparse, dense, rtol=1e-4)
    assert sparse[-1] < sparse[0] / 2
