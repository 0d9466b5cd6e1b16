"""CUDA streams, as torch shows them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch

from ..messages import Stop

CYCLES_A_SECOND = 1.5e9


class TorchStreams:
    def __init__(self) -> None:
        if not (hasattr(torch.cuda, "_sleep") and hasattr(torch.cuda, "set_stream")):
            raise Stop("missing", f"the guard on streams does not fit torch {torch.__version__}")
        self._caller = torch.cuda.Stream(priority=-1)  # apart from the pool that subjects draw on

    @contextmanager
    def as_caller(self) -> Iterator[None]:
        with torch.cuda.stream(self._caller):
            yield

    def delay(self, seconds: float) -> None:
        torch.cuda._sleep(int(seconds * CYCLES_A_SECOND))

    @contextmanager
    def on_other_streams(self, action: Callable[[], None]) -> Iterator[None]:
        """A subject turns to a stream when it makes it current, or makes it wait for an event."""
        set_stream, wait = torch.cuda.set_stream, torch.cuda.Event.wait

        def visit(stream: Any) -> None:
            if isinstance(stream, torch.cuda.Stream) and stream != self._caller:
                current = torch.cuda.current_stream()
                set_stream(stream)
                action()
                set_stream(current)

        def setting(stream: Any) -> None:
            set_stream(stream)
            visit(stream)

        def waiting(event: Any, stream: Any = None) -> None:
            wait(event, stream)
            visit(stream)

        with (
            patch.object(torch.cuda, "set_stream", setting),
            patch.object(torch.cuda.Event, "wait", waiting),
        ):
            yield
