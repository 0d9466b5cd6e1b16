"""With no GPU, the CPU stands in for the CUDA device that a kernel's wrapper asks for."""

import re
import sys
import traceback

from torch import Tensor

from ..mistakes import is_mistake


def install() -> None:
    Tensor.is_cuda = property(_passes_for_cuda)  # type: ignore[assignment]


def is_gap(error: Exception) -> bool:
    """Whether the error comes of a part of CUDA that the stand-in lacks."""
    line = traceback.extract_tb(error.__traceback__)[-1].line
    speaks_of_cuda = re.search(r"\bcuda\b|nvidia driver", f"{error} {line}", re.IGNORECASE)
    return bool(speaks_of_cuda) and not is_mistake(error)


def _passes_for_cuda(tensor: Tensor) -> bool:
    """Many wrappers assert `x.is_cuda`, and some fall back to plain torch, unjudged, without it.

    So where the CPU stands in for a GPU, only torch and Triton are told the truth.
    """
    asker = sys._getframe(1).f_globals.get("__name__", "").partition(".")[0]
    return asker not in ("torch", "triton") or tensor.device.type == "cuda"
