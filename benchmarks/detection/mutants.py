"""Plants mechanical faults in right Triton kernels, and counts those that the gate catches.

    python -m benchmarks.detection.mutants [--set own|liger|held-out] [--subject OP/NAME] [--jobs N]

Each finished subject is added to the log, and a run that is started again skips those.
"""

import argparse
import json
import multiprocessing
import os
import random
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import oracle

ROOT = Path(__file__).parents[2]
RIGHT = str(ROOT / "benchmarks/right_kernels")
FIELD = str(ROOT / "benchmarks/field_kernels")
UNSEEN = "out_of_bounds", "overflow", "race"  # faults that may leave the values right

# For each op and subject: where it is declared, and how many of its mutants are drawn.
OWN = {
    "attention/triton": (RIGHT, 35),
    "rms_norm/triton": (RIGHT, 25),
    "layer_norm/triton": (RIGHT, 45),
    "softmax/triton": (RIGHT, 35),
    "log_softmax/triton": (RIGHT, 20),
    "gelu/triton": (RIGHT, 40),
    "rope/triton": (RIGHT, 25),
    "matmul/triton": (RIGHT, 25),
    "cumsum/triton": (RIGHT, 15),
    "embedding/triton": (RIGHT, 15),
    "swiglu_qdq/triton": ("oracle.suite", 35),
    "group_advantage/triton": ("oracle.suite", 25),
}
LIGER = {
    "rms_norm/liger": (RIGHT, 25),
    "layer_norm/liger": (RIGHT, 25),
    "softmax/liger": (RIGHT, 15),
    "swiglu/liger": (RIGHT, 15),
    "geglu/liger": (RIGHT, 20),
    "cross_entropy/liger": (RIGHT, 20),
}
HELD_OUT = {
    "gated_rms_norm/fla": (FIELD, 12),
    "l2_norm/fla": (FIELD, 8),
    "token_shift/fla": (FIELD, 8),
    "gated_recurrence/fla": (FIELD, 10),
    "running_sum/scalars": (FIELD, 8),
    "dynamic_tanh/liger": (FIELD, 8),
    "added_rms_norm/liger": (FIELD, 8),
    "rotary/vllm": (FIELD, 10),
    "merge_attention/vllm": (FIELD, 8),
    "scaled_matmul/vllm": (FIELD, 10),
    "awq_weights/vllm": (FIELD, 10),
    "row_layer_norm/tutorial": (FIELD, 10),
    "half_matmul/blocked": (FIELD, 10),
}
SETS = {"own": OWN, "liger": LIGER, "held-out": HELD_OUT}
EVERY = OWN | LIGER | HELD_OUT


def measure(name: str, target: str, count: int, cases: int | None = None) -> dict[str, Any]:
    """It turns the Triton emulator on, so it wants a process of its own."""
    oracle.interpret_triton()
    from benchmarks.loading import checks_by_op

    from .subject import Subject

    op, subject_name = name.split("/")
    check = next(c for c in checks_by_op(target)[op] if c.subject.name == subject_name)
    subject = Subject(check, cases)
    judged = ((mutant, subject.judge(mutant)) for mutant in _drawn(subject.mutants(), name))
    records = (
        {"kind": mutant.mutation.kind, "mutant": str(mutant), **record}
        for mutant, record in judged
        if record
    )
    mutants = list(islice(records, count))
    return {"subject": name, "false_alarms": subject.false_alarms(), "mutants": mutants}


def _drawn(mutants: list[Any], seed: str) -> Iterator[Any]:
    """The kinds take turns, and precision takes two."""
    random.Random(seed).shuffle(mutants)
    kinds = defaultdict(list)
    for mutant in mutants:
        kinds[mutant.mutation.kind].append(mutant)
    precision = kinds.pop("precision", [])
    rounds = zip_longest(precision[::2], *kinds.values(), precision[1::2])
    return (mutant for turn in rounds for mutant in turn if mutant)


def changes_behaviour(mutant: dict[str, Any]) -> bool:
    """A narrower index does so past 2^31 elements, whether or not a case gets that far."""
    seen = mutant["caught"] or mutant["difference"] or mutant["another_seed"]
    return bool(seen) or mutant["kind"] == "index width"


def report(entries: list[dict[str, Any]]) -> None:
    every = [mutant | {"of": entry["subject"]} for entry in entries for mutant in entry["mutants"]]
    wrong = list(filter(changes_behaviour, every))
    caught = [mutant for mutant in wrong if mutant["caught"]]
    print(f"{len(every)} mutants of {len(entries)} kernels; {len(wrong)} change behaviour")
    print(f"by kind: {dict(Counter(mutant['kind'] for mutant in wrong))}")
    print(f"caught as: {dict(Counter(mutant['caught'] for mutant in caught))}\n")

    def shares(found: list[dict[str, Any]]) -> str:
        """Of all, and of those that the gate does not stop before their values can show."""
        own, among = ([x for x in xs if x["caught"] not in UNSEEN] for xs in (found, wrong))
        pairs = (found, wrong), (own, among)
        return " | ".join(f"{len(a)} of {len(b)} ({len(a) / len(b):.1%})" for a, b in pairs)

    print("| check | caught | less stray accesses | right kernels failed | their cases failed |")
    print(f"| the gate | {shares(caught)} | none, or this run would have stopped | |")
    for baseline in entries[0]["false_alarms"]:
        name, where = baseline.split(", ")
        alarms, cases = zip(*(entry["false_alarms"][baseline] for entry in entries), strict=True)
        print(f"| {baseline} | {shares([x for x in wrong if name in x[where]])}", end=" ")
        print(f"| {sum(map(bool, alarms))} of {len(entries)} | {sum(alarms)} of {sum(cases)} |")
    shrunk = [mutant for mutant in caught if mutant["caught"] != "hang"]
    seconds = statistics.median(mutant["shrink_seconds"] for mutant in shrunk)
    least = sum("could_be" not in mutant for mutant in shrunk)
    print(f"\nshrunk to the least: {least} of {len(shrunk)}; {seconds:.2f} s at the median")
    for mutant in (mutant for mutant in every if not mutant["caught"]):
        fate = "survived" if changes_behaviour(mutant) else "changed no bit"
        again = "; another seed catches it" * mutant["another_seed"]
        print(f"{fate}: {mutant['of']}, {mutant['mutant']}{again}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--set", choices=SETS, default="own")
    parser.add_argument("--subject", action="append", choices=EVERY)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--log", type=Path, default=Path(".oracle/mutants.jsonl"))
    options = parser.parse_args()
    wanted = options.subject or list(SETS[options.set])
    options.log.parent.mkdir(parents=True, exist_ok=True)
    options.log.touch()
    entries = {x["subject"]: x for x in map(json.loads, options.log.read_text().splitlines())}
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # or the jobs' threads spin against each other
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(options.jobs, spawn, max_tasks_per_child=1) as pool:
        todo = [(name, *EVERY[name]) for name in wanted if name not in entries]
        for job in as_completed([pool.submit(measure, *own) for own in todo]):
            entries[job.result()["subject"]] = job.result()
            with options.log.open("a") as file:
                print(json.dumps(job.result()), file=file)
    report([entries[name] for name in wanted])


if __name__ == "__main__":
    main()
