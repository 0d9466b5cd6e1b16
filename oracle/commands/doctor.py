"""What can run on this machine, and how to get the rest."""

import importlib.util
import platform
from collections.abc import Iterator
from importlib import metadata
from typing import NamedTuple

from oracle.declare.subject import FRAMEWORKS
from oracle.errors import extra
from oracle.model.problem import Problem
from oracle.worker.client import Worker
from oracle.worker.process import sanitizer


class Finding(NamedTuple):
    what: str
    works: bool
    detail: str


def _version(module: str) -> str:
    """Its distribution may go by another name, such as cupy-cuda13x."""
    return metadata.version(metadata.packages_distributions().get(module, [module])[0])


def examine() -> Iterator[Finding]:
    """Each framework is started in a real worker, as a check would start it."""
    yield Finding("python", True, platform.python_version())
    workers = {name: Worker(name, None) for name in FRAMEWORKS}
    try:
        answers = {name: worker.open(None) for name, worker in workers.items()}
    finally:
        for worker in workers.values():
            worker.stop()
    for name, answer in answers.items():
        if isinstance(answer, Problem):
            yield Finding(f"{name} subjects", False, answer.message)
        else:
            yield Finding(f"{name} subjects", True, f"{name} {_version(name)} on {answer.device}")

    torch = answers["torch"]
    if isinstance(torch, Problem) or not importlib.util.find_spec("triton"):
        yield Finding("Triton kernels", False, f"they need {extra('triton')}")
    else:
        where = f"on {torch.device}" if torch.accelerated else "in its interpreter, corrected"
        yield Finding("Triton kernels", True, f"triton {_version('triton')} {where}")
    program = sanitizer.find()
    yield Finding("--sanitize", bool(program), program or f"it {sanitizer.NEEDS}")
    if not any(
        not isinstance(answer, Problem) and answer.accelerated for answer in answers.values()
    ):
        advice = "none is seen; `examples` need one, with a CUDA build of torch or JAX"
        advice += ", or its Vulkan, Metal or Direct3D driver for wgpu"
        yield Finding("accelerator", False, advice)
