"""One rule for each JAX primitive. To support another, add its entry to the file of its kind."""

from . import (
    arithmetic,
    bits,
    casts,
    functions,
    indexing,
    logic,
    matmul,
    moves,
    reductions,
    residuals,
)
from .rule import Rule

_FILES = arithmetic, bits, casts, functions, indexing, logic, matmul, moves, reductions, residuals

RULES: dict[str, Rule] = {name: rule for file in _FILES for name, rule in file.RULES.items()}

__all__ = ["RULES", "Rule"]
