"""tolerances.yaml: what a kernel may do beyond the defaults, or may not."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import yaml
from msgspec import Meta, Struct

from oracle.dtypes import dtype_name
from oracle.errors import OracleError, short_path, unknown

from .op import Op
from .targets import BUILT_IN_FOLDER, is_built_in

VERSION = 1
FILE_NAME = "tolerances.yaml"

Figure = Annotated[float, Meta(ge=0, le=1e30)]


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


class Matmul(Struct, forbid_unknown_fields=True):
    operands: str | None = None
    accumulate_bits: Annotated[int, Meta(ge=1, le=24)] | None = None


class Entry(Struct, forbid_unknown_fields=True):
    rule: Literal["envelope", "exact", "sampled", "signal"] | None = None
    as_written: bool | None = None
    compute: str | None = None
    accumulate: str | None = None
    matmul: Matmul | None = None
    slack: Annotated[float, Meta(ge=1, le=1e30)] | None = None
    atol: Figure | None = None
    rtol: Figure | None = None
    decibels: Annotated[float, Meta(gt=0, le=20)] | None = None
    why: str | None = None
    dtypes: dict[str, "Entry"] = {}
    outputs: dict[str, "Entry"] = {}
    subjects: dict[str, "Entry"] = {}

    def __post_init__(self) -> None:
        try:
            self.dtypes = {dtype_name(name): entry for name, entry in self.dtypes.items()}
            self.compute = self.compute and _precision(self.compute, "bfloat16", "float16")
            self.accumulate = self.accumulate and _precision(self.accumulate, "bfloat16", "float16")
            if self.matmul and self.matmul.operands:
                operands = _precision(self.matmul.operands, "tf32", "bfloat16", "float16")
                self.matmul.operands = operands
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
        return self.rule == "signal" or any(entry.has_signals for _, entry in self.overrides(""))

    def over(self, base: Tolerance, subject: str, dtype: str, output: str) -> Tolerance:
        """`base` with this entry's settings, then those of its overrides that apply."""
        settings = {
            "rule": "allclose" if self.atol is not None else self.rule,
            "decibels": self.decibels,
            **{
                key: getattr(self, key)
                for key in ("as_written", "compute", "accumulate", "slack", "atol", "rtol")
            },
            **(msgspec.structs.asdict(self.matmul) if self.matmul else {}),
        }
        result = replace(base, **{k: value for k, value in settings.items() if value is not None})
        for entry in self.dtypes.get(dtype), self.outputs.get(output), self.subjects.get(subject):
            result = entry.over(result, subject, dtype, output) if entry else result
        return result

    def overrides(self, place: str) -> Iterator[tuple[str, "Entry"]]:
        for kind in "dtypes", "outputs", "subjects":
            for name, entry in getattr(self, kind).items():
                yield f"{place}.{kind}.{name}", entry

    def require_reasons(self, place: str) -> None:
        """A loosening needs a `why`, in its own entry or in one around it."""
        if self.why and self.why.strip():
            return
        coarser = self.compute or self.accumulate or self.matmul or self.rule == "signal"
        if coarser or (self.slack or 1) > 1 or self.atol is not None:
            raise OracleError(f"{place} loosens the check, so it needs a `why`")
        for inner_place, entry in self.overrides(place):
            entry.require_reasons(inner_place)

    def require_names(self, place: str, kind: str, known: Collection[str]) -> None:
        """A misspelt override would silently do nothing."""
        for name in getattr(self, kind):
            if name not in known:
                raise OracleError(f"{place}.{kind}: {unknown(kind[:-1], name, known)}")
        for inner_place, entry in self.overrides(place):
            entry.require_names(inner_place, kind, known)


class _File(Struct, forbid_unknown_fields=True):
    version: int
    defaults: Entry | None = None
    ops: dict[str, Entry | None] | None = None


@dataclass(frozen=True)
class Policy:
    """The entries that apply to one op, and the file that they came from."""

    defaults: Entry
    entry: Entry
    place: str = "tolerance"

    @property
    def has_signals(self) -> bool:
        """Whether `rule: signal` is anywhere in it."""
        return self.defaults.has_signals or self.entry.has_signals

    def tolerance(self, subject: str, dtype: str, output: str) -> Tolerance:
        base = self.defaults.over(Tolerance(), subject, dtype, output)
        return self.entry.over(base, subject, dtype, output)


def file_for(op: Op, given: Path | None, projects: str | None = None) -> Path | None:
    """The file given, else the project's, else the nearest at or above the op's own file."""
    built_ins = _nearest(BUILT_IN_FOLDER)
    if is_built_in(op):
        return given or built_ins
    # A user's op may share its name with a built-in one, but never its entry.
    nearest = _nearest(Path(op.file).resolve().parent)
    return given or (Path(projects) if projects else nearest if nearest != built_ins else None)


def policy_for(op: Op, given: Path | None, projects: str | None = None) -> Policy:
    path = file_for(op, given, projects)
    if path is None:
        return Policy(Entry(), Entry())
    file = _read(path)
    entry = (file.ops or {}).get(op.name) or Entry()
    return Policy(file.defaults or Entry(), entry, f"{short_path(path)}: ops.{op.name}")


def parse_entry(entry: str | Mapping[str, Any] | None) -> Entry:
    """An entry given in code: a mapping as in the file, or the name of a rule."""
    try:
        fields = {"rule": entry} if isinstance(entry, str) else entry or {}
        return msgspec.convert(fields, Entry, strict=False)
    except msgspec.ValidationError as error:
        raise OracleError(f"tolerance={entry!r}: {error}") from None


def _precision(name: str, *allowed: str) -> str:
    name = "tf32" if name.lower() == "tf32" else dtype_name(name)
    if name not in allowed:
        raise OracleError(unknown("precision", name, allowed))
    return name


def _nearest(folder: Path) -> Path | None:
    candidates = (parent / FILE_NAME for parent in (folder.resolve(), *folder.resolve().parents))
    return next((path for path in candidates if path.is_file()), None)


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, where PyYAML would silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value in seen:
                raise yaml.MarkedYAMLError(None, None, f"{key.value} is repeated", key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def _read(path: Path) -> _File:
    try:
        with path.open("rb") as stream:
            content = yaml.load(stream, _Loader) or {"version": VERSION}
        version = content.get("version") if isinstance(content, dict) else None
        if isinstance(version, int) and version > VERSION:
            raise OracleError(f"it is version {version}; upgrade kernel-oracle to read it")
        if version != VERSION:
            raise OracleError(f"it must begin with `version: {VERSION}`")
        # Not strict, since YAML reads 1e-3 as text.
        file = msgspec.convert(content, _File, strict=False)
        entries = {f"ops.{name}": entry for name, entry in (file.ops or {}).items()}
        for place, entry in {"defaults": file.defaults, **entries}.items():
            if entry:
                entry.require_reasons(place)
    except OSError as error:
        raise OracleError(f"cannot read {short_path(path)}: {error.strerror}") from None
    except (yaml.YAMLError, msgspec.ValidationError, OracleError) as error:
        raise OracleError(f"{short_path(path)}: {error}") from None
    return file
