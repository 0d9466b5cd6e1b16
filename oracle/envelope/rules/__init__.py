"""One rule for each JAX primitive. To support another, add its entry to the file of its kind."""

from importlib import import_module
from pkgutil import iter_modules

from .rule import Rule

_FILES = [import_module(f".{x.name}", __name__) for x in iter_modules(__path__) if x.name != "rule"]
RULES: dict[str, Rule] = {name: rule for file in _FILES for name, rule in file.RULES.items()}
