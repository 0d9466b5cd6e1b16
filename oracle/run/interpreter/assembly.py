"""Inline PTX that is one instruction on float32."""

import re
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime.interpreter import InterpreterBuilder

from .faults import unsupported
from .floats import held
from .patching import replaces
from .rounding import nearest_tf32

_INSTRUCTIONS: dict[str, Callable[..., np.ndarray]] = {
    "cos.approx": np.cos,
    "cvt.rna.tf32": nearest_tf32,
    "div.full": np.divide,
    "ex2.approx": np.exp2,
    "lg2.approx": np.log2,
    "rcp.approx": np.reciprocal,
    "rsqrt.approx": lambda x: 1 / np.sqrt(x),
    "sin.approx": np.sin,
    "sqrt.approx": np.sqrt,
    "tanh.approx": np.tanh,
}
_FORM = re.compile(r"\{?([\w.]+?)(\.ftz)?\.f32\$0,\$1(,\$2)?;\}?")  # with no white space


def _flushed(x: np.ndarray) -> np.ndarray:
    return np.where(np.abs(x) < np.finfo(np.float32).tiny, 0 * x, x)


@replaces(InterpreterBuilder)
def create_inline_asm(
    original: Any, self: Any, text: str, _: str, operands: Any, types: Any, pure: bool, pack: int
) -> Any:
    match = _FORM.fullmatch("".join(text.split()))
    on_float32 = all(type.scalar == tl.float32 for type in (*types, *(x.dtype for x in operands)))
    if not (match and match[1] in _INSTRUCTIONS and on_float32 and pack == len(types) == 1):
        raise unsupported(f"the inline assembly {' '.join(text.split())[:60]!r}")
    flush = _flushed if match[2] else np.asarray
    inputs = [flush(x.data) for x in operands[: 2 if match[3] else 1]]
    result = held(flush(_INSTRUCTIONS[match[1]](*inputs)), tl.float32)
    return SimpleNamespace(get_result=lambda index: result)
