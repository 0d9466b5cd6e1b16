"""Compile the GRPO kernels for Hopper. Each prints its name, and whether its loads are vectors."""

import json
import re
from unittest.mock import patch

import torch

import optimized.grpo as kernels
from tests.optimized.hopper import compiled_only


def report(kernel):
    print(json.dumps([kernel.name, bool(re.search(r"ld\.global\S*\.v4\.b32", kernel.asm["ptx"]))]))


with (
    compiled_only(report),
    patch("optimized.grpo._arguments.common_device"),
    patch("optimized.grpo.advantage.common_device", lambda _: torch.device("cpu")),
):
    logits = torch.zeros(2, 3, 4104, dtype=torch.bfloat16, requires_grad=True)
    batch = logits[:, :-1], torch.zeros(2, 2).long(), kernels.group_advantage(torch.ones(1, 2))[0]
    kernels.grpo_loss(*batch).loss.backward()
    kernels.grpo_loss_and_grad(*batch)
