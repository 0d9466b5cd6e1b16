"""An entry of tolerances.yaml: what a kernel may do beyond the defaults, or may not."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from oracle.errors import OracleError, require_known, unknown
from oracle.model.dtypes import dtype_name
from oracle.model.error_size import ErrorSize, Limits, Measured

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
    wgsl: bool = False  # no entry sets it: whether the subject is a WGSL shader

    @property
    def is_loosened(self) -> bool:
        """Whether it allows a lower precision than the default."""
        coarser = self.compute, self.accumulate, self.operands, self.accumulate_bits
        return any(coarser) or self.slack > 1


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
    def rules(self) -> frozenset[str]:
        """The rules that it and its overrides name."""
        own = "allclose" if self.atol is not None else self.rule
        return frozenset([own] if own else []).union(*(x.rules for _, x in self._overrides("")))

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
    accuracy: Mapping[str, Limits] = field(default_factory=dict)  # as recorded, by subject

    @property
    def rules(self) -> frozenset[str]:
        """The rules other than the default that are named anywhere in it."""
        return (self.defaults.rules | self.entry.rules) - {Tolerance.rule}

    def tolerance(self, subject: str, dtype: str, output: str) -> Tolerance:
        base = self.defaults.applied_to(Tolerance(), subject, dtype, output)
        return self.entry.applied_to(base, subject, dtype, output)


def policy_from(tolerance: str | Mapping[str, Any] | None) -> Policy:
    """The policy for a `tolerance=` keyword, which is a rule's name or an entry."""
    entry = {"rule": tolerance} if isinstance(tolerance, str) else tolerance
    return Policy(ToleranceEntry(), parse_entry(entry, "tolerance"))


def parse_entry(fields: object, place: str) -> ToleranceEntry:
    """Make an entry from its mapping. An error names the innermost `place` that is wrong."""
    if not isinstance(fields := {} if fields is None else fields, Mapping):
        raise OracleError(f"{place} must be a mapping such as {{rule: exact}}, not {fields!r}")
    require_keys(fields, ToleranceEntry.__struct_fields__, place)
    if not isinstance(matmul := fields.get("matmul") or {}, Mapping):
        raise OracleError(f"{place}.matmul must be a mapping such as {{operands: tf32}}")
    require_keys(matmul, _MatmulEntry.__struct_fields__, f"{place}.matmul")
    overrides = {kind: parse_entries(fields.get(kind), f"{place}.{kind}") for kind in _OVERRIDES}
    try:  # not strictly, since YAML reads 1e-3 as text
        return msgspec.convert({**fields, **overrides}, ToleranceEntry, strict=False)
    except msgspec.ValidationError as error:
        what, _, key = str(error).partition(" - at `$")
        key = key.removesuffix("`")
        given = f", not {fields[key[1:]]!r}" if key[1:] in fields and "got" not in what else ""
        raise OracleError(f"{place}{key}: {what}{given}") from None


def parse_entries(entries: object, place: str) -> dict[str, ToleranceEntry]:
    if not isinstance(entries := {} if entries is None else entries, Mapping):
        raise OracleError(f"{place} must be a mapping of names to entries, not {entries!r}")
    return {str(name): parse_entry(own, f"{place}.{name}") for name, own in entries.items()}


def parse_accuracy(section: object) -> dict[str, dict[str, Limits]]:
    """The limits in the `accuracy` section, by op and by subject."""
    found: dict[str, dict[str, Any]] = {}
    for (op, subject, *place), figures in _leaves(section, (), len(Measured._fields) + 2):
        try:  # not strictly, since YAML reads 1e3 as text
            limit = msgspec.convert(figures, tuple[_Figure, _Figure], strict=False)
        except msgspec.ValidationError:
            at = ".".join(["accuracy", op, subject, *place])
            raise OracleError(f"{at} must be two numbers of steps, not {figures!r}") from None
        found.setdefault(op, {}).setdefault(subject, {})[Measured(*place)] = ErrorSize(*limit)
    return found


def _leaves(
    tree: object, path: tuple[str, ...], depth: int
) -> Iterator[tuple[tuple[str, ...], object]]:
    if len(path) == depth:
        yield path, tree
    elif isinstance(tree, Mapping):
        for name, own in tree.items():
            yield from _leaves(own, (*path, str(name)), depth)
    elif tree is not None:
        keys = ("op", "subject", *Measured._fields)[len(path)]
        raise OracleError(f"{'.'.join(['accuracy', *path])} must be a mapping by {keys}")


def require_keys(fields: Mapping[Any, Any], known: Collection[str], place: str) -> None:
    for key in fields:
        if key not in known:
            raise OracleError(f"{place}: {unknown('key', key, known)}")


def _precision(name: str, *allowed: str) -> str:
    name = "tf32" if name.lower() == "tf32" else dtype_name(name)
    require_known("precision", [name], allowed)
    return name
