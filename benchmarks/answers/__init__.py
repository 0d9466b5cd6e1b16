"""`oracle judge` on public corpora. Each benchmark takes the folder of a copy of one."""

import argparse
import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.pool import ThreadPool
from pathlib import Path
from traceback import format_exception


def options_for(description: str, log: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default="", help="a pattern for the names")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--log", type=Path, default=Path(".oracle", log))
    return parser.parse_args()


def in_a_new_process(job, item):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["oracle.commands.judge.problem_judge", "torch._dynamo"])
    try:
        with ProcessPoolExecutor(1, context) as pool:
            return pool.submit(job, item).result()
    except Exception as error:
        return {"outcome": "lost", "report": "".join(format_exception(error))}


def logged(job, items, log: Path, jobs: int) -> dict:
    """job(item) for each named item, each in a new process. Those in the log are not run again."""
    log.parent.mkdir(parents=True, exist_ok=True)
    log.touch()
    records = dict(map(json.loads, log.read_text().splitlines()))

    def run(name):
        return name, in_a_new_process(job, items[name])

    with ThreadPool(jobs) as threads:
        for name, record in threads.imap_unordered(run, [n for n in items if n not in records]):
            records[name] = record
            with log.open("a") as file:
                print(json.dumps([name, record]), file=file)
    return {name: records[name] for name in items}
