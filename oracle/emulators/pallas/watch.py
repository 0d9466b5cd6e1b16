"""The problems found in one call. They are kept here, since XLA lets no exception through."""

import traceback
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import jax
from jax._src import dispatch, source_info_util
from jax.experimental.pallas import tpu as pltpu

from oracle.errors import short_path
from oracle.model.problem import Kind, Problem, Stop, source_line

IN_BLOCK_SPEC = "for a BlockSpec", None  # the copies that one asks for have no line


@dataclass
class CallState:
    poison: int = 0
    elements: int = 0  # in its inputs
    problems: list[Problem] = field(default_factory=list)
    suspect: Problem | None = None  # a race that is a fault only if a result depends on it
    awaited: set[Any] = field(default_factory=set)  # the semaphores of the DMAs in flight


call = CallState()


@contextmanager
def watched(poison: int) -> Iterator[None]:
    call.poison, call.problems, call.suspect, call.awaited = poison, [], None, set()
    try:
        with chip():
            yield
        jax.effects_barrier()
    except BaseException:
        with suppress(Exception):
            jax.effects_barrier()
        dispatch.runtime_tokens.clear()  # or every later call would raise this one's error
        pltpu.reset_tpu_interpret_mode_state()
        if not call.problems:
            raise
    if call.problems:
        raise Stop.of(call.problems[0])


def give_up(kind: Kind, message: str, line: str | None = None) -> None:
    call.problems.append(Problem(kind, message, line=line))
    raise RuntimeError(message)  # only for an Exception does the simulator stop its other core


def chip() -> AbstractContextManager[Any]:
    """Describe a TPU v5p to any kernel that asks what it runs on."""
    own = jax.sharding.AbstractDevice(device_kind="TPU v5p", num_cores=2, platform="tpu")
    return jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), (), abstract_device=own))


def cannot_model(error: Exception) -> bool:
    """Whether the simulator has met something that it lacks. A fault it reports in other ways."""
    where = traceback.extract_tb(error.__traceback__)[-1].filename
    is_its_own = "/mosaic/interpret/" in where or "/oracle/emulators/pallas/" in where
    lacks = isinstance(error, NotImplementedError | AssertionError | AttributeError | TypeError)
    return (lacks and is_its_own) or "not found for platform cpu" in str(error)


def place(source_info: Any) -> tuple[str, str | None]:
    """Where an operation is in the user's source: in words, and as a `Problem.line`."""
    frame = source_info and source_info_util.user_frame(source_info.traceback)
    return place_at(frame.file_name, frame.start_line) if frame else IN_BLOCK_SPEC


def place_at(file: str, number: int | str) -> tuple[str, str | None]:
    return f"at {short_path(file)}:{number}", source_line(file, number)
