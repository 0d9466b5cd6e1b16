"""An entry of tolerances.yaml: what a kernel may do beyond the defaults, or may not."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from oracle.dtypes import dtype_name
from oracle.errors import OracleError, unknown

from .validate import require_known

OVERRIDES = "dtypes", "outputs", "subjects"
RULES = "envelope", "exact", "sampled", "signal"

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


class Matmul(Struct):
    operands: str | None = None
    accumulate_bits: Annotated[int, Meta(ge=1, le=24)] | None = None


class Entry(Struct):
    rule: str | None = None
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
            spelt, self.dtypes = self.dtypes, {dtype_name(n): x for n, x in self.dtypes.items()}
            if len(self.dtypes) < len(spelt):
                raise OracleError(f"a dtype is repeated among {', '.join(spelt)}; keep one")
            if self.rule is not None:
                self.rule = self.rule.lower()
                require_known("rule", [self.rule], RULES)
            if self.compute is not None:
                self.compute = _precision(self.compute, "bfloat16", "float16")
            if self.accumulate is not None:
                self.accumulate = _precision(self.accumulate, "bfloat16", "float16")
            if self.matmul and self.matmul.operands is not None:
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
        for kind in OVERRIDES:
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


def parse_entry(fields: object, place: str) -> Entry:
    """From a mapping as in the file. An error names the innermost `place` that is wrong."""
    if not isinstance(fields := {} if fields is None else fields, Mapping):
        raise OracleError(f"{place} must be a mapping such as {{rule: exact}}, not {fields!r}")
    require_keys(fields, Entry.__struct_fields__, place)
    if not isinstance(matmul := fields.get("matmul") or {}, Mapping):
        raise OracleError(f"{place}.matmul must be a mapping such as {{operands: tf32}}")
    require_keys(matmul, Matmul.__struct_fields__, f"{place}.matmul")
    overrides = {kind: parse_entries(fields.get(kind), f"{place}.{kind}") for kind in OVERRIDES}
    try:  # not strictly, since YAML reads 1e-3 as text
        return msgspec.convert({**fields, **overrides}, Entry, strict=False)
    except msgspec.ValidationError as error:
        what, _, key = str(error).partition(" - at `$")
        key = key.removesuffix("`")
        given = f", not {fields[key[1:]]!r}" if key[1:] in fields and "got" not in what else ""
        raise OracleError(f"{place}{key}: {what}{given}") from None


def parse_entries(entries: object, place: str) -> dict[str, Entry]:
    if not isinstance(entries := {} if entries is None else entries, Mapping):
        raise OracleError(f"{place} must be a mapping of names to entries, not {entries!r}")
    return {str(name): parse_entry(own, f"{place}.{name}") for name, own in entries.items()}


def require_keys(fields: Mapping[Any, Any], known: Collection[str], place: str) -> None:
    for key in fields:
        if key not in known:
            raise OracleError(f"{place}: {unknown('key', key, known)}")


def _precision(name: str, *allowed: str) -> str:
    name = "tf32" if name.lower() == "tf32" else dtype_name(name)
    require_known("precision", [name], allowed)
    return name
