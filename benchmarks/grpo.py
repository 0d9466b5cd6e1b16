"""The GRPO kernels beside Liger's, and beside a copy of the same bytes. Needs a GPU.

    python -m benchmarks.grpo [--answers 8] [--positions 1024] [--vocab 151936]

The oracle first judges a few tokens of each result.
"""

import argparse
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from typing import Any

import torch
import triton
from liger_kernel.ops.grpo_loss import fused_selective_log_softmax
from liger_kernel.transformers.grpo_loss import triton_grpo_loss
from torch import Tensor

import oracle
from benchmarks.profiling import on_cuda, peak_megabytes
from optimized import grpo as kernels
from oracle.worker.timing.stopwatch import in_turns
from reference import grpo as reference

Call = Callable[[], Any]

OPTIONS = {"temperature": 0.9, "kl": "k3", "kl_coef": 0.04, "average": "token"}
OBJECTIVE = kernels.Objective(**OPTIONS)
JUDGED = 4  # positions, at the end of the last answer


class Batch:
    """Every token counts, and each has a gradient: Liger reads no logits where one has none."""

    def __init__(self, answers: int, positions: int, vocab: int) -> None:
        self.logits = torch.randn(answers, positions + 1, vocab, dtype=torch.bfloat16)
        self.tokens = torch.randint(vocab, (answers, positions))
        self.mask, self.advantages = torch.ones_like(self.tokens).bool(), torch.randn(answers)
        logprob = self.our_logprob().logprob
        self.old, self.ref = (logprob + 0.1 * torch.randn_like(logprob) for _ in range(2))

    def our_logprob(self) -> Any:
        return kernels.token_logprob(self.logits, self.tokens, self.mask, temperature=0.9)

    def liger_logprob(self) -> Tensor:
        return fused_selective_log_softmax(self.logits, self.tokens, 0.9, self.mask)

    def fused(self, logits: Tensor, overwrite: bool) -> Tensor:
        return self._ours(kernels.grpo_loss_and_grad, logits, overwrite).grad

    def autograd(self, logits: Tensor, overwrite: bool) -> Tensor:
        leaf = logits.detach().requires_grad_()
        return torch.autograd.grad(self._ours(kernels.grpo_loss, leaf, overwrite).loss, leaf)[0]

    def liger(self, logits: Tensor, overwrite: bool) -> Tensor:
        leaf = logits.detach().requires_grad_()
        loss, _ = triton_grpo_loss(
            leaf, self.old, self.ref, self.tokens, self.advantages, self.mask, temperature=0.9,
            beta=0.04, eps_low=0.2, eps_high=0.2, inplace=overwrite, loss_type="bnpo", reduce=True,
        )  # fmt: skip
        return torch.autograd.grad(loss, leaf)[0]

    def judge_logprob(self, found: Tensor) -> None:
        def logprob(*inputs: Any) -> Any:
            return reference.token_logprob(*inputs, temperature=0.9)["logprob"]

        oracle.assert_matches(*self._last(found), logprob, *self._last(*self._scored))

    def judge_gradient(self, found: Tensor) -> None:
        def gradient(
            logits: Any, tokens: Any, mask: Any, old: Any, ref: Any, advantage: Any
        ) -> Any:
            inputs = {"tokens": tokens, "mask": mask, "old_logprob": old, "ref_logprob": ref}
            options = OPTIONS | {"advantages": advantage, "denominator": self.tokens.numel()}
            return reference.grpo_loss_and_grad(logits, **inputs, **options)["grad"]

        inputs = *self._last(*self._scored, self.old, self.ref), self.advantages[-1:]
        oracle.assert_matches(*self._last(found[:, :-1]), gradient, *inputs)

    @property
    def _scored(self) -> tuple[Tensor, ...]:
        return self.logits[:, :-1], self.tokens, self.mask

    def _last(self, *tensors: Tensor) -> list[Tensor]:
        return [x[-1:, -JUDGED:] for x in tensors]

    def _ours(self, function: Callable[..., Any], logits: Tensor, overwrite: bool) -> Any:
        return function(
            logits, self.tokens, self.advantages, self.mask, old_logprob=self.old,
            ref_logprob=self.ref, objective=OBJECTIVE, overwrite=overwrite,
        )  # fmt: skip


def report(title: str, calls: dict[str, Call], moved: int) -> None:
    peaks = {name: peak_megabytes(call) for name, call in calls.items()}
    cuda, stopwatch = on_cuda()
    device = in_turns(stopwatch.on_device, calls | {"copy": cuda.copier(moved // 2)})
    wall = in_turns(stopwatch.whole, calls)
    for name in calls:
        times = device[name], device["Liger"] / device[name], device[name] / device["copy"]
        whole = wall[name], wall["Liger"] / wall[name], peaks[name]
        print(f"| {title} | {name} |", "{:.0f} | {:.2f} | {:.2f} |".format(*times), end=" ")
        print("{:.0f} | {:.2f} | {:.2f} |".format(*whole), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name, size in ("answers", 8), ("positions", 1024), ("vocab", 151936):
        parser.add_argument(f"--{name}", type=int, default=size)
    sizes = vars(parser.parse_args())
    if not torch.cuda.is_available():
        parser.error("there is no CUDA device")
    torch.manual_seed(0)
    with torch.device("cuda"):
        batch = Batch(**sizes)
    print(
        f"{torch.cuda.get_device_name()}, torch {torch.__version__}, Triton {triton.__version__}, "
        f"liger-kernel {version('liger-kernel')}\n\n| what | kernel | device µs | Liger over it "
        "| over copy | whole call µs | Liger over it | peak MB |\n|---|---|---|---|---|---|---|---|"
    )
    batch.judge_logprob(batch.our_logprob().logprob)
    batch.judge_logprob(batch.liger_logprob())
    calls = {"`token_logprob`, with entropy": batch.our_logprob, "Liger": batch.liger_logprob}
    report("Log-probability", calls, batch.logits.nbytes)

    losses = {"`grpo_loss_and_grad`": batch.fused, "`grpo_loss`": batch.autograd}
    losses["Liger"] = batch.liger
    for overwrite, title in (False, "Loss and gradient"), (True, "The same, in place"):
        for loss in losses.values():
            batch.judge_gradient(loss(batch.logits.clone(), overwrite))
        # In place, a call's logits are the last call's gradient. No time depends on their values.
        logits = batch.logits.clone()
        calls = {name: partial(loss, logits, overwrite) for name, loss in losses.items()}
        report(title, calls, 2 * logits.nbytes)


if __name__ == "__main__":
    main()
