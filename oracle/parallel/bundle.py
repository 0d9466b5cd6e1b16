"""The user's files, packed for a machine that does not have them."""

import io
import os
import sys
import tarfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from oracle.declare.targets import Check, is_source_folder
from oracle.declare.tolerance_file import file_for
from oracle.errors import OracleError, is_user_code, short_path
from oracle.gate.settings import Settings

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
