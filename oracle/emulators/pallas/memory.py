"""Checks on the simulator's accesses to memory: poison, bounds, races and the budget.

Cores and DMAs make them. A DMA happens only when something waits on its semaphore.
"""

import re
import threading
import traceback
from typing import Any

import jax
import numpy as np
from jax._src.pallas.mosaic.interpret import interpret_pallas_call as simulator
from jax._src.pallas.mosaic.interpret.utils import to_range

from oracle.model.memory import POISONS
from oracle.model.problem import Kind, Problem

from ..triton import budget
from .watch import IN_BLOCK_SPEC, call, cannot_model, give_up, place, place_at

MOST_ACCESSES = 10_000  # in any call: the race detector's time may grow as their square
TINY = 256  # input elements. Such a case has no budget, so that an endless loop is a hang.
_SHARED_BLOCK = (
    'two cores write one block of an output: look for a "parallel" axis of the grid that its '
    "index_map ignores"
)
_accessed = threading.local()  # `.part` is a buffer's key and a range of it


def poisoned(original: Any, shape: tuple[int, ...], dtype: np.dtype, mode: str) -> Any:
    """Poison a new buffer as the kernel runs, so that one compilation serves both poisons."""
    if jax.dtypes.itemsize_bits(dtype) < 8 or dtype == np.bool_:
        return original(shape, dtype, mode)
    element = jax.pure_callback(lambda: _poison(dtype), jax.ShapeDtypeStruct((), dtype))
    return jax.numpy.full(shape, element)


def within_views(original: Any, transforms: Any) -> Any:
    """Refuse an index that is negative or past a view. JAX checks only the buffer's end."""
    for depth, transform in enumerate(transforms):
        for index, length in zip(transform.indices, transform.shape, strict=True):
            start, size = int(getattr(index, "start", index)), int(getattr(index, "size", 1))
            last = start + (size - 1) * getattr(index, "stride", 1)
            is_past = depth and isinstance(length, int) and last >= length
            if size and (start < 0 or is_past):
                raise IndexError(f"Out-of-bounds index {min(start, 0) or last} of {length}")
    return original(transforms)


def on_access(original: Any, *args: Any, source_info: Any = None) -> None:
    is_allowed = budget.allows_an_access(MOST_ACCESSES)
    if call.elements > TINY:
        if not is_allowed:
            give_up(Kind.OVER_BUDGET, "too much work for the TPU simulator")
        budget.on_progress()
    _accessed.part = args[-2:]
    original(*args, source_info=source_info)


def on_race(report: str) -> None:
    accesses = re.findall(r"^  (read|write) of \('(\w+)'(.*)$", report, re.MULTILINE)
    later, earlier = (f"a {verb} {_place_in(rest)[0]}" for verb, _, rest in accesses)
    if later == earlier == "a write for a BlockSpec":
        # A kernel may use an output as scratch, and drop it. So let it run on, with poison there.
        key, part = _accessed.part
        content = simulator._get_shared_memory().mem[key].content  # type: ignore[attr-defined]
        content[part], call.suspect = _poison(content.dtype), Problem(Kind.RACE, _SHARED_BLOCK)
        return
    message = f"{later} races with {earlier}, in {_space(accesses[0][1])}"
    line = _place_in(accesses[0][2])[1] or _place_in(accesses[1][2])[1]
    message += ": no wait or barrier orders them"
    call.problems.append(Problem(Kind.RACE, message, line=line))


def on_failed(original: Any, memory: Any, error: Exception, *args: Any, **kwargs: Any) -> None:
    frames = [frame.f_locals for frame, _ in traceback.walk_tb(error.__traceback__)]
    source_info = next((own["source_info"] for own in frames[::-1] if "source_info" in own), None)
    (where, line), name = place(source_info), type(error).__name__
    if str(error).startswith("Out-of-bounds"):
        problem = Problem(Kind.OUT_OF_BOUNDS, f"{where}: {_readable(str(error))}", line=line)
    elif str(error).startswith("Revisited block"):
        problem = Problem(Kind.RACE, f"{_readable(str(error))} A TPU does not read it in again.")
    elif cannot_model(error):
        problem = Problem(Kind.UNSUPPORTED, f"the TPU simulator cannot run it: {where}: {error!r}")
    else:
        problem = Problem(Kind.EXCEPTION, f"{where}: {name}: {error}", line=line, error_type=name)
    call.problems.append(problem)
    original(memory, error, *args, **kwargs)


def start_dma(original: Any, semaphore: Any, task: Any, core: int) -> None:
    """Queue a DMA. Those that share a semaphore may end in any order: one for each poison."""
    source = to_range(task.__self__.src_transforms)
    if any(isinstance(index, slice) and index.start == index.stop for index in source):
        return
    call.awaited.add(semaphore)
    with semaphore.cv:
        original(semaphore, task, core)
        if call.poison == POISONS[0]:
            semaphore.tasks[core].insert(0, semaphore.tasks[core].pop())


def wait(original: Any, semaphore: Any, value: int, core: int, **options: Any) -> None:
    if semaphore.num_cores == 1:  # so nothing else will come to signal it
        while semaphore.read(core) < value and semaphore.tasks[core]:
            semaphore.tasks[core].pop()()
        if semaphore.read(core) < value:
            where, line = place(options["logging_info"].source_info)
            message = f"the wait {where} is for more than its semaphore will ever hold"
            give_up(Kind.HANG, message, line)
    if value:
        original(semaphore, value, core, **options)
    if semaphore.num_cores == 1 and not (semaphore.read(core) or semaphore.tasks[core]):
        call.awaited.discard(semaphore)
        if not call.awaited:  # nothing so far can race any more, so spare the detector its search
            races: Any = simulator.races
            races.reads.clear()
            races.writes.clear()


def at_exit(original: Any, *args: Any) -> Any:
    """Check that the kernel has waited for each DMA, and left every semaphore at zero."""
    memory: Any = simulator._get_shared_memory()
    semaphores = [*memory.sem.values(), *memory.fixed_id_sem.values()]
    for copy in (task.__self__ for own in semaphores for tasks in own.tasks for task in tasks):
        if copy.state.name != "COMPLETED":
            where, line = place(copy.source_info)
            message = f"nothing waits for the DMA that starts {where}"
            call.problems.append(Problem(Kind.RACE, message, line=line))
    if any(own.count_by_core.any() for own in semaphores):
        call.problems.append(Problem(Kind.RACE, "the kernel ends with a semaphore still signalled"))
    return original(*args)


def _poison(dtype: np.dtype) -> np.ndarray:
    return np.full(np.dtype(dtype).itemsize, call.poison, np.uint8).view(dtype).reshape(())


def _place_in(line: str) -> tuple[str, str | None]:
    found = re.search(r"from \(?\d+, \d+\)?,? (.+?):(\d+)", line)
    return place_at(found[1], found[2]) if found else IN_BLOCK_SPEC


def _space(name: str) -> str:
    return name.upper().replace("ANY", "HBM")


def _readable(message: str) -> str:
    message = re.sub(r"slice\((-?\d+), (-?\d+), \w+\)", r"\1:\2", message)
    message = re.sub(r"\[\((.*?),?\)\]", r"[\1]", message).replace(" .", ".")
    return re.sub(r"\(\d+ \d+ (\w+) \d+\)", lambda found: _space(found[1]), message)
