"""Functions from outside the IR: inline PTX, and libdevice's."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from ..faults import unsupported
from ..ir import Op
from .arithmetic import unsigned
from .floats import nearest_tf32
from .kinds import Builder, Function
from .libdevice import model

# Inline PTX can be run if it is one of these instructions, on float32.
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
# The IR's integers have no sign, so the symbol says which operands and results are unsigned.
_TAKES_UNSIGNED, _GIVES_UNSIGNED = re.compile(r"__nv_u"), re.compile(r"__nv_u(?!\w+2)|2u")


def _flushed(x: np.ndarray) -> np.ndarray:
    return np.where(np.abs(x) < np.finfo(np.float32).tiny, 0 * x, x)


def _assembly(op: Op) -> Function:
    text = op.text("asm_string")
    match = _FORM.fullmatch("".join(text.split()))
    on_float32 = all(x.type.dtype == np.float32 for x in (*op.operands, *op.results))
    is_single = op.number("packed_element") == len(op.results) == 1

    def run(*operands: Any) -> np.ndarray:
        if not (match and match[1] in _INSTRUCTIONS and on_float32 and is_single):
            raise unsupported(f"the inline assembly {' '.join(text.split())[:60]!r}")
        flush = _flushed if match[2] else np.ascontiguousarray
        return flush(_INSTRUCTIONS[match[1]](*map(flush, operands[: 2 if match[3] else 1])))

    if text.startswith("griddepcontrol."):  # there is never an earlier launch to wait for
        return lambda: np.zeros(1, op.type.dtype)
    return run


def _libdevice(op: Op) -> Function:
    symbol, dtype = op.text("symbol"), op.type.dtype
    gives = np.dtype(f"u{dtype.itemsize}") if _GIVES_UNSIGNED.search(symbol) else dtype

    def run(*operands: np.ndarray) -> np.ndarray:
        given = map(unsigned, operands) if _TAKES_UNSIGNED.match(symbol) else operands
        return model(symbol)(gives, *np.broadcast_arrays(*given)).view(dtype)

    return run


def has_side_effects(op: Op) -> bool:
    return op.name in PURE and not op.has("pure")


PURE: dict[str, Builder] = {
    "tt.elementwise_inline_asm": _assembly,
    "tt.extern_elementwise": _libdevice,
}
