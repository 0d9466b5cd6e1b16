"""One rule for each JAX primitive. To support another, add its entry to the file of its kind."""

from importlib import import_module
from pkgutil import iter_modules

from oracle.graph import Node

from .rule import Rule, elementwise

_FILES = [import_module(f".{x.name}", __name__) for x in iter_modules(__path__) if x.name != "rule"]
RULES: dict[str, Rule] = {name: rule for file in _FILES for name, rule in file.RULES.items()}
_IN_PLACE = {"lt", "le", "gt", "ge", "eq", "ne", "bitcast_convert_type"}  # elementwise too


def is_elementwise(node: Node) -> bool:
    """Whether each of its elements comes only of those in the same place in its operands."""
    if node.primitive in _IN_PLACE:
        return all(len(x.shape) in (0, len(node.shape)) for x in node.operands)
    return node.primitive in RULES and RULES[node.primitive].follows is elementwise
