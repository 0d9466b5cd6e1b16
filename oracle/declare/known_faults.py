"""`xfail`: the faults that a subject is known to have."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from oracle.errors import DeclarationError

from .inputs import as_tuple


@dataclass(frozen=True)
class KnownFault:
    """One fault for a subject's `xfail`. Any other fault still fails.

    reason: what is wrong, in words.
    kind: the failure's kind, such as "value" or "input_modified".
    cause: a cause that its explanation finds, such as "past_2_31".
    place: an output, an input, or a source line such as "kernels.py:42", or a list of them. If it
        names one wrong output, it must name all that the fault makes wrong.
    """

    reason: str
    _: KW_ONLY
    kind: str | None = None
    cause: str | None = None
    place: str | Sequence[str] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.reason, str) or not self.reason.strip():
            raise DeclarationError(
                f"xfail takes the reason for a known fault, in words, not {self.reason!r}"
            )
        is_listed = isinstance(self.place, str | Sequence)
        names = [self.kind or "", self.cause or "", *(self.places if is_listed else [self.place])]
        if not all(isinstance(name, str) for name in names):
            raise DeclarationError(f"xfail: the kind, cause and place of {self!r} must be names")

    @property
    def places(self) -> tuple[str, ...]:
        return as_tuple(self.place)

    @property
    def names_one(self) -> bool:
        """With nothing but a reason, it stands for every fault."""
        return bool(self.kind or self.cause or self.places)


Marks = str | KnownFault | Sequence[str | KnownFault]


def by_device(xfail: Any) -> dict[str, tuple[KnownFault, ...]]:
    """The marks in any of `xfail`'s forms. "" stands for every device."""
    given = xfail if isinstance(xfail, Mapping) else {} if xfail is None else {"": xfail}
    lists = {name: own if isinstance(own, list | tuple) else [own] for name, own in given.items()}
    return {
        name: tuple(mark if isinstance(mark, KnownFault) else KnownFault(mark) for mark in own)
        for name, own in lists.items()
    }
