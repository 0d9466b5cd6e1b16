"""Large arrays reach a worker whole, with no more sent than they hold."""

from concurrent.futures import ThreadPoolExecutor
from multiprocessing import Pipe

import numpy as np
import pytest

from oracle.model.dtypes import DTYPES
from oracle.model.folding import Strip, held_values, steps_for, strip_length
from oracle.worker import transport
from oracle.worker.transport import Channel


@pytest.fixture
def carried(monkeypatch):
    monkeypatch.setattr(transport, "LARGE", 2**10)
    monkeypatch.setattr(transport, "MOST_KEPT", 2**22)
    ends = Pipe()
    ours, theirs = map(Channel, ends)
    with ends[0], ends[1], ThreadPoolExecutor(1) as sender:
        yield lambda message: sender.submit(ours.send, message) and theirs.receive()


def test_arrays_of_any_layout_and_type_arrive(carried):
    x = np.arange(2**18).reshape(64, 64, 64)
    arrays = [
        x,
        x.T,
        x[::-2],
        (x % 4).astype(DTYPES["float8_e5m2"]),
        np.broadcast_to(x[0], x.shape),
    ]
    for sent, found in zip(arrays, carried(arrays), strict=True):
        assert found.dtype == sent.dtype
        np.testing.assert_array_equal(found, sent)


def test_an_array_is_sent_again_only_once_others_have_pushed_it_out(carried):
    first, *others = (np.full(2**18, n) for n in range(3))
    kept = carried(first)
    assert carried({"again": first})["again"] is kept
    assert [x[0] for x in carried(others)] == [1, 2]
    assert (again := carried(first)) is not kept and not again.any()


def test_a_folded_array_stays_folded_and_no_two_of_its_rows_are_alike(carried):
    steps = steps_for(shape := (128, 2**14, 2**14))
    strip = np.arange(strip_length(shape, steps), dtype=np.int32)
    found = carried(Strip(strip, shape, steps).folded())
    assert found.shape == shape and held_values(found).size == strip.size < 2**22
    assert found[5, 6, 7] == np.dot([5, 6, 7], steps)
    assert len(np.unique(found[:, :, 0])) > found[:, :, 0].size / 2
