"""What must be true of a subject beyond right values, such as the same bits in any batch.

To add a property, add a file here with a subclass of `base.Property`. It is found by itself.
"""

import pkgutil
from functools import cache
from importlib import import_module

from oracle.declare.targets import Check

from .base import Property, SecondWorker


def properties_of(check: Check, second_worker: SecondWorker | None) -> tuple[Property, ...]:
    """Those that apply to a subject, in the order in which they are tested."""
    return tuple(own for sort in _sorts() for own in sort.of(check, second_worker))


@cache
def _sorts() -> list[type[Property]]:
    for module in pkgutil.iter_modules(__path__):
        import_module(f".{module.name}", __name__)
    return sorted(Property.__subclasses__(), key=lambda sort: (sort.rank, sort.__name__))
