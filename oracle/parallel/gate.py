"""`oracle check --jobs`: each job takes the next check that no other has."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from typing import Any

from oracle.declare.targets import Check
from oracle.engine import Engine
from oracle.gate.settings import Settings
from oracle.gate.subject_run import OnFault, Progress
from oracle.model.result import Result

from . import Job, Setup, Tell, together
from .local import local_jobs, usual_count


def run_in_jobs(
    checks: Sequence[Check],
    settings: Settings,
    count: int | None,
    progress: Progress,
    on_fault: OnFault,
) -> Iterator[tuple[int, Result]]:
    """Each result, with the place of its check, as it is finished. One job is this process."""
    count = min(count or usual_count(checks), len(checks))
    if count <= 1:
        with Engine(settings) as engine:
            yield from enumerate(engine.run(checks, progress, on_fault))
        return
    waiting = deque(range(len(checks)))

    def work(job: Job) -> Iterator[tuple[str, int, Any]]:
        with suppress(IndexError):
            while True:
                yield from job.run(partial(_judge, waiting.popleft()))

    jobs = local_jobs(Setup.of(checks, settings), checks, count)
    with closing(together(jobs, work)) as events:
        for what, index, news in filter(None, events):
            if what == "progress":
                progress(checks[index], *news)
            elif what == "fault":
                on_fault(checks[index], news)
            else:
                yield index, news


def _judge(index: int, engine: Engine, checks: list[Check], tell: Tell) -> None:
    (result,) = engine.run(
        [checks[index]],
        lambda _, *counts: tell(("progress", index, counts)),
        lambda _, so_far: tell(("fault", index, so_far)),
    )
    tell(("result", index, result))
