"""Takes a function from one of Triton's tutorials, which run their benchmarks if imported.

TRITON_TUTORIALS names the folder python/tutorials of Triton's source.
"""

import ast
import dis
import os
from functools import cache
from pathlib import Path
from types import CodeType


@cache
def from_tutorial(number, name):
    """Run the file's statements that define `name`, and those that they need, unchanged."""
    path = next(Path(os.environ["TRITON_TUTORIALS"]).resolve().glob(f"{number:02}-*.py"))
    statements = ast.parse(path.read_text()).body
    codes = [compile(ast.Module([own], []), str(path), "exec") for own in statements]
    end = next(index for index, code in enumerate(codes) if name in _bound_by(code))
    needed, kept = {name}, []
    while kept != (kept := [code for code in codes[: end + 1] if _bound_by(code) & needed]):
        needed = needed.union(*map(_read_by, kept))
    scope = {"__name__": f"tutorial_{number}"}
    for code in kept:
        exec(code, scope)
    return scope[name]


def _bound_by(code):
    return {own.argval for own in dis.get_instructions(code) if own.opname == "STORE_NAME"}


def _read_by(code):
    loads = (
        own for own in dis.get_instructions(code) if own.opname in ("LOAD_NAME", "LOAD_GLOBAL")
    )
    inner = (_read_by(own) for own in code.co_consts if isinstance(own, CodeType))
    return {own.argval for own in loads}.union(*inner)
