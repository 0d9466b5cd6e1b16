"""`oracle doctor`: what can run on this machine, and how to get the rest."""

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


class Capability(NamedTuple):
    what: str
    works: bool
    detail: str


def capabilities() -> Iterator[Capability]:
    """Find what works here. Each framework is started in a real worker, as in a check."""
    yield Capability("python", True, platform.python_version())
    workers = {name: Worker(name, None) for name in FRAMEWORKS}
    try:
        answers = {name: worker.open(None) for name, worker in workers.items()}
    finally:
        for worker in workers.values():
            worker.stop()
    for name, answer in answers.items():
        if isinstance(answer, Problem):
            yield Capability(f"{name} subjects", False, answer.message)
        else:
            yield Capability(
                f"{name} subjects", True, f"{name} {_version(name)} on {answer.device}"
            )

    torch = answers["torch"]
    if isinstance(torch, Problem) or not importlib.util.find_spec("triton"):
        yield Capability("Triton kernels", False, f"they need {extra('triton')}")
    else:
        where = f"on {torch.device}" if torch.accelerated else "in the emulator"
        yield Capability("Triton kernels", True, f"triton {_version('triton')} {where}")
    program = sanitizer.find()
    yield Capability("--sanitize", bool(program), program or f"it {sanitizer.NEEDS}")
    if not any(not isinstance(x, Problem) and x.accelerated for x in answers.values()):
        advice = "none is seen; `examples` need one, with a CUDA build of torch or JAX"
        advice += ", or its Vulkan, Metal or Direct3D driver for wgpu"
        yield Capability("accelerator", False, advice)


def _version(module: str) -> str:
    """A module's version. Its distribution may have another name, such as cupy-cuda13x."""
    return metadata.version(metadata.packages_distributions().get(module, [module])[0])
