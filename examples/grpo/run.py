"""Train a language model with GRPO for a few steps, check one of them, and time their phases.

    python -m examples.grpo.run [MODEL | --random-weights] [--json grpo.json]
    python -m examples.grpo.figure grpo.json grpo.svg

With no GPU, the kernels run in the Triton emulator.
"""

import argparse
import json
import platform
import random
from pathlib import Path

import torch

import oracle
from oracle import machine

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SIZES = {  # on a CPU and on a GPU
    "steps": (4, 20),
    "prompts": (2, 8),
    "group": (4, 8),
    "tokens": (10, 32),
}


def options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    source = parser.add_mutually_exclusive_group()
    default = "HuggingFaceTB/SmolLM2-135M-Instruct"
    source.add_argument("model", nargs="?", default=default, help="a name on the hub, or a folder")
    source.add_argument(
        "--random-weights", action="store_true", help="time a model of Qwen3-0.6B's shape"
    )
    for name, sizes in SIZES.items():
        parser.add_argument(f"--{name}", type=int, default=sizes[DEVICE == "cuda"], metavar="N")
    parser.add_argument("--lr", type=float, default=1e-5)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--json", type=Path, default="grpo.json", help="where the run is written")
    given = parser.parse_args()
    if min(given.steps, given.prompts, given.tokens) < 1 or given.group < 2:
        parser.error("--steps, --prompts and --tokens are at least 1, and --group at least 2")
    if not (given.lr >= 0 and 0 <= given.seed < 2**63):
        parser.error("--lr is at least 0, and --seed from 0 to 2^63")
    if given.model.startswith((".", "/")) and not Path(given.model).is_dir():
        parser.error(f"there is no folder {given.model}")
    if not given.json.parent.is_dir() or given.json.is_dir():
        parser.error(f"{given.json} cannot be written")
    return given


def hardware() -> str:
    if DEVICE == "cuda":
        return torch.cuda.get_device_name()
    cores = machine.cores()
    return f"{cores} {platform.machine()} CPU cores, with the kernels in the Triton emulator"


def main() -> None:
    given = options()
    if DEVICE == "cpu":
        oracle.interpret_triton()
    from . import checks, tasks, training  # these import Triton

    random.seed(given.seed)
    torch.manual_seed(given.seed)
    try:
        with torch.device(DEVICE if given.random_weights else "cpu"):
            task = tasks.random_weights() if given.random_weights else tasks.arithmetic(given.model)
    except (OSError, ValueError) as error:
        raise SystemExit(f"cannot load {given.model}: {error}") from None
    loop = training.Training(task, DEVICE, given.group, given.tokens, given.lr)
    sizes = {name: getattr(given, name) for name in ("prompts", "group", "tokens")}
    run = {"version": 1, "model": task.label, "hardware": hardware(), **sizes, "steps": []}
    print(f"{task.label}, on {hardware()}")

    check = checks.check_step
    for number in range(1, given.steps + 1):
        step = loop.step(given.prompts, check)
        phases = ", ".join(f"{name} {time:.3f}" for name, time in step["phases"].items())
        print(f"step {number}: reward {step['reward']:.2f}, gap {step['gap']:.1e}; s: {phases}")
        if found := step["checks"]:
            check = None
            print(
                f"  the oracle passes the kernels on {found['judged_answers']} of its "
                f"{given.prompts * given.group} answers; the gradients differ from plain PyTorch's "
                f"by {found['gradient_difference']:.1e} of their norm"
            )
        run["steps"].append(step)
        given.json.write_text(json.dumps(run | {"memory": loop.memory()}, indent=1))
    if check:
        print("nothing was checked: in every group, all answers earned the same reward")


if __name__ == "__main__":
    main()
