"""Jobs on a Ray cluster, and the bundle of the user's files that is shipped to its nodes.

A Ray task unpacks the bundle, starts the same process as a local job does, and relays its events.
"""

import io
import logging
import os
import sys
import tarfile
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from oracle.declare.targets import Check, is_source_folder
from oracle.declare.tolerances import file_for
from oracle.errors import OracleError, extra, is_user_code, short_path
from oracle.gate.settings import Settings

from . import TICK_SECONDS, Job, JobLost, JobSetup, Task
from .local import LocalJob, wants_gpu

LARGEST_FILE = 2**25  # bytes. A larger one is taken for data, such as a model's weights.
LARGEST_BUNDLE = 2**29


@dataclass(frozen=True)
class Bundle:
    """The user's files as a tar. They keep their whole paths, so they still find each other."""

    archive: bytes
    folder: Path  # the current one
    search_path: list[Path]
    too_large: list[Path]  # the files that were left out

    def unpack(self, root: Path) -> tuple[Path, list[str]]:
        """Unpack it under `root`, and return the current folder and the search path there."""

        def under_root(path: Path) -> Path:
            return root / path.relative_to(path.anchor)

        with tarfile.open(fileobj=io.BytesIO(self.archive)) as archive:
            archive.extractall(root, filter="data")
        under_root(self.folder).mkdir(parents=True, exist_ok=True)
        return under_root(self.folder), [str(under_root(path)) for path in self.search_path]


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


def pack(checks: Sequence[Check], settings: Settings) -> Bundle:
    """Bundle the tolerances, and every folder that Python imports from but for installed ones."""
    search_path = [path for path in _import_roots() if _is_users_folder(path)]
    tolerances = (file_for(c.op, settings.tolerances, settings.project.tolerances) for c in checks)
    files = {Path(os.path.abspath(path)) for path in tolerances if path}  # noqa: PTH100
    files.update(file for root in search_path for file in _files_in(root))
    sizes = {file: file.stat().st_size for file in sorted(files)}
    kept = [file for file, size in sizes.items() if size <= LARGEST_FILE]
    if sum(map(sizes.__getitem__, kept)) > LARGEST_BUNDLE:
        raise OracleError(
            f"--ray would ship more than {LARGEST_BUNDLE >> 20} MiB from "
            f"{', '.join(map(short_path, search_path))}; keep the kernels in a folder of their own"
        )
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w", dereference=True) as archive:
        for file in kept:
            try:
                archive.add(file)
            except OSError as error:
                raise OracleError(f"cannot ship {short_path(file)}: {error.strerror}") from None
    return Bundle(content.getvalue(), Path.cwd(), search_path, sorted(files.difference(kept)))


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


def _import_roots() -> list[Path]:
    """The search path, and each loaded package's parent, which covers editable installs."""
    roots = [Path(entry).resolve() for entry in sys.path]
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if name.isidentifier() and name != "__main__" and file and Path(file).stem == "__init__":
            roots.append(Path(file).resolve().parents[1])
    return list(dict.fromkeys(roots))


def _is_users_folder(folder: Path) -> bool:
    is_installed = not is_user_code(f"{folder}/") or folder == Path(sys.executable).parent
    return folder.is_dir() and not is_installed


def _files_in(root: Path) -> Iterator[Path]:
    """The files below `root`, without hidden ones, which may hold secrets."""
    for folder, children, names in os.walk(root):
        children[:] = [child for child in children if is_source_folder(Path(folder, child))]
        files = (Path(folder, name) for name in names if not name.startswith("."))
        yield from (file for file in files if file.is_file() and file.suffix != ".pyc")
