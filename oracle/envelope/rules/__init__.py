"""One rule for each JAX primitive. To support another, add its entry to the file of its kind."""

from importlib import import_module

from .rule import Rule

_FILES = ["arithmetic", "bits", "casts", "functions", "indexing", "logic", "matmul", "moves"]
_FILES += ["reductions", "residuals", "scatters"]

RULES: dict[str, Rule] = {
    primitive: rule
    for file in _FILES
    for primitive, rule in import_module(f".{file}", __name__).RULES.items()
}
