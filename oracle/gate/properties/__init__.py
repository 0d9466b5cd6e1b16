"""What must be true of a subject beyond right values, such as the same bits in any batch.

To add a property, add a file here with a subclass of `base.Property`. It is found by itself.
"""

import pkgutil
from importlib import import_module

from oracle.declare.targets import Check
from oracle.errors import about, require_known

from .base import Property, SecondWorker


def properties_of(check: Check, second_worker: SecondWorker | None) -> tuple[Property, ...]:
    """Those that apply to a subject, in the order in which they are tested."""
    for module in pkgutil.iter_modules(__path__):
        import_module(f".{module.name}", __name__)
    sorts = sorted(Property.__subclasses__(), key=lambda sort: (sort.rank, sort.__name__))
    known = ["cuda_graph", *(sort.claim for sort in sorts if sort.claim)]  # a guard tests the first
    known += [f"batch_invariant:{dim}" for dim in check.op.dims]
    with about(f"{check.op.name} / {check.subject.name}"):
        require_known("claim", check.subject.claims, known)
        return tuple(own for sort in sorts for own in sort.of(check, second_worker))
