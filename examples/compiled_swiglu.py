"""Two more subjects for a built-in op: its formula in plain torch, and the same compiled.

    oracle check examples/compiled_swiglu.py --subject eager --subject compiled

The eager one passes. The compiled one fails, since Inductor leaves out roundings to bfloat16.
"""

import torch

from oracle.suite import swiglu_qdq


@swiglu_qdq.subject(framework="torch")
def eager(gate, up, weight, limit):
    rows, cols = gate.shape
    gate = gate.bfloat16().float().clamp(max=limit)
    up = up.bfloat16().float().clamp(-limit, limit)
    hidden = (weight[:, None] * (gate / (1 + torch.exp(-gate)) * up)).bfloat16().float()

    groups = hidden.reshape(rows, cols // 32, 32)
    largest = groups.abs().amax(2, keepdim=True).clamp(min=1e-4)
    bits = (largest * (1 / 448)).view(torch.int32)
    scale = ((bits + 0x7FFFFF) & 0x7F800000).view(torch.float32)  # up to a power of two
    restored = (groups / scale).to(torch.float8_e4m3fn).float() * scale
    return torch.where(largest.isfinite(), restored, torch.nan).reshape(rows, cols).bfloat16()


compiled = torch.compile(eager.function)
swiglu_qdq.subject(framework="torch", name="compiled")(compiled)
