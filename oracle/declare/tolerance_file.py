"""Finding and reading an op's tolerances.yaml."""

import difflib
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from oracle.errors import OracleError, short_path
from oracle.model.error_size import Limits

from .op import DeclaredOp, declared
from .targets import BUILT_IN_FOLDER, is_built_in, sources_of
from .tolerances import (
    Policy,
    ToleranceEntry,
    parse_accuracy,
    parse_entries,
    parse_entry,
    require_keys,
)

VERSION = 1
_FILE_NAMES = "tolerances.yaml", "tolerances.yml"
_MOST_VALUES = 100_000  # in a file, once its aliases are spelt out


class ToleranceFile(NamedTuple):
    defaults: ToleranceEntry
    entries: dict[str, ToleranceEntry]  # by op
    accuracy: dict[str, dict[str, Limits]]  # by op and by subject


def file_for(op: DeclaredOp, given: Path | None, from_project: str | None = None) -> Path | None:
    """An op's tolerance file: the one given, else the project's, else the nearest above the op."""
    built_ins = _nearest(BUILT_IN_FOLDER)
    if is_built_in(op):
        return given or built_ins
    if given or from_project:
        return given or Path(from_project or "")
    # A user's op may share its name with a built-in one, but never its entry.
    nearest = _nearest(Path(op.file).resolve().parent)
    return nearest if nearest != built_ins else None


def policy_for(op: DeclaredOp, given: Path | None, from_project: str | None = None) -> Policy:
    path = file_for(op, given, from_project)
    if path is None:
        return Policy(ToleranceEntry(), ToleranceEntry())
    defaults, entries, accuracy = read_tolerances(path)
    _require_spelling(entries, op, path, "ops")
    _require_spelling(accuracy, op, path, "accuracy")
    entry, place = entries.get(op.name, ToleranceEntry()), f"{short_path(path)}: ops.{op.name}"
    return Policy(defaults, entry, place, accuracy.get(op.name, {}))


def _nearest(folder: Path) -> Path | None:
    for parent in folder.resolve(), *folder.resolve().parents:
        found = [parent / name for name in _FILE_NAMES if (parent / name).is_file()]
        if len(found) > 1:
            raise OracleError(f"{' and '.join(map(short_path, found))} both exist; merge them")
        if found:
            return found[0]
    return None


def _require_spelling(names: Iterable[str], op: DeclaredOp, path: Path, section: str) -> None:
    """Raise if an entry's name is close to this op's, unless another check file declares it."""
    folders = path.resolve().parent, Path(op.file).parent, Path.cwd(), BUILT_IN_FOLDER
    loaded = {other.name for other in declared}
    for name in (name for name in names if name not in loaded):
        is_near = difflib.get_close_matches(name.lower(), [op.name.lower()], cutoff=0.7)
        if is_near and not any(_is_declared_under(folder, name) for folder in folders):
            place = f"{short_path(path)}: {section}.{name}"
            raise OracleError(f"{place}: unknown op {name!r}; did you mean {op.name!r}?")


@cache
def _is_declared_under(folder: Path, name: str) -> bool:
    """Whether a check file under `folder` declares this op, to judge by its text alone."""
    word = re.escape(name.encode(errors="replace"))
    pattern = re.compile(rb"""def +%b *\(|name *= *["']%b["']""" % (word, word))
    files = sources_of(str(folder)) if folder.is_dir() else ()
    return any(pattern.search(Path(file).read_bytes()) for file in files)


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, of which PyYAML would keep the last, and aliases that multiply."""

    def construct_document(self, node: yaml.Node) -> Any:
        waiting, count = [node], 0
        while waiting:
            own = waiting.pop()
            if isinstance(own, yaml.MappingNode):
                _require_distinct(key for key, _ in own.value)
                inner = [part for pair in own.value for part in pair]
            else:
                inner = own.value if isinstance(own, yaml.SequenceNode) else []
            waiting += inner
            if (count := count + len(inner)) > _MOST_VALUES:
                problem = f"with its aliases it holds over {_MOST_VALUES:,} values; use fewer"
                raise yaml.MarkedYAMLError(None, None, problem, own.start_mark)
        return super().construct_document(node)

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (ValueError, LookupError, AttributeError):  # as for 2026-13-01, or !!bool maybe
            problem = f"{node.value!r} is no {node.tag.rpartition(':')[2]}; quote it if it is text"
            raise yaml.MarkedYAMLError(None, None, problem, node.start_mark) from None


def _require_distinct(keys: Iterable[yaml.Node]) -> None:
    seen = set()
    for key in (key for key in keys if isinstance(key, yaml.ScalarNode)):
        if key.value in seen:
            problem = f"{key.value} is repeated; keep one, or merge the two"
            raise yaml.MarkedYAMLError(None, None, problem, key.start_mark)
        seen.add(key.value)


def read_tolerances(path: Path) -> ToleranceFile:
    try:
        return _parsed(yaml.load(path.read_bytes(), _Loader) or {"version": VERSION})
    except OSError as error:
        raise OracleError(f"cannot read {short_path(path)}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        line = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = f"{line}: {', '.join(filter(None, [error.context, error.problem]))}"
        if "values are not allowed" in problem:
            problem += "; put text that holds a colon in quotes"
        if r"'\t'" in problem:
            problem += "; indent with spaces"
    except yaml.reader.ReaderError as error:
        problem = f": at position {error.position}, {error.reason}; save it as UTF-8 text"
    except RecursionError:
        problem = ": it is nested too deeply"
    except OracleError as error:
        problem = f": {error}"
    raise OracleError(short_path(path) + problem)


def _parsed(content: object) -> ToleranceFile:
    version = str(content.get("version")) if isinstance(content, dict) else ""
    if re.fullmatch(r"[0-9]{1,9}", version) and int(version) > VERSION:
        raise OracleError(f"it is version {version}; upgrade kernel-oracle to read it")
    if not isinstance(content, dict) or version not in (f"{VERSION}", f"{VERSION}.0"):
        raise OracleError(f"it must begin with `version: {VERSION}`")
    require_keys(content, ["version", "defaults", "ops", "accuracy"], "at the top")
    defaults = parse_entry(content.get("defaults"), "defaults")
    entries = parse_entries(content.get("ops"), "ops")
    defaults.require_reasons("defaults")
    for name, entry in entries.items():
        entry.require_reasons(f"ops.{name}")
    return ToleranceFile(defaults, entries, parse_accuracy(content.get("accuracy")))
