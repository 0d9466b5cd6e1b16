"""What the envelope's tests compute with."""

import ml_dtypes
import numpy as np

BF16 = np.dtype(ml_dtypes.bfloat16)


def fuzzy(x):
    """A value that rounding leaves open, so that the interval form of a rule is used."""
    return x * 1.1 / 1.1
