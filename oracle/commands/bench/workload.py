"""What is timed: a subject, at one of its op's examples or at a size that the user gives."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from oracle.cases import Domain
from oracle.cases.sweep import example_recipes
from oracle.declare.op import DeclaredOp
from oracle.declare.targets import Check
from oracle.errors import OracleError, require_known
from oracle.model.case import Recipe
from oracle.model.dtypes import DTYPES, dtype_name, is_float

Size = Mapping[str, Any]  # as an op's example is


@dataclass(frozen=True, eq=False)
class Workload:
    check: Check
    size: Size
    params: int = 0  # which of the subject's sets

    @cached_property
    def recipe(self) -> Recipe | None:
        """None if the subject is not declared at this size."""
        domain = Domain(self.check.op, self.check.subject)
        return next(iter(example_recipes(domain, 0, [self.size])), None)

    @property
    def subject(self) -> str:
        """Its name, with its params if it has several sets."""
        own = self.check.subject
        return f"{own.name} ({_spelt(own.params[self.params])})" if own.params[1:] else own.name

    @property
    def where(self) -> str:
        """The size, with the dtypes that it leaves open."""
        chosen = self.recipe.dtypes if self.recipe else {}
        others = (x for name, x in chosen.items() if name not in self.size and is_float(DTYPES[x]))
        return " ".join([_spelt(self.size), *dict.fromkeys(others)])

    def __str__(self) -> str:
        return f"{self.check.op.name} / {self.subject} at {self.where}"


def workloads_of(checks: Sequence[Check], sizes: Sequence[str]) -> list[list[Workload]]:
    """The workloads, in groups that are timed side by side: an op's subjects at one size."""
    ops = [*dict.fromkeys(check.op for check in checks)]
    given = [[*_for_each_op(text, ops)] for text in sizes]
    groups = []
    for op in ops:
        own = [check for check in checks if check.op is op]
        chosen = [size for fitting in given for its_op, size in fitting if its_op is op]
        for size in chosen if sizes else op.examples:
            for params in range(max(len(check.subject.params) for check in own)):
                groups.append([Workload(x, size, params) for x in own if x.subject.params[params:]])
    if not groups:
        names = ",".join(f"{name}=N" for name in ops[0].dims) if ops else ""
        advice = f"give a size, as in --size {names}, or declare `examples`"
        raise OracleError(f"nothing to time: {advice if ops else 'there is no subject'}")
    return groups


def _for_each_op(text: str, ops: Sequence[DeclaredOp]) -> Iterator[tuple[DeclaredOp, Size]]:
    """A size such as "rows=64,x=bfloat16", for each op that has all those names."""
    pairs = [part.split("=") for part in text.replace(",", " ").split()]
    if not pairs or any(len(pair) != 2 for pair in pairs):
        raise OracleError(f"--size takes names and values, as in rows=64,cols=4096, not {text!r}")
    words = dict(pairs)
    fitting = [op for op in ops if words.keys() <= {*op.dims, *op.choices, *op.arrays}]
    if ops and not fitting:
        known = dict.fromkeys(x for op in ops for x in (*op.dims, *op.choices, *op.arrays))
        require_known("name in --size:", words, known)
        raise OracleError(f"no one op has all the names in --size {text}")
    for op in fitting:
        size = {**next(iter(op.examples), {}), **{n: _value(op, n, x) for n, x in words.items()}}
        if missing := [name for name in op.dims if name not in size]:
            raise OracleError(f"--size {text} does not give {op.name}'s {', '.join(missing)}")
        yield op, size


def _value(op: DeclaredOp, name: str, word: str) -> Any:
    if name in op.dims:
        if not word.isdecimal():
            raise OracleError(f"--size: {name} must be a whole number, not {word!r}")
        return int(word)
    if name in op.arrays:
        return dtype_name(word)
    choices = {str(choice): choice for choice in op.choices[name]}
    require_known(f"value of {name}:", [word], choices)
    return choices[word]


def _spelt(values: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={value}" for name, value in values.items())
