"""Jobs on a Ray cluster.

A Ray task unpacks the bundle, starts the same process as a local job does, and relays its events.
"""

import logging
import os
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from oracle.declare.targets import Check
from oracle.errors import OracleError, extra, short_path
from oracle.gate.settings import Settings

from . import TICK_SECONDS, Job, JobLost, JobSetup, Task
from .bundle import Bundle, pack
from .local import LocalJob, wants_gpu


@contextmanager
def cluster_jobs(
    address: str,
    checks: Sequence[Check],
    settings: Settings,
    count: int | None,
    say: Callable[[str], None],
) -> Iterator[list[Job]]:
    """Join a cluster, and make a job for each GPU, if a subject can use one, or else each CPU."""
    try:
        import ray
    except ImportError:
        raise OracleError(f"--ray needs {extra('ray')}") from None
    setup, bundle = JobSetup.of(checks, settings), pack(checks, settings)
    for file in bundle.too_large:
        say(f"too large to ship: {short_path(file)}")
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    if address.startswith("ray://"):
        raise OracleError("--ray takes the head's HOST:PORT, or auto; Ray Client cannot stream")
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, RuntimeError, ValueError) as error:
        raise OracleError(f"cannot join the Ray cluster at {address}: {error}") from None
    try:
        resources = ray.cluster_resources()
        gpus = int(resources.get("GPU", 0)) if wants_gpu(checks) else 0
        count = count or gpus or int(resources.get("CPU", 0))
        if not count:
            raise OracleError(f"the Ray cluster at {address} has no CPU to give")
        needs = {"num_gpus": 1 / -(-count // gpus), "num_cpus": 0} if gpus else {"num_cpus": 1}
        remote = ray.remote(_relay).options(max_retries=0, scheduling_strategy="SPREAD", **needs)
        shipped = ray.put(bundle)
        yield [_ClusterJob(remote, setup, shipped) for _ in range(count)]
    finally:
        ray.shutdown()


class _ClusterJob:
    def __init__(self, remote: Any, setup: JobSetup, bundle: Any) -> None:
        self._remote, self._setup, self._bundle = remote, setup, bundle
        self._stopped = False

    def run(self, task: Task) -> Iterator[Any]:
        import ray

        stream = self._remote.remote(self._setup, self._bundle, task)
        try:
            while not self._stopped:
                # Never for long: Ray crashes if it shuts down under a thread that waits.
                if not ray.wait([stream], timeout=TICK_SECONDS)[0]:
                    continue
                if (reference := next(stream, None)) is None:
                    return
                if isinstance(event := ray.get(reference), Exception):
                    raise event
                yield event
            ray.cancel(stream)
        except ray.exceptions.RayTaskError as error:
            raise OracleError(f"a node cannot start a job: {error.cause!r}") from None
        except ray.exceptions.RayError as error:
            raise JobLost(f"Ray lost a job ({type(error).__name__})") from None

    def stop(self) -> None:
        self._stopped = True


def _relay(setup: JobSetup, bundle: Bundle, task: Task) -> Iterator[Any]:
    """Run one task on a node. Errors are yielded, so that Ray does not wrap them in its own."""
    with tempfile.TemporaryDirectory(prefix="oracle-") as root:
        folder, search_path = bundle.unpack(Path(root).resolve())
        job = LocalJob(setup, {}, folder, [*search_path, *sys.path])
        try:
            yield from job.run(task)
        except (OracleError, RuntimeError) as error:
            yield error
        finally:
            job.stop()
