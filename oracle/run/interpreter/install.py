"""Turning the corrected interpreter on, for the rest of the process."""

import os
import sys
from importlib import import_module

from oracle.errors import OracleError

_CORRECTIONS = "shortcuts accesses arithmetic assembly dots floats host launch libdevice replay"


def interpret_triton() -> None:
    """From now on, this process runs Triton kernels on the CPU, in the corrected interpreter.

    Call it before Triton is first imported: its own functions are compiled or not from then.
    """
    if (triton := sys.modules.get("triton")) and not triton.knobs.runtime.interpret:
        raise OracleError("call interpret_triton() before anything imports Triton")
    os.environ["TRITON_INTERPRET"] = "1"
    for corrections in _CORRECTIONS.split():
        import_module(f".{corrections}", __package__)
