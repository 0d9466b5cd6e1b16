"""Finding many answers, and sharing them among jobs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from functools import partial
from pathlib import Path

from oracle.declare.targets import Check
from oracle.engine import Engine
from oracle.errors import OracleError
from oracle.gate.settings import Settings
from oracle.model.problem import NOT_FAILURES
from oracle.model.result import Result
from oracle.parallel import Job, JobLost, JobSetup, Send, run_together
from oracle.parallel.cluster import cluster_jobs
from oracle.parallel.local import local_jobs
from oracle.worker.answers.loading import Answer

from .problem import BenchmarkProblem, Unusable, lines_of, read_bytes
from .problem_judge import ProblemJudge
from .records import Options

MOST_LOSSES = 2  # of a job under one answer, since the first may have been chance
Found = Answer | Unusable
Numbered = tuple[int, Found]


def find_answers(problem: BenchmarkProblem, paths: Sequence[Path], own: Path) -> list[Found]:
    """The answers in these files, folders and JSON Lines files. `own` is the problem's file."""
    answers: list[Found] = []
    for path in paths:
        files = [path]
        if path.is_dir():
            inside = sorted(path.rglob(f"*{problem.answer_suffix}"))
            shown = (x for x in inside if not any(n[0] == "." for n in x.relative_to(path).parts))
            others = (x for x in shown if x.resolve() != own.resolve() and x.stem != "__init__")
            files = [x for x in others if x.is_file()]
        found = [x for file in files for x in _answers_in(problem, file) if x]
        unread = [x for x in found if isinstance(x, Unusable) and x.problem.kind in NOT_FAILURES]
        if len(unread) == len(found):
            first = "".join(f"; {x.name}: {x.problem.message}" for x in unread[:1])
            raise OracleError(f"{path} holds no answer to {problem.name}{first}")
        answers += found
    return answers


def _answers_in(problem: BenchmarkProblem, path: Path) -> list[Found | None]:
    if path.suffix.lower() == ".jsonl":
        return [problem.answer_in_line(line, place) for place, line in lines_of(path)]
    return [problem.answer_in(read_bytes(path), str(path))]


def jobs_for(
    ray: str | None, count: int | None, say: Callable[[str], None]
) -> AbstractContextManager[list[Job]]:
    if ray:
        return cluster_jobs(ray, [], Settings(), count, say)
    return nullcontext(local_jobs(JobSetup.of([], Settings()), [], count))


def judged_in_jobs(
    jobs: Sequence[Job], problem: BenchmarkProblem, options: Options, answers: Sequence[Numbered]
) -> Iterator[tuple[int, Result]]:
    """Each job takes its share in one task, so that it works out the bounds only once."""
    shares = {id(job): list(answers[n :: len(jobs)]) for n, job in enumerate(jobs)}

    def work(job: Job) -> Iterator[tuple[int, Result]]:
        left, losses = shares[id(job)], 0
        while left:
            try:
                for event in job.run(partial(_judge_share, problem, options, len(jobs), left)):
                    left, losses = left[1:], 0
                    yield event
                return
            except JobLost as error:
                if (losses := losses + 1) == MOST_LOSSES:
                    (index, answer), left, losses = left[0], left[1:], 0
                    yield (
                        index,
                        Result(problem.name, answer.name, "inconclusive", reason=str(error)),
                    )

    with closing(run_together(jobs, work)) as events:
        yield from filter(None, events)


def _judge_share(
    problem: BenchmarkProblem,
    options: Options,
    jobs: int,
    answers: Sequence[Numbered],
    engine: Engine,
    checks: list[Check],
    send: Send,
) -> None:
    judge = ProblemJudge(problem, options, jobs)
    for index, answer in answers:
        send((index, judge.result_of(answer)))
