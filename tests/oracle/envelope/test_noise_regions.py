"""A region's limit follows from how many independent errors it has."""

import numpy as np

from oracle.envelope.noise.conditioning import Leeway
from oracle.envelope.noise.perturbations import DIRECTION_SCALE
from oracle.envelope.noise.spread import Spread

from .values import BF16

ROWS, COLUMNS, ROW = 64, 256, 20


def spread_of(centre, relative_errors):
    errors = centre * relative_errors
    spread = np.sqrt(np.mean(errors * errors, 0))
    directions = (errors / spread * DIRECTION_SCALE).astype(np.int8)
    return Spread(centre, spread, directions, np.dtype(BF16), np.asarray(True), Leeway())


def off_in_one_row(spread, relative_error):
    got = spread.centre.copy()
    got[ROW] *= 1 + relative_error
    return spread.off_region(got)


def test_an_error_that_a_row_shares_may_be_small_in_every_sample():
    """As in a weight's gradient for one token: each row is a multiple of one rounded number."""
    rng = np.random.default_rng(0)
    centre = rng.choice([-0.1, 0.1], (ROWS, COLUMNS))
    centre[ROW] *= 10
    shared = 0.01 * rng.standard_normal((8, ROWS, 1))
    shared[:, ROW, 0] = 0.002 * np.array([1, -1] * 4)
    spread = spread_of(centre, shared + 0.0025 * rng.standard_normal((8, ROWS, COLUMNS)))
    assert off_in_one_row(spread, 0.015) is None  # 1.5 times the usual error
    assert f"[{ROW}, :]" in off_in_one_row(spread, 0.04).text


def test_a_row_of_independent_errors_gets_no_such_room():
    rng = np.random.default_rng(0)
    centre = rng.choice([-1.0, 1.0], (ROWS, COLUMNS))
    spread = spread_of(centre, 0.01 * rng.standard_normal((8, ROWS, COLUMNS)))
    errors = 0.01 * rng.standard_normal(COLUMNS)
    assert off_in_one_row(spread, errors) is None
    assert "in root mean square" in off_in_one_row(spread, 3 * errors).text
