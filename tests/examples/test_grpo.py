import json
from xml.etree import ElementTree

import pytest
import torch

from examples.grpo import figure

SVG = "{http://www.w3.org/2000/svg}"


@pytest.fixture
def training(device, monkeypatch):
    tasks = pytest.importorskip("examples.grpo.tasks")
    from examples.grpo.training import Training

    tiny = {"vocab_size": 16, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
    monkeypatch.setattr(tasks, "QWEN3_0_6B", tasks.QWEN3_0_6B | tiny | {"head_dim": 8})
    torch.manual_seed(0)
    return Training(tasks.random_weights(), device, group=4, length=4, lr=1e-2)


def test_a_step_is_checked_and_its_weights_reach_the_sampler(training):
    from examples.grpo.checks import check_step

    before = training.sampler.lm_head.weight.clone()
    step = training.step(2, check_step)
    assert step["checks"]["judged_answers"] == 8 and step["gap"] < 1e-2
    sampler, trainer = training.sampler.lm_head.weight, training.trainer.lm_head.weight
    assert torch.equal(sampler, trainer.to(sampler.dtype)) and not torch.equal(sampler, before)
    memory = training.memory()["trainer"]
    assert memory["Adam"] == pytest.approx(memory["weights"] + memory["gradients"], rel=0.01)


def test_each_check_fails_a_wrong_gradient(training):
    from examples.grpo import checks

    def spoilt(training, batch, logits, result):
        with pytest.raises(AssertionError, match="grad are outside the envelope"):
            checks.judge(batch, logits, result._replace(grad=result.grad * 1.1))
        training.trainer.lm_head.weight.grad *= 1.1
        return checks.check_step(training, batch, logits, result)

    with pytest.raises(AssertionError, match="differ from plain PyTorch's"):
        training.step(2, spoilt)


@pytest.mark.slow
def test_a_real_model_takes_a_few_steps(python, tmp_path):
    run = python("-m", "examples.grpo.run", "--steps=4")
    if "cannot load" in run.stderr:
        pytest.skip("the model cannot be downloaded here")
    assert run.returncode == 0 and "the oracle passes the kernels" in run.stdout, run.stderr
    assert python("-m", "examples.grpo.figure", "grpo.json", "grpo.svg").returncode == 0
    assert "SmolLM2" in (tmp_path / "grpo.svg").read_text()


def run_of(*steps):
    """After a first step and a checked one, both long. Each step is its phases' times."""
    phases = [(50, 50), (50, 50), *steps]
    return {
        "model": "<a> & b",
        "hardware": "an abacus",
        "memory": {"trainer": {"weights": 2 * 10**9}, "sampler": {"weights": 10**6}},
        **dict.fromkeys(["prompts", "group", "tokens"], 2),
        "steps": [
            {"seconds": a + b + 1, "phases": {"rollout": a, "update": b}, "checks": number == 1}
            for number, (a, b) in enumerate(phases)
        ],
    }


@pytest.mark.parametrize(
    ("steps", "edges", "words"),
    [
        ([(1, 2), (2, 5), (9, 9)], [0, 2, 7, 7, 8], "1.00 s that the phase medians do not cover"),
        ([(0, 5), (3, 0), (3, 5)], [0, 3, 8, 6, 8], "2.00 s more than the median step"),
    ],
)
def test_the_figure_is_to_scale_whichever_way_the_medians_miss(steps, edges, words):
    svg = ElementTree.fromstring(figure.figure(run_of(*steps)))
    boxes = {box.get("id"): box.attrib for box in svg.iter(f"{SVG}rect")}
    ends = [
        float(boxes[name]["x"]) + side * float(boxes[name]["width"]) - figure.LEFT
        for name, side in [("phase1", 0), ("phase2", 0), ("phase2", 1), ("rest", 0), ("rest", 1)]
    ]
    assert ends == pytest.approx([figure.SPAN * edge / 8 for edge in edges], abs=0.02)
    for said in words, "median of 3 steps", "<a> & b", "an abacus", "trainer holds 2.00 GB":
        assert said in svg.find(f"{SVG}desc").text


@pytest.mark.parametrize("text", ["{", "[]", "{}", json.dumps(run_of())])
def test_a_file_that_cannot_be_drawn_gets_one_message(python, tmp_path, text):
    (tmp_path / "run.json").write_text(text)
    run = python("-m", "examples.grpo.figure", "run.json", "run.svg")
    assert run.returncode == 2 and "run.json" in run.stderr and "Traceback" not in run.stderr
    assert not (tmp_path / "run.svg").exists()
