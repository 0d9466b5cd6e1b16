"""One GRPO step: roll out, score, update, and hand the weights back to the sampler."""

import copy
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationConfig

from optimized.grpo import group_advantage, grpo_loss_and_grad, token_logprob

from .tasks import Prompts, Task


@dataclass(frozen=True)
class Rollout:
    sequences: Tensor  # each prompt, and then its answer
    attention: Tensor
    tokens: Tensor  # the answers alone
    mask: Tensor
    sampler_logprob: Tensor
    rewards: Any = None  # [prompts, group]
    advantages: Any = None
    old_logprob: Any = None


class Training:
    """The trainer's weights are float32. On a GPU, both models compute in bfloat16."""

    def __init__(self, task: Task, device: str, group: int, length: int, lr: float) -> None:
        self.task, self.device, self.group = task, device, group
        self.trainer = task.model.to(device).eval()  # no dropout, or the two would disagree
        self.sampler = copy.deepcopy(self.trainer).requires_grad_(False)
        for weight in self.sampler.parameters() if device == "cuda" else ():
            weight.data = weight.data.bfloat16()
        self.sampler.generation_config = GenerationConfig(
            do_sample=True,
            top_k=0,  # the whole distribution, which is what the trainer scores
            max_new_tokens=length,
            eos_token_id=task.stop,
            pad_token_id=task.stop,
            output_logits=True,
            return_dict_in_generate=True,
        )
        self.optimiser = torch.optim.AdamW(
            self.trainer.parameters(), lr, betas=(0.9, 0.95), weight_decay=0, fused=True
        )
        self.cache_bytes = 0

    def step(self, prompts: int, check: Callable[..., Any] | None = None) -> dict[str, Any]:
        """`check` sees the gradients before the optimiser does, if there is anything to learn."""
        seconds: dict[str, float] = {}
        checks = None
        with self._timed(seconds, "step"):
            asked = self.task.prompts(prompts)
            with self._timed(seconds, "rollout"):
                batch = self._roll_out(asked)
            batch = self._rewarded(batch, asked)
            with self._timed(seconds, "log-probabilities"), torch.no_grad():
                old, entropy = token_logprob(self.logits(batch), batch.tokens, batch.mask)
                batch = replace(batch, old_logprob=old)
            with self._timed(seconds, "update"):
                self.optimiser.zero_grad()
                logits = self.logits(batch)
                result = grpo_loss_and_grad(logits, **loss_inputs(batch), overwrite=not check)
                logits.backward(result.grad)
                if check and batch.advantages.any():
                    checks = check(self, batch, logits.detach(), result)
                torch.nn.utils.clip_grad_norm_(self.trainer.parameters(), 1.0)
                self.optimiser.step()
            with self._timed(seconds, "weights to the sampler"):
                self.sampler.load_state_dict(self.trainer.state_dict())
        return {
            "reward": batch.rewards.mean().item(),
            "gap": average((old - batch.sampler_logprob).abs(), batch.mask).item(),
            "entropy": average(entropy, batch.mask).item(),
            "seconds": seconds.pop("step"),
            "phases": seconds,
            "checks": checks,
        }

    def logits(self, batch: Rollout) -> Tensor:
        """From each prompt's last position on. The very last scores nothing, and is not read."""
        with torch.autocast(self.device, torch.bfloat16, enabled=self.device == "cuda"):
            return self.trainer(
                batch.sequences,
                attention_mask=batch.attention,
                position_ids=(batch.attention.cumsum(1) - 1).clamp(min=0),
                logits_to_keep=batch.tokens.shape[1] + 1,
                use_cache=False,
            ).logits

    def memory(self) -> dict[str, dict[str, int]]:
        """Bytes that each model holds, apart from the activations of a pass."""
        weights = list(self.trainer.parameters())
        moments = (x for state in self.optimiser.state.values() for x in state.values())
        return {
            "trainer": {
                "weights": _bytes(weights),
                "gradients": _bytes(weight.grad for weight in weights),
                "Adam": _bytes(moments),
            },
            "sampler": {"weights": _bytes(self.sampler.parameters()), "KV cache": self.cache_bytes},
        }

    def _roll_out(self, asked: Prompts) -> Rollout:
        prompts, attention = (
            x.to(self.device).repeat_interleave(self.group, 0)
            for x in (asked.tokens, asked.attention)
        )
        output = self.sampler.generate(prompts, attention_mask=attention)
        tokens = output.sequences[:, prompts.shape[1] :]
        stops = tokens == self.task.stop
        mask = stops.cumsum(1) - stops.long() == 0  # up to the first stop, and with it
        logprob = token_logprob(torch.stack(output.logits, 1), tokens, mask).logprob
        cache = (x for layer in output.past_key_values.layers for x in (layer.keys, layer.values))
        self.cache_bytes = max(self.cache_bytes, _bytes(cache))
        return Rollout(output.sequences, torch.cat([attention, mask], 1), tokens, mask, logprob)

    def _rewarded(self, batch: Rollout, asked: Prompts) -> Rollout:
        answers = enumerate(zip(batch.tokens.tolist(), batch.mask.sum(1).tolist(), strict=True))
        earned = [asked.reward(n // self.group, tokens[:length]) for n, (tokens, length) in answers]
        rewards = torch.tensor(earned, device=self.device).view(-1, self.group)
        return replace(batch, rewards=rewards, advantages=group_advantage(rewards).flatten())

    @contextmanager
    def _timed(self, seconds: dict[str, float], name: str) -> Iterator[None]:
        synchronize = getattr(torch, self.device).synchronize
        synchronize()
        start = time.perf_counter()
        yield
        synchronize()
        seconds[name] = time.perf_counter() - start


def loss_inputs(batch: Rollout) -> dict[str, Tensor]:
    names = "tokens", "advantages", "mask", "old_logprob", "sampler_logprob"
    return {name: getattr(batch, name) for name in names}


def average(x: Tensor, mask: Tensor) -> Tensor:
    """Over each answer's tokens, and then over the answers."""
    return (x.where(mask, 0).sum(1) / mask.sum(1).clamp(min=1)).mean()


def _bytes(tensors: Iterable[Tensor | None]) -> int:
    return sum(x.nbytes for x in tensors if x is not None)
