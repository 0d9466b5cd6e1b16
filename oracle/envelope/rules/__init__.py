"""One rule for each JAX primitive. To support another, add its entry to the file of its kind."""

from importlib import import_module

from .rule import Rule

_KINDS = (
    "arithmetic", "functions", "trigonometry", "special", "logic", "bits", "casts", "moves",
    "gather", "scatter", "reductions", "ordering", "matmul", "convolution", "residuals",
)  # fmt: skip

RULES: dict[str, Rule] = {
    primitive: rule
    for kind in _KINDS
    for primitive, rule in import_module(f".{kind}", __name__).RULES.items()
}

__all__ = ["RULES", "Rule"]
