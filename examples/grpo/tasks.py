"""What is learnt: a model, its prompts, and the reward of an answer."""

import random
import re
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedModel, Qwen3Config

QWEN3_0_6B = {
    "vocab_size": 151936,
    "hidden_size": 1024,
    "intermediate_size": 3072,
    "num_hidden_layers": 28,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "tie_word_embeddings": True,
}


@dataclass(frozen=True)
class Prompts:
    tokens: Tensor  # padded on the left
    attention: Tensor
    reward: Callable[[int, list[int]], float]  # of a prompt's number and an answer's tokens


@dataclass(frozen=True)
class Task:
    label: str
    model: PreTrainedModel
    prompts: Callable[[int], Prompts]
    stop: int  # the token that ends an answer


def arithmetic(name: str) -> Task:
    """An answer earns 1 if the last number in it is the sum."""
    tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token

    def text(question: str) -> str:
        if not tokenizer.chat_template:
            return f"{question}\nAnswer:"
        turns = [("system", "Give only the result."), ("user", question)]
        chat = [{"role": role, "content": content} for role, content in turns]
        return tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True)

    def prompts(count: int) -> Prompts:
        pairs = [(random.randint(2, 30), random.randint(2, 30)) for _ in range(count)]
        texts = [text(f"{a} + {b} = ?") for a, b in pairs]
        encoded = tokenizer(texts, padding=True, add_special_tokens=False, return_tensors="pt")

        def reward(prompt: int, answer: list[int]) -> float:
            numbers = re.findall(r"\d+", tokenizer.decode(answer, skip_special_tokens=True))
            return float(numbers[-1:] == [str(sum(pairs[prompt]))])

        return Prompts(encoded.input_ids, encoded.attention_mask, reward)

    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    return Task(name, model, prompts, tokenizer.eos_token_id)


def random_weights() -> Task:
    """For timing alone. Prompts are 32 random tokens, and the reward is the share of even ones."""
    config = Qwen3Config(**QWEN3_0_6B)

    def prompts(count: int) -> Prompts:
        tokens = torch.randint(config.vocab_size, (count, 32), device="cpu")
        return Prompts(tokens, torch.ones_like(tokens), reward)

    def reward(_: int, answer: list[int]) -> float:
        return sum(token % 2 == 0 for token in answer) / len(answer)

    model = AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    return Task("random weights, in the shape of Qwen3-0.6B", model, prompts, stop=0)
