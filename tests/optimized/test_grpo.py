"""What the GRPO kernels promise as a library, and sizes that the emulated gate leaves out."""

import json
from pathlib import Path

import pytest
import torch

import oracle
from optimized.grpo import (
    Objective,
    group_advantage,
    grpo_loss,
    grpo_loss_and_grad,
    token_logprob,
)
from reference import grpo as reference

OPTIONS = {"temperature": 0.7, "kl": "k3", "kl_coef": 0.1, "entropy_coef": 0.05}
OBJECTIVE = Objective(**OPTIONS)


@pytest.fixture
def batch(device):
    """Logits as a model gives them, and the other inputs by name."""

    def make(answers=2, positions=2, vocab=40, dtype=torch.bfloat16):
        torch.manual_seed(0)
        with torch.device(device):
            logits = torch.randn(answers, positions + 1, vocab, dtype=dtype).mul_(2)
            tokens = torch.randint(vocab, (answers, positions))
            mask = torch.arange(tokens.numel()).view_as(tokens) % 5 != 1
            logprob = token_logprob(logits, tokens, temperature=0.7).logprob
            names = "old_logprob", "ref_logprob", "sampler_logprob"
            inputs = {name: logprob + 0.2 * torch.randn(tokens.shape) for name in names}
            inputs |= {"tokens": tokens, "mask": mask, "advantages": torch.randn(answers)}
        return logits, inputs

    return make


def fused(logits, inputs, **options):
    return grpo_loss_and_grad(logits, **inputs, objective=OBJECTIVE, **options)._asdict()


def by_autograd(logits, inputs, **options):
    leaf = logits.detach().requires_grad_()
    results = grpo_loss(leaf, **inputs, objective=OBJECTIVE, **options)
    return results._asdict() | {"grad": torch.autograd.grad(results.loss, leaf)[0]}


def assert_right(found, logits, inputs, **options):
    oracle.assert_matches(
        found, reference.grpo_loss_and_grad, logits, **inputs, **OPTIONS, **options
    )


def assert_same(found, wanted):
    torch.testing.assert_close(found, wanted, rtol=0, atol=0)


both_forms = pytest.mark.parametrize("form", [fused, by_autograd])


@both_forms
@pytest.mark.parametrize(
    ("vocab", "dtype"),
    [
        (14344, torch.float16),
        (151936, torch.bfloat16),
        (50257, torch.bfloat16),
        (66000, torch.float32),
    ],
)
def test_rows_of_many_tiles_with_whole_tiles_of_minus_infinity(batch, form, vocab, dtype):
    logits, inputs = batch(2, 2, vocab, dtype)
    for row, run in ((0, 0), slice(0, -9)), ((1, 0), slice(9, None)), ((1, 1), slice(9, -9)):
        kept = logits[row][inputs["tokens"][row]].item()
        logits[row][run] = -torch.inf
        logits[row][inputs["tokens"][row]] = kept
    inputs["old_logprob"] = inputs["ref_logprob"] = inputs["sampler_logprob"] = 0.1 + (
        token_logprob(logits, inputs["tokens"], temperature=0.7).logprob
    )
    found = form(logits, inputs)
    assert_right(found, logits, inputs)
    assert not found["grad"][logits.isinf()].any()


@both_forms
@pytest.mark.parametrize("vocab", [24, 2056, 2059])
def test_the_bits_do_not_depend_on_how_the_logits_lie(batch, form, vocab):
    logits, inputs = batch(vocab=vocab)
    unaligned = logits.new_empty(logits.numel() + 1)[1:].view_as(logits).copy_(logits)
    wanted = form(logits, inputs)
    assert_same(form(unaligned, inputs), wanted)
    assert_same(form(logits.mT.contiguous().mT, inputs), wanted)
    assert_same(form(logits[:, :-1], inputs), wanted | {"grad": wanted["grad"][:, :-1]})


@pytest.mark.parametrize("vocab", [5, 2056, 20001])
def test_a_sampler_and_a_trainer_get_the_same_bits_from_the_same_logits(batch, vocab):
    logits, inputs = batch(vocab=vocab)
    inputs["mask"] = None
    trained = fused(logits, inputs)
    for position, tokens in enumerate(inputs["tokens"].T):
        sampled = token_logprob(logits[:, position], tokens, temperature=0.7)._asdict()
        assert_same(sampled, {name: trained[name][:, position] for name in sampled})


@both_forms
def test_logits_are_overwritten_only_when_asked(batch, form):
    logits, inputs = batch()
    before = logits.clone()
    wanted = form(logits[:, :-1], inputs)
    assert_same(logits, before)
    found = form(logits[:, :-1], inputs, overwrite=True)
    assert_same(found, wanted)
    assert found["grad"].data_ptr() == logits.data_ptr()
    assert_same(logits[:, -1], before[:, -1])


def test_two_losses_on_one_tensor_are_right_or_an_error(batch):
    logits, inputs = batch(dtype=torch.float32)

    def gradient(overwrite):
        leaf = logits.clone().requires_grad_()
        x = leaf * 1
        loss = x.square().sum() + grpo_loss(x, **inputs, overwrite=overwrite).loss
        return torch.autograd.grad(loss, leaf)[0]

    alone = grpo_loss_and_grad(logits, **inputs).grad
    torch.testing.assert_close(gradient(False), 2 * logits + alone)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        gradient(True)


@pytest.mark.parametrize("average", ["answer", "token"])
def test_micro_batches_add_up_to_the_batch(batch, average):
    logits, inputs = batch(answers=3)
    objective = Objective(average=average)
    whole = grpo_loss_and_grad(logits, **inputs, objective=objective)
    options = {
        "objective": objective,
        "denominator": inputs["mask"].sum() if average == "token" else 3,
    }
    parts = [
        grpo_loss_and_grad(logits[rows], **{n: x[rows] for n, x in inputs.items()}, **options)
        for rows in (slice(1), slice(1, 3))
    ]
    torch.testing.assert_close(sum(part.loss for part in parts), whole.loss)
    assert_same(torch.cat([part.grad for part in parts]), whole.grad)


def test_the_scale_may_be_a_tensor_and_saves_a_float16_gradient_from_underflow(batch):
    logits, inputs = batch(dtype=torch.float16)
    scale = torch.tensor(2.0**20, device=logits.device)
    found = fused(logits, inputs, denominator=2**20, grad_scale=scale)
    assert_same(found["grad"], fused(logits, inputs, denominator=1)["grad"])


@both_forms
@pytest.mark.parametrize("token", [-1, 40, 2**32 + 3])
def test_a_counted_token_outside_the_vocabulary_gives_nan_in_its_own_row(batch, form, token):
    logits, inputs = batch()
    inputs["tokens"][0, 0] = token
    assert grpo_loss(logits, inputs["tokens"], inputs["advantages"]).loss.isnan()
    found = form(logits, inputs)
    assert found["loss"].isnan() and found["grad"][0, 0].isnan().all()
    assert found["grad"].isnan().any(-1).sum() == found["logprob"].isnan().sum() == 1


def test_eight_rewards_of_0_7_give_no_advantage(device):
    assert not group_advantage(torch.full((2, 8), 0.7, device=device)).any()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: {"logits": x[0]}, "logits must have"),
        (lambda x: {"logits": x.double()}, "logits must be"),
        (lambda x: {"logits": x[:, :1]}, "as many or one fewer"),
        (lambda x: {"logits": x[..., :0]}, "the vocabulary"),
        (lambda x: {"logits": x[:1].expand_as(x), "overwrite": True}, "overlap"),
        (lambda x: {"tokens": x[:, :2, 0]}, "tokens must be"),
        (lambda x: {"mask": x[:, :, 0]}, "mask must have"),
        (lambda x: {"advantages": x[:, :2, 0]}, "advantages must have"),
        (lambda x: {"ref_logprob": None}, "ref_logprob is needed"),
        (lambda x: {"denominator": 0}, "number of answers"),
        (lambda x: {"objective": {}}, "an Objective"),
        (lambda x: {"objective": Objective(kl="k4")}, "kl must be one of"),
        (lambda x: {"objective": Objective(temperature=0)}, "temperature must be"),
        (lambda x: {"objective": Objective(dual_clip=1)}, "dual_clip must be above 1"),
    ],
)
@pytest.mark.parametrize("function", [grpo_loss, grpo_loss_and_grad])
def test_bad_arguments_get_a_clear_error(batch, function, change, message):
    logits, inputs = batch(vocab=3)
    with pytest.raises((TypeError, ValueError), match=message):
        function(**{"logits": logits, "objective": OBJECTIVE, **inputs} | change(logits))


@pytest.mark.slow
def test_they_compile_for_hopper_with_vector_loads(python):
    run = python(Path(__file__).with_name("compile_grpo.py"))
    assert run.returncode == 0, run.stderr
    vectorised = dict(map(json.loads, run.stdout.splitlines()))
    assert all(vectorised[name] for name in ("_scores", "_scores_grad", "_loss_and_grad"))


@pytest.mark.gpu
@both_forms
def test_a_view_past_2_to_the_31_elements_is_overwritten_with_no_copy(batch, form):
    logits, inputs = batch(15, 1024, 151936)
    assert logits.numel() > 2**31
    last = {name: x[-1:, -3:] if x.ndim == 2 else x[-1:] for name, x in inputs.items()}
    kept = logits[-1:, -4:-1].clone()
    torch.cuda.reset_peak_memory_stats()
    found = form(logits[:, :-1], inputs, overwrite=True)
    assert torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated() < 2**21
    assert found["grad"].data_ptr() == logits.data_ptr()
    found = {name: x[-1:, -3:] for name, x in found.items() if name != "loss"}
    weight = {"denominator": 15 * inputs["mask"][-1].sum().item() / last["mask"].sum().item()}
    assert_right(found | {"loss": fused(kept, last, **weight)["loss"]}, kept, last, **weight)


@pytest.mark.gpu
@pytest.mark.parametrize("vocab", [1000, 50257, 151936])
def test_with_many_rows_for_each_program_the_two_forms_agree(batch, vocab):
    logits, inputs = batch(5, 700, vocab)
    found, wanted = fused(logits.clone(), inputs, overwrite=True), by_autograd(logits, inputs)
    torch.testing.assert_close(found.pop("grad"), wanted.pop("grad"), rtol=2**-7, atol=1e-10)
    assert_same(found, wanted)
