"""What the envelope's tests compute with."""

import ml_dtypes
import numpy as np

from oracle.envelope.allowances import rewritten
from oracle.graph.tracing import trace

BF16 = np.dtype(ml_dtypes.bfloat16)


def traced(*args, **options):
    return rewritten(trace(*args, **options))


def fuzzy(x):
    """A value that rounding leaves open, so that the interval form of a rule is used."""
    return x * 1.1 / 1.1
