"""The ATen ops that have a rule, by name. torch's decompositions lead the others to these."""

from . import elementwise, indexing, moves, products, reductions, windows
from .random import RANDOM
from .rewrites import REWRITES
from .views import VIEWS

OPS = {
    name: rule
    for module in (elementwise, indexing, moves, products, reductions, windows)
    for name, rule in module.OPS.items()
}

__all__ = ["OPS", "RANDOM", "REWRITES", "VIEWS"]
