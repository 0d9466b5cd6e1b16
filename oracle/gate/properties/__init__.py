"""What must be true of a subject beyond right values, such as the same bits in any batch.

To add a property, add a file here with a subclass of `base.Property`. It is found by itself.
"""

import pkgutil
from importlib import import_module

from oracle.declare.targets import Check

from .base import Property, SecondWorker


def properties_of(check: Check, second_worker: SecondWorker | None) -> tuple[Property, ...]:
    """Those that apply to a subject, in the order in which they are tested."""
    for module in pkgutil.iter_modules(__path__):
        import_module(f".{module.name}", __name__)
    sorts = sorted(Property.__subclasses__(), key=lambda sort: (sort.rank, sort.__name__))
    return tuple(own for sort in sorts for own in sort.of(check, second_worker))
