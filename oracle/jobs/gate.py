"""`oracle check --jobs`: each job takes the next check that no other has."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from functools import partial

from oracle.declare.targets import Check
from oracle.engine import Engine, Settings
from oracle.engine.subject_run import Progress
from oracle.judge.verdict import Result

from .local import local_jobs, usual_count
from .process import Job
from .setup import Setup, Tell
from .together import together

_Reached = tuple[int, int]  # a check's cases so far, and in all


def run_in_jobs(
    checks: Sequence[Check], settings: Settings, count: int | None, progress: Progress
) -> Iterator[tuple[int, Result]]:
    """Each result, with the place of its check, as it is finished. One job is this process."""
    count = min(count or usual_count(checks), len(checks))
    if count <= 1:
        with Engine(settings) as engine:
            yield from enumerate(engine.run(checks, progress))
        return
    waiting = deque(range(len(checks)))

    def work(job: Job) -> Iterator[tuple[int, Result | _Reached]]:
        with suppress(IndexError):
            while True:
                yield from job.run(partial(_judge, waiting.popleft()))

    jobs = local_jobs(Setup.of(checks, settings), checks, count)
    with closing(together(jobs, work)) as events:
        for index, news in filter(None, events):
            if isinstance(news, Result):
                yield index, news
            else:
                progress(checks[index], *news)


def _judge(index: int, engine: Engine, checks: list[Check], tell: Tell) -> None:
    for result in engine.run([checks[index]], lambda _, *reached: tell((index, reached))):
        tell((index, result))
