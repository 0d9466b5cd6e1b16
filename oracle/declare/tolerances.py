"""tolerances.yaml: what a kernel may do beyond the defaults, and how an op's entry is found."""

import difflib
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Annotated, Any

import msgspec
import yaml
from msgspec import Meta, Struct

from oracle.errors import OracleError, require_known, short_path, unknown
from oracle.model.dtypes import dtype_name

from .op import DeclaredOp, declared
from .targets import BUILT_IN_FOLDER, is_built_in, sources_of

VERSION = 1
_FILE_NAMES = "tolerances.yaml", "tolerances.yml"
_MOST_VALUES = 100_000  # in a file, once its aliases are spelt out
_OVERRIDES = "dtypes", "outputs", "subjects"
_RULES = "envelope", "exact", "sampled", "signal"
_HALVES = "bfloat16", "float16"  # the lower precisions that an entry may allow
_Figure = Annotated[float, Meta(ge=0, le=1e30)]


@dataclass(frozen=True)
class Tolerance:
    """How one output of one subject is judged. The defaults are the default envelope."""

    rule: str = "envelope"
    as_written: bool = False
    compute: str | None = None
    accumulate: str | None = None
    operands: str | None = None
    accumulate_bits: int | None = None
    slack: float = 1.0
    atol: float = 0.0
    rtol: float = 0.0
    decibels: float = 1.5


class _MatmulEntry(Struct):
    operands: str | None = None
    accumulate_bits: Annotated[int, Meta(ge=1, le=24)] | None = None


class ToleranceEntry(Struct):
    """An entry of tolerances.yaml, as written. None leaves a setting as it is."""

    rule: str | None = None
    as_written: bool | None = None
    compute: str | None = None
    accumulate: str | None = None
    matmul: _MatmulEntry | None = None
    slack: Annotated[float, Meta(ge=1, le=1e30)] | None = None
    atol: _Figure | None = None
    rtol: _Figure | None = None
    decibels: Annotated[float, Meta(gt=0, le=20)] | None = None
    why: str | None = None
    dtypes: dict[str, "ToleranceEntry"] = {}
    outputs: dict[str, "ToleranceEntry"] = {}
    subjects: dict[str, "ToleranceEntry"] = {}

    def __post_init__(self) -> None:
        try:
            spelt, self.dtypes = self.dtypes, {dtype_name(n): x for n, x in self.dtypes.items()}
            if len(self.dtypes) < len(spelt):
                raise OracleError(f"a dtype is repeated among {', '.join(spelt)}; keep one")
            if self.rule is not None:
                self.rule = self.rule.lower()
                require_known("rule", [self.rule], _RULES)
            if self.compute is not None:
                self.compute = _precision(self.compute, *_HALVES)
            if self.accumulate is not None:
                self.accumulate = _precision(self.accumulate, *_HALVES)
            if self.matmul and self.matmul.operands is not None:
                self.matmul.operands = _precision(self.matmul.operands, "tf32", *_HALVES)
        except OracleError as error:
            raise ValueError(str(error)) from None  # msgspec adds the place
        if (self.atol is None) != (self.rtol is None):
            raise ValueError("atol and rtol go together; one may be 0")
        if self.rule and self.atol is not None:
            raise ValueError(f"atol and rtol are a rule of their own, not part of {self.rule}")
        if self.decibels and self.rule != "signal":
            raise ValueError("decibels goes with `rule: signal`")

    @property
    def has_signals(self) -> bool:
        return self.rule == "signal" or any(entry.has_signals for _, entry in self._overrides(""))

    def applied_to(self, base: Tolerance, subject: str, dtype: str, output: str) -> Tolerance:
        """`base` with this entry's settings, then those of its overrides that apply."""
        keys = "as_written", "compute", "accumulate", "slack", "atol", "rtol", "decibels"
        settings = {key: getattr(self, key) for key in keys}
        settings["rule"] = "allclose" if self.atol is not None else self.rule
        if self.matmul:
            settings |= msgspec.structs.asdict(self.matmul)
        result = replace(base, **{k: value for k, value in settings.items() if value is not None})
        for entry in self.dtypes.get(dtype), self.outputs.get(output), self.subjects.get(subject):
            result = entry.applied_to(result, subject, dtype, output) if entry else result
        return result

    def _overrides(self, place: str) -> Iterator[tuple[str, "ToleranceEntry"]]:
        for kind in _OVERRIDES:
            for name, entry in getattr(self, kind).items():
                yield f"{place}.{kind}.{name}", entry

    def require_reasons(self, place: str) -> None:
        """Raise if a setting loosens the check with no `why` in its entry or in one around it."""
        if self.why and self.why.strip():
            return
        coarser = self.compute or self.accumulate or self.matmul or self.rule == "signal"
        if coarser or (self.slack or 1) > 1 or self.atol is not None:
            raise OracleError(f"{place} loosens the check, so it needs a `why`")
        for inner_place, entry in self._overrides(place):
            entry.require_reasons(inner_place)

    def require_names(self, place: str, kind: str, known: Collection[str]) -> None:
        """Raise if an override of this kind has an unknown name: it would silently do nothing."""
        for name in getattr(self, kind):
            if name not in known:
                raise OracleError(f"{place}.{kind}: {unknown(kind[:-1], name, known)}")
        for inner_place, entry in self._overrides(place):
            entry.require_names(inner_place, kind, known)


@dataclass(frozen=True)
class Policy:
    """The entries that apply to one op, and the file that they came from."""

    defaults: ToleranceEntry
    entry: ToleranceEntry
    place: str = "tolerance"

    @property
    def has_signals(self) -> bool:
        """Whether `rule: signal` is anywhere in it."""
        return self.defaults.has_signals or self.entry.has_signals

    def tolerance(self, subject: str, dtype: str, output: str) -> Tolerance:
        base = self.defaults.applied_to(Tolerance(), subject, dtype, output)
        return self.entry.applied_to(base, subject, dtype, output)


def parse_entry(fields: object, place: str) -> ToleranceEntry:
    """Make an entry from its mapping. An error names the innermost `place` that is wrong."""
    if not isinstance(fields := {} if fields is None else fields, Mapping):
        raise OracleError(f"{place} must be a mapping such as {{rule: exact}}, not {fields!r}")
    _require_keys(fields, ToleranceEntry.__struct_fields__, place)
    if not isinstance(matmul := fields.get("matmul") or {}, Mapping):
        raise OracleError(f"{place}.matmul must be a mapping such as {{operands: tf32}}")
    _require_keys(matmul, _MatmulEntry.__struct_fields__, f"{place}.matmul")
    overrides = {kind: _parse_entries(fields.get(kind), f"{place}.{kind}") for kind in _OVERRIDES}
    try:  # not strictly, since YAML reads 1e-3 as text
        return msgspec.convert({**fields, **overrides}, ToleranceEntry, strict=False)
    except msgspec.ValidationError as error:
        what, _, key = str(error).partition(" - at `$")
        key = key.removesuffix("`")
        given = f", not {fields[key[1:]]!r}" if key[1:] in fields and "got" not in what else ""
        raise OracleError(f"{place}{key}: {what}{given}") from None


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
    defaults, entries = _read(path)
    _require_spelling(entries, op, path)
    return Policy(
        defaults, entries.get(op.name, ToleranceEntry()), f"{short_path(path)}: ops.{op.name}"
    )


def _parse_entries(entries: object, place: str) -> dict[str, ToleranceEntry]:
    if not isinstance(entries := {} if entries is None else entries, Mapping):
        raise OracleError(f"{place} must be a mapping of names to entries, not {entries!r}")
    return {str(name): parse_entry(own, f"{place}.{name}") for name, own in entries.items()}


def _require_keys(fields: Mapping[Any, Any], known: Collection[str], place: str) -> None:
    for key in fields:
        if key not in known:
            raise OracleError(f"{place}: {unknown('key', key, known)}")


def _precision(name: str, *allowed: str) -> str:
    name = "tf32" if name.lower() == "tf32" else dtype_name(name)
    require_known("precision", [name], allowed)
    return name


def _nearest(folder: Path) -> Path | None:
    for parent in folder.resolve(), *folder.resolve().parents:
        found = [parent / name for name in _FILE_NAMES if (parent / name).is_file()]
        if len(found) > 1:
            raise OracleError(f"{' and '.join(map(short_path, found))} both exist; merge them")
        if found:
            return found[0]
    return None


def _require_spelling(names: Iterable[str], op: DeclaredOp, path: Path) -> None:
    """Raise if an entry's name is close to this op's, unless another check file declares it."""
    folders = path.resolve().parent, Path(op.file).parent, Path.cwd(), BUILT_IN_FOLDER
    loaded = {other.name for other in declared}
    for name in (name for name in names if name not in loaded):
        is_near = difflib.get_close_matches(name.lower(), [op.name.lower()], cutoff=0.7)
        if is_near and not any(_is_declared_under(folder, name) for folder in folders):
            raise OracleError(
                f"{short_path(path)}: ops.{name}: unknown op {name!r}; did you mean {op.name!r}?"
            )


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


def _read(path: Path) -> tuple[ToleranceEntry, dict[str, ToleranceEntry]]:
    """Read a tolerance file's defaults, and its entries by op."""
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


def _parsed(content: object) -> tuple[ToleranceEntry, dict[str, ToleranceEntry]]:
    version = str(content.get("version")) if isinstance(content, dict) else ""
    if re.fullmatch(r"[0-9]{1,9}", version) and int(version) > VERSION:
        raise OracleError(f"it is version {version}; upgrade kernel-oracle to read it")
    if not isinstance(content, dict) or version not in (f"{VERSION}", f"{VERSION}.0"):
        raise OracleError(f"it must begin with `version: {VERSION}`")
    _require_keys(content, ["version", "defaults", "ops"], "at the top")
    defaults = parse_entry(content.get("defaults"), "defaults")
    entries = _parse_entries(content.get("ops"), "ops")
    defaults.require_reasons("defaults")
    for name, entry in entries.items():
        entry.require_reasons(f"ops.{name}")
    return defaults, entries
