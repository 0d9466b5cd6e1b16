"""Runs every right kernel on many cases, and counts the alarms. There must be none.

    python -m benchmarks.false_alarms [--op NAME] [--seeds N...] [--jobs N] [--gpu]

For each op and seed it takes the gate's recipes, and runs each small one again with other values
and layouts. An op's subjects share the cases, and so the envelopes. Each finished op and seed is
added to the log, and a run that is started again skips those.
"""

import argparse
import json
import multiprocessing
import random
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import dataclass, field, replace
from fnmatch import fnmatch
from itertools import chain
from pathlib import Path

from oracle.cases import Domain
from oracle.cases.fill import with_layouts
from oracle.cases.recipes import RANDOM_ELEMENTS
from oracle.cases.repeat import make_case
from oracle.cases.space import RecipeSpace
from oracle.cases.sweep import gate_recipes, second_looks
from oracle.declare.targets import Check
from oracle.declare.tolerance_file import policy_for
from oracle.envelope.evidence import Evidence
from oracle.envelope.expected import Expected
from oracle.errors import OracleError, TooLarge
from oracle.gate.emulator import MOST_STEPS
from oracle.gate.requests import load_request
from oracle.gate.runner import Runner
from oracle.gate.sweeper import MOST_ELEMENTS
from oracle.model.case import Case, Recipe
from oracle.model.problem import Kind, Problem
from oracle.storage.case_files import encode_case
from oracle.worker.client import Worker

from .loading import KERNELS, checks_by_op

MOST_SAVED = 4  # alarms, for each subject and seed


@dataclass(frozen=True)
class Plan:
    """`variants` are the runs of each small recipe beyond its first. `cases` thins the recipes."""

    out: Path
    variants: int = 8
    cases: int | None = None
    gpu: bool = False
    subjects: str = "*"
    target: Path = KERNELS


@dataclass
class Tally:
    runner: Runner
    device: str
    evidence: Evidence = field(default_factory=Evidence)
    cases: int = 0
    left_out: Counter[str] = field(default_factory=Counter)
    alarms: list[str] = field(default_factory=list)

    def record(self) -> dict:
        return {
            "subject": self.runner.check.subject.name,
            "device": self.device + " (Triton interpreter)" * bool(self.runner.history.most_steps),
            "cases": self.cases,
            "left_out": self.left_out,
            "unproven": self.evidence.unproven,
            "alarms": self.alarms,
        }


def run(checks: list[Check], seed: int, plan: Plan, workers: dict) -> list[dict]:
    """One op's subjects on one seed's cases. `workers` are kept for the caller to stop."""
    domain = Domain(checks[0].op, checks[0].subject)  # the first takes all of the op's domain
    space = RecipeSpace(domain)
    tallies = [tally for check in checks if (tally := _open(check, plan, workers))]
    if not tallies:
        return []
    ran: list[Recipe] = []
    again = second_looks(domain, ran, tallies[0].evidence, bool(plan.cases))
    for recipe in chain(gate_recipes(domain, seed, plan.cases), chain.from_iterable(again)):
        if cases := list(_cases(space, recipe, plan)):
            ran.append(recipe)
        envelopes: dict[tuple, Expected] = {}
        for tally in tallies:
            tally.runner.worker.open(load_request(tally.runner.check))
            for case in cases:
                _judge(tally, case, envelopes, plan.out / f"{seed}")
    return [tally.record() for tally in tallies]


def _open(check: Check, plan: Plan, workers: dict) -> Tally | None:
    subject = check.subject
    if not fnmatch(subject.name, plan.subjects) or (plan.gpu and subject.device):
        return None
    key = subject.framework, subject.device
    workers[key] = worker = workers.get(key) or Worker(*key)
    ready = worker.open(load_request(check))
    if isinstance(ready, Problem) and ready.kind != Kind.MISSING:
        raise OracleError(f"{check.op.name} / {subject.name}: {ready.message}")
    if isinstance(ready, Problem) or ready.accelerated != plan.gpu:
        return None
    runner = Runner.of(check, policy_for(check.op, None), worker, 120, budget=MOST_STEPS)
    return Tally(runner, ready.device)


def _cases(space: RecipeSpace, recipe: Recipe, plan: Plan) -> Iterator[Case]:
    domain = space.domain
    rng, elements = random.Random(recipe.seed), domain.elements(recipe.dims, recipe.scalars)
    recipes = [recipe]
    for _ in range(plan.variants if elements <= RANDOM_ELEMENTS else 0):
        values = {name: rng.choice(own) for name, own in space.families.items()}
        layouts = {n: rng.choice(own) for n, own in domain.subject.layouts.items()}
        layouts = {n: x for n, x in layouts.items() if rng.random() < 0.2}
        recipes.append(replace(recipe, values=values, layouts=layouts, seed=rng.getrandbits(32)))
    for each in recipes if elements <= MOST_ELEMENTS else ():
        if plan.gpu:  # far rows take gigabytes, and many jobs share the device
            each = replace(each, layouts={n: x for n, x in each.layouts.items() if x != "far"})
        try:
            yield make_case(domain, each, MOST_ELEMENTS)
        except TooLarge:
            return


def _judge(tally: Tally, case: Case, envelopes: dict[tuple, Expected], out: Path) -> None:
    runner, check, shared = tally.runner, tally.runner.check, id(case)
    if not runner.domain.holds(case):
        case = with_layouts(check.subject, runner.graph(case), case, {})
    if not runner.domain.holds(case):
        return
    expected = runner.expect(case)
    expected = envelopes.setdefault((shared, *expected.tolerances.values()), expected)
    attempt = runner.attempt(case, warm_up=tally.cases % 8 == 0, expected=expected)
    tally.runner = runner.after(attempt)
    if attempt.problem is None:
        tally.cases += 1
        tally.evidence.add(attempt.expected, attempt.result)
    elif not attempt.failed:
        tally.left_out[attempt.problem.kind.value] += 1
    else:
        tally.cases += 1
        shapes = ", ".join(f"{n} {x.dtype}{list(x.shape)}" for n, x in case.arrays.items())
        text = f"{shapes} {dict(case.scalars)}: {attempt.problem.kind}: {attempt.problem.message}"
        if len(tally.alarms) < MOST_SAVED:
            path = out / f"{check.op.name}-{check.subject.name}-{len(tally.alarms)}.safetensors"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(encode_case(check.op.name, case))
            text += f" ({path})"
        tally.alarms.append(" ".join(text.split()))


def _job(op: str, seed: int, plan: Plan) -> dict:
    workers: dict = {}
    try:
        checks = checks_by_op(plan.target)[op]
        return {"op": op, "seed": seed, "subjects": run(checks, seed, plan, workers)}
    finally:
        for worker in workers.values():
            worker.stop()


def report(entries: list[dict]) -> bool:
    """Print a table of the log, and say whether it is clean."""
    rows = defaultdict(list)
    for entry in entries:
        for record in entry["subjects"]:
            rows[entry["op"], record["subject"], record["device"]].append(record)
    print("| op | subject | device | cases | left out | alarms |\n|---|---|---|---|---|---|")
    cases, problems = 0, []
    for (op, subject, device), records in sorted(rows.items()):
        count = sum(record["cases"] for record in records)
        left_out = sum((Counter(record["left_out"]) for record in records), Counter())
        alarms = [alarm for record in records for alarm in record["alarms"]]
        print(f"| {op} | {subject} | {device} | {count} | {dict(left_out) or ''} | {len(alarms)} |")
        cases += count
        problems += [f"{op} / {subject}: {alarm[:400]}" for alarm in alarms[:MOST_SAVED]]
        if not count or all(record["unproven"] for record in records):
            problems.append(f"{op} / {subject}: inconclusive")
    print(*problems, sep="\n")
    print(f"{len(rows)} subjects of {len({op for op, *_ in rows})} ops, {cases} cases")
    return not problems


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("target", nargs="?", type=Path, default=KERNELS, help="other right kernels")
    parser.add_argument("--op", action="append")
    parser.add_argument("--subjects", default="*", help="a pattern, such as 'torch*'")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--variants", type=int, default=Plan.variants)
    parser.add_argument("--cases", type=int, help="recipes for each op; by default the gate's all")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--gpu", action="store_true", help="the subjects that run on a GPU")
    parser.add_argument("--out", type=Path, default=Path(".oracle/false_alarms"))
    options = parser.parse_args()
    plan = Plan(
        options.out, options.variants, options.cases, options.gpu, options.subjects, options.target
    )

    log = options.out / "log.jsonl"
    log.parent.mkdir(parents=True, exist_ok=True)
    entries = [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []
    done = {(entry["op"], entry["seed"]) for entry in entries}
    todo = [(op, seed) for seed in options.seeds for op in options.op or checks_by_op(plan.target)]
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        jobs = [pool.submit(_job, *job, plan) for job in todo if job not in done]
        for job in as_completed(jobs):
            entries.append(job.result())
            with log.open("a") as file:
                print(json.dumps(entries[-1]), file=file)
    sys.exit(not report(entries))


if __name__ == "__main__":
    main()
