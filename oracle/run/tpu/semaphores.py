"""DMAs and their semaphores. A DMA happens only when something waits on its semaphore."""

from typing import Any

from jax._src.pallas.mosaic.interpret import interpret_pallas_call as simulator
from jax._src.pallas.mosaic.interpret.utils import to_range

from ..messages import Problem
from ..poison import POISONS
from .watch import call, give_up, place


def start(original: Any, semaphore: Any, task: Any, core: int) -> None:
    """DMAs that share a semaphore may end in any order: here one way under each poison."""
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
            where = place(options["logging_info"].source_info)
            give_up("hang", f"the wait {where} is for more than its semaphore will ever hold")
    if value:
        original(semaphore, value, core, **options)
    if semaphore.num_cores == 1 and not (semaphore.read(core) or semaphore.tasks[core]):
        call.awaited.discard(semaphore)
        if not call.awaited:  # nothing so far can race any more, so spare the detector its search
            races: Any = simulator.races
            races.reads.clear()
            races.writes.clear()


def at_exit(original: Any, *args: Any) -> Any:
    """A kernel must leave every semaphore at zero."""
    memory: Any = simulator._get_shared_memory()
    semaphores = [*memory.sem.values(), *memory.fixed_id_sem.values()]
    for copy in (task.__self__ for own in semaphores for tasks in own.tasks for task in tasks):
        if copy.state.name != "COMPLETED":
            message = f"nothing waits for the DMA that starts {place(copy.source_info)}"
            call.problems.append(Problem("race", message))
    if any(own.count_by_core.any() for own in semaphores):
        call.problems.append(Problem("race", "the kernel ends with a semaphore still signalled"))
    return original(*args)
