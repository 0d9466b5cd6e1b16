"""How often a planted fault gets its right explanation, and how often a wrong one.

    python -m benchmarks.detection.explanations [--seed N]

Each fault goes through the engine, with its worker, as in `oracle check`.
"""

import argparse
import statistics
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks.loading import checks_by_op
from oracle.engine import Engine
from oracle.gate.settings import Settings
from oracle.model.result import Failure

from .planted import FAULTS, source


@dataclass(frozen=True)
class Explained:
    fault: str
    wanted: str | None
    also_true: set[str]
    failure: Failure

    @property
    def is_right(self) -> bool:
        return self.wanted in self.failure.causes

    @property
    def is_wrong(self) -> bool:
        return bool({*self.failure.causes} - {self.wanted, *self.also_true})


def every_fault() -> list[tuple]:
    return [(cause, also, name, *edit) for cause, also, names, *edit in FAULTS for name in names]


def explained(faults: Iterable[tuple], folder: Path, seed: int = 0) -> Iterator[Explained]:
    with Engine(Settings(seed=seed, out=folder, fail_fast=True)) as engine:
        for number, (cause, also, kernel, old, new) in enumerate(faults):
            (path := folder / f"planted_{number}.py").write_text(source(kernel, old, new))
            (result,) = engine.run(checks_by_op(path)[kernel])
            assert result.failure, f"{kernel} passes with {new}"
            yield Explained(f"{kernel}: {old!r} to {new!r}", cause, also, result.failure)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=0)
    found = []
    with tempfile.TemporaryDirectory() as folder:
        for own in explained(every_fault(), Path(folder), parser.parse_args().seed):
            found.append(own)
            if own.is_wrong or (own.wanted and not own.is_right):
                print(f"{own.fault}: wanted {own.wanted}, got {own.failure.causes}", flush=True)
    having = [own for own in found if own.wanted]
    print(f"right: {sum(own.is_right for own in having)} of the {len(having)} that have one")
    print(f"wrong: {sum(own.is_wrong for own in found)} of all {len(found)}")
    seconds = [own.failure.shrink_seconds for own in found]
    print(f"shrinking: {statistics.median(seconds)} s at the median, {max(seconds)} at most")


if __name__ == "__main__":
    main()
