"""Finding the ops that a file, a folder or a module declares."""

import importlib
import importlib.util
import os
import re
import sys
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from oracle.errors import CannotImport, DeclarationError, OracleError, describe, short_path, unknown

from .op import DeclaredOp, declared, unapplied
from .subject import Subject
from .without_gpu import import_anywhere

BUILT_IN = "oracle.suite"
BUILT_IN_FOLDER = Path(__file__).parents[1] / "suite"

_BACK_ENDS = "torch", "triton", "cupy", "wgpu"
_MENTIONS_ORACLE = re.compile(rb"^\s*(import|from)\s.*\boracle\b|\.subject\(", re.MULTILINE)


@dataclass(frozen=True)
class Check:
    """One subject of one op. Loading `source`, a file or a module, declares it."""

    source: str
    op: DeclaredOp
    subject: Subject
    pickled: bytes | None = None  # for one that no file declares: a function that makes it again

    @property
    def is_trusted(self) -> bool:
        """Whether the subject is the op's `agrees_with`, so that the reference is on trial."""
        return self.subject in self.op.trusted

    @property
    def is_one_of_several(self) -> bool:
        """Whether a command or a tolerance entry must name the subject to single it out."""
        return len(self.op.subjects) > 1 and not self.is_trusted


def is_built_in(op: DeclaredOp) -> bool:
    return Path(op.file).resolve().is_relative_to(BUILT_IN_FOLDER.resolve())


def find_ops(targets: Sequence[str]) -> dict[DeclaredOp, list[Check]]:
    found: dict[DeclaredOp, list[Check]] = {}
    for source in (source for target in targets for source in sources_of(target)):
        for op in load(source):
            checks = found.setdefault(op, [])
            checks += [Check(source, op, subject) for subject in op.subjects[len(checks) :]]
    if not found:
        raise OracleError(f"no op is declared in {', '.join(targets)}; declare one with @oracle.op")
    return found


def select(
    found: dict[DeclaredOp, list[Check]], ops: Sequence[str], subjects: Sequence[str]
) -> dict[DeclaredOp, list[Check]]:
    """Keep the checks of the named ops and subjects. An empty list of names stands for all."""
    _require("op", ops, [op.name for op in found])
    found = {op: checks for op, checks in found.items() if not ops or op.name in ops}
    _require("subject", subjects, [c.subject.name for checks in found.values() for c in checks])
    if not subjects:
        return found
    named = {op: [c for c in checks if c.subject.name in subjects] for op, checks in found.items()}
    return {op: checks for op, checks in named.items() if checks}


def shard_of(checks: Sequence[Check], text: str) -> list[Check]:
    """The checks in shard I of N, where `text` is "I/N"."""
    match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text.strip())
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise OracleError(f"--shard takes I/N with I from 1 to N, such as 1/4, not {text!r}")
    return list(checks[int(match[1]) - 1 :: int(match[2])])


def load(source: str) -> list[DeclaredOp]:
    """The ops that a source holds, declares, or adds a subject to."""
    return ops_in(import_source(source), source)


def import_source(source: str) -> ModuleType:
    try:
        if source.endswith(".py"):
            return import_anywhere(source, lambda: _import_file(Path(source)))
        return import_anywhere(source, lambda: _import_module(source))
    except OracleError as error:
        raise OracleError(describe(error)) from None
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # such as SystemExit, or pytest's Skipped
        shown = short_path(source) if source.endswith(".py") else source
        message = f"cannot import {shown}: {describe(error)}"
        if isinstance(error, ImportError) and error.name in _BACK_ENDS:
            message += "; import it inside its subject, which is then not_run without it"
        raise CannotImport(message) from None


def ops_in(module: ModuleType, source: str) -> list[DeclaredOp]:
    held, file = list(vars(module).values()), module.__file__
    ops = [
        op
        for op in declared
        if any(value is op for value in held) or file in (op.file, *(s.file for s in op.subjects))
    ]
    files = {file, *(op.file for op in ops), *(s.file for op in ops for s in op.subjects)}
    for own_file, message in unapplied.values():
        if own_file in files:
            raise DeclarationError(message)
    names = [op.name for op in ops]
    if repeated := next((name for name in names if names.count(name) > 1), None):
        raise OracleError(f"{source} has two ops called {repeated!r}; give one a name=")
    return ops


def sources_of(target: str) -> Iterator[str]:
    """The files or the module to load for a target. In a folder, those that use the oracle."""
    path = Path(target)
    if path.is_dir():
        for folder, children, files in os.walk(path):
            children[:] = sorted(name for name in children if is_source_folder(Path(folder, name)))
            for file in sorted(Path(folder, name) for name in files if name.endswith(".py")):
                if file.is_file() and _MENTIONS_ORACLE.search(file.read_bytes()):
                    yield str(file.resolve())
    elif path.is_file() and path.suffix == ".py":
        yield str(path.resolve())
    elif path.exists():
        raise OracleError(f"{target} is not a Python file; a case file goes after --case")
    elif path.suffix == ".py" or not all(part.isidentifier() for part in target.split(".")):
        raise OracleError(f"there is no file or folder {target}")
    else:
        yield target


def is_source_folder(folder: Path) -> bool:
    return not folder.name.startswith(".") and not (folder / "pyvenv.cfg").exists()


def search_first(folder: Path) -> None:
    sys.path[:] = [str(folder), *(entry for entry in sys.path if entry != str(folder))]


def _require(what: str, names: Sequence[str], known: list[str]) -> None:
    for name in names:
        if name not in known:
            raise OracleError(unknown(what, name, dict.fromkeys(known)))


def _import_module(name: str) -> ModuleType:
    # The built-in suite must find its own `reference`, not one in the user's folder.
    if not name.startswith(BUILT_IN):
        search_first(Path.cwd())
    return importlib.import_module(name)


def _import_file(file: Path) -> ModuleType:
    """Import a file as `python` would run it: its neighbours, and its package, are importable."""
    root, parts = file.parent, [] if file.stem == "__init__" else [file.stem]
    while (root / "__init__.py").exists():
        root, parts = root.parent, [root.name, *parts]
    search_first(root)
    if root != file.parent:
        return importlib.import_module(".".join(parts))

    name = file.stem
    if name in sys.modules and getattr(sys.modules[name], "__file__", None) != str(file):
        name = f"{name}_{zlib.crc32(bytes(file)):x}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, file)
        assert spec and spec.loader
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
