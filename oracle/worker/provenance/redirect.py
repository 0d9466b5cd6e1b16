"""Importing from an `Origin`, whatever the search path or an editable install would find."""

import importlib
import importlib.util
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.abc import Loader
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import spec_from_file_location
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

from . import Origin, is_installed


class Redirect:
    """An import finder that goes before all others, and takes modules from the origin.

    A check file may import what a commit lacks, such as a newer reference. That is `borrowed`
    from the user's tree, and the audit sees to it that the subject runs none of it.
    """

    def __init__(self, origin: Origin, moves_files: bool = True) -> None:
        """`moves_files` also redirects a file that is imported by its path."""
        self.origin, self._moves_files = origin, moves_files
        self.borrowed: set[str] = set()

    @contextmanager
    def installed(self) -> Iterator[None]:
        before = list(sys.path)
        sys.path[:0] = map(str, self.origin.roots)
        sys.meta_path.insert(0, self)
        if self._moves_files:
            importlib.util.spec_from_file_location = self._spec_from_file
        try:
            yield
        finally:
            importlib.util.spec_from_file_location = spec_from_file_location
            sys.meta_path.remove(self)
            sys.path[:] = map(self.origin.to_tree, [*before, *sys.path])

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        origin, top = self.origin, name.partition(".")[0]
        if top == "oracle" or (path and top not in origin.owned and all(map(is_installed, path))):
            return None
        if path is None:  # a check file may have added to it
            sys.path[:] = map(origin.to_copy, sys.path)
        search = [origin.to_copy(entry) for entry in (sys.path if path is None else path)]
        inside = list(filter(origin.in_copy, search))
        own = _find(name, inside)
        if top in sys.stdlib_module_names:  # a commit's `types.py` must not hide Python's
            return _find(name, [entry for entry in search if entry not in inside]) if own else None
        if (file := _file(first := _find(name, search))) and self._is_beside_check(file):
            return first
        if _file(own):
            return own

        finders = (finder for finder in sys.meta_path if finder is not self)
        found = next(
            filter(None, (f.find_spec(name, path and search, target) for f in finders)), None
        )
        if (file := _file(found)) and origin.in_tree(file):
            return self._moved(name, file) or self._absent(name, found, found)
        users = _find(name, [origin.to_tree(entry) for entry in inside])
        if found and not (file and (_file(users) or top in origin.owned)):
            return found
        return self._absent(name, users, found)

    def _is_beside_check(self, file: str) -> bool:
        homes = [Path(source).parent for source in self.origin.sources.values()]
        return _root_and_name(Path(file))[0] in homes and not self.origin.in_tree(file)

    def _moved(self, name: str, file: str) -> ModuleSpec | None:
        """The copy's counterpart of a file that an editable install points to."""
        moved = Path(self.origin.to_copy(file))
        if moved.is_file():
            return spec_from_file_location(name, moved)
        folder = moved.parents[moved.stem == "__init__"]
        return spec if _file(spec := _find(name, [str(folder)])) else None

    def _absent(
        self, name: str, users: ModuleSpec | None, found: ModuleSpec | None
    ) -> ModuleSpec | None:
        """Resolve a module that the revision lacks. `found` is what Python would take instead."""
        if not self.origin.is_versioned(_importer()):
            if file := self._renamed(name):
                if _root_and_name(file)[1] == name:  # it has only moved to another root
                    return spec_from_file_location(name, file)
                return ModuleSpec(name, _Alias(file))
            if users and (_file(users) or ".py").endswith(".py"):
                return self._borrow(name, users)
        if found:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        return None

    def _renamed(self, name: str) -> Path | None:
        stem = name.replace(".", "/")
        endings = f"/{stem}.py", f"/{stem}/__init__.py"
        files = {own for other, own in self.origin.renamed.items() if f"/{other}".endswith(endings)}
        return files.pop() if len(files) == 1 else None

    def _borrow(self, name: str, users: ModuleSpec) -> ModuleSpec:
        spec = users if users.origin else ModuleSpec(name, None)
        if (folders := users.submodule_search_locations) is not None:
            spec.submodule_search_locations = [self.origin.to_copy(f) for f in folders]
        self.borrowed.update(filter(None, [_file(users)]))
        return spec

    def _spec_from_file(self, name: str, location: Any = None, **options: Any) -> ModuleSpec | None:
        if location and self.origin.in_tree(location):
            if Path(location) in self.origin.untracked:
                self.borrowed.add(str(location))
            else:
                location = self.origin.to_copy(location)
        return spec_from_file_location(name, location, **options)


class _Alias(Loader):
    """Imports a file under the name that it has in this revision, for its relative imports."""

    def __init__(self, file: Path) -> None:
        self._root, self._name = _root_and_name(file)

    def exec_module(self, module: ModuleType) -> None:
        sys.path.append(str(self._root))
        sys.modules[module.__name__] = importlib.import_module(self._name)


def _find(name: str, folders: list[str]) -> ModuleSpec | None:
    return PathFinder.find_spec(name, folders)


def _file(spec: ModuleSpec | None) -> str | None:
    """A module's file. None for a namespace package, which any folder may pass for."""
    return spec.origin if spec and spec.has_location else None


def _root_and_name(file: Path) -> tuple[Path, str]:
    root, parts = file.parent, [] if file.stem == "__init__" else [file.stem]
    while (root / "__init__.py").exists():
        root, parts = root.parent, [root.name, *parts]
    return root, ".".join(parts)


def _importer() -> str:
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").startswith((__name__, "importlib")):
        frame = frame.f_back
    return frame.f_code.co_filename if frame else __file__
