"""Save one layer's gate and up projections from a real model, as a case for swiglu_qdq.

    python examples/capture_activations.py activations.safetensors
    oracle check --case activations.safetensors

A case is an ordinary safetensors file, with the tensors named as the op's inputs.
"""

import argparse

import torch
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

TEXT = (
    "A kernel that is wrong in one element of a million still trains a model, only a worse one. "
    "The loss falls, nothing crashes, and 3.2 * 10^5 steps later somebody asks why.\n\n"
    "def softmax(x):\n    e = exp(x - max(x))\n    return e / sum(e)\n"
)


def capture(model_name: str, text: str, layer: int | None) -> tuple[int, dict[str, torch.Tensor]]:
    model = AutoModelForCausalLM.from_pretrained(model_name, dtype=torch.bfloat16)
    tokens = AutoTokenizer.from_pretrained(model_name)(text, return_tensors="pt")
    layers = [{} for _ in model.model.layers]
    for block, seen in zip(model.model.layers, layers, strict=True):
        for name in "gate", "up":
            getattr(block.mlp, f"{name}_proj").register_forward_hook(
                lambda _, __, output, seen=seen, name=name: seen.update({name: output[0]})
            )
    with torch.no_grad():
        model(**tokens)
    if layer is None:  # the hardest one: its outliers reach the clamp
        layer = max(range(len(layers)), key=lambda index: layers[index]["gate"].max())
    # A dense model has no router, so every token's weight is 1.
    return layer, {**layers[layer], "weight": torch.ones(tokens.input_ids.numel())}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", help="the case file to write")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--text", default=TEXT)
    parser.add_argument("--layer", type=int, help="by default, the one with the largest gate")
    arguments = parser.parse_args()
    layer, case = capture(arguments.model, arguments.text, arguments.layer)
    save_file(case, arguments.file)
    gate = case["gate"]
    print(f"layer {layer}: gate and up are {list(gate.shape)}, and gate reaches {gate.max():.0f}")
