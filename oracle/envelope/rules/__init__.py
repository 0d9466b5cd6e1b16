"""One rule for each JAX primitive. To support another, add its entry to the file of its kind."""

from . import arithmetic, bits, casts, functions, indexing, logic, matmul, moves, sums
from .rule import Rule

RULES: dict[str, Rule] = {
    primitive: rule
    for kind in (arithmetic, bits, casts, functions, indexing, logic, matmul, moves, sums)
    for primitive, rule in kind.RULES.items()
}

__all__ = ["RULES", "Rule"]
