"""Sending a request to a worker. Its large arrays go beside the pickle, and only once."""

import io
import pickle
from collections import deque
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from oracle.model.folding import Strip, held_values, strip_of
from oracle.model.memory import place

LARGE = 2**24  # bytes, in one array
MOST_KEPT = 2**30  # bytes of the latest such arrays, that both ends keep


class Channel:
    """One end of a connection. An array that has been sent must not change."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._kept: deque[np.ndarray] = deque()

    def send(self, message: object) -> None:
        new: list[np.ndarray] = []

        def number_of(value: object) -> int | None:
            if type(value) is not np.ndarray or value.nbytes < LARGE:
                return None
            if not any(x is value for x in (*self._kept, *new)):
                new.append(value)
            return [x is value for x in (*self._kept, *new)].index(True)

        pickler = pickle.Pickler(body := io.BytesIO(), pickle.HIGHEST_PROTOCOL)
        pickler.persistent_id = number_of  # type: ignore[method-assign]
        pickler.dump(message)
        strips = [*map(_as_strip, new)]
        outlines = [(x.values.size, x.values.dtype, x.shape, x.steps) for x in strips]
        self._connection.send((outlines, body.getvalue()))
        with open(self._connection.fileno(), "wb", closefd=False) as socket:
            for strip in strips:
                socket.write(strip.values.view(np.uint8).data)
        self._keep(new)

    def receive(self) -> Any:
        outlines, body = self._connection.recv()
        new = [Strip(self._read(size, dtype), *own).folded() for size, dtype, *own in outlines]
        unpickler = pickle.Unpickler(io.BytesIO(body))
        unpickler.persistent_load = [*self._kept, *new].__getitem__  # type: ignore[method-assign]
        self._keep(new)
        return unpickler.load()

    def _read(self, size: int, dtype: np.dtype) -> np.ndarray:
        values = np.empty(size, dtype)
        rest = values.view(np.uint8).data
        with open(self._connection.fileno(), "rb", buffering=0, closefd=False) as socket:
            while rest:
                if not (count := socket.readinto(rest)):
                    raise EOFError
                rest = rest[count:]
        return values

    def _keep(self, arrays: list[np.ndarray]) -> None:
        self._kept += arrays
        while sum(held_values(x).nbytes for x in self._kept) > MOST_KEPT:
            self._kept.popleft()


def _as_strip(array: np.ndarray) -> Strip:
    if strip := strip_of(array):
        return strip
    return Strip(array.ravel(), array.shape, place("contiguous", array.shape).strides)
