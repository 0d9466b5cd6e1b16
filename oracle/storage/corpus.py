"""The recipes that a fuzzing campaign keeps for the next. docs/formats.md describes the file."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec

from oracle.declare.targets import Check
from oracle.errors import OracleError, short_path
from oracle.model.case import Recipe

from . import write_atomically
from .case_files import file_name

VERSION = 1
MOST_ENTRIES = 64  # of those that passed, and as many that failed


@dataclass(frozen=True)
class CorpusEntry:
    """A recipe worth running again: it failed, or came near the edge of the envelope."""

    recipe: Recipe
    used: float  # its share of the envelope
    failed: bool = False

    @property
    def niche(self) -> str:
        """Its kind of case. Only the best of a kind is kept, so that none crowds out the rest."""
        recipe = self.recipe
        family = next(iter(recipe.values.values()), "normal")
        return repr(recipe if self.failed else (sorted(recipe.dtypes.items()), family))


class _File(msgspec.Struct):
    version: Literal[1]
    op: str
    subject: str
    entries: list[CorpusEntry]


class Corpus:
    """The recipes kept for one subject: at most one for each niche."""

    def __init__(self, entries: Iterable[CorpusEntry] = ()) -> None:
        self._best: dict[str, CorpusEntry] = {}
        for entry in entries:
            self.offer(entry)

    @property
    def entries(self) -> list[CorpusEntry]:
        """Those that failed, and then the rest from the best down."""
        return sorted(self._best.values(), key=lambda entry: (not entry.failed, -entry.used))

    def offer(self, entry: CorpusEntry) -> bool:
        """Keep an entry if it is among the best, and say whether it was kept."""
        rival = self._best.get(entry.niche)
        if rival and rival.used >= entry.used:
            return False
        self._best[entry.niche] = entry
        alike = [other for other in self._best.values() if other.failed == entry.failed]
        if len(alike) > MOST_ENTRIES:
            # Among equals a failure pushes out the oldest, and a pass nothing.
            worst = min(alike if entry.failed else alike[::-1], key=lambda other: other.used)
            del self._best[worst.niche]
        return entry.niche in self._best

    def forget(self, recipe: Recipe) -> None:
        self._best = {key: entry for key, entry in self._best.items() if entry.recipe != recipe}


def corpus_path(out: Path, check: Check) -> Path:
    identity = f"{check.op.name}/{check.subject.name}".encode()
    return out / "corpus" / file_name(check, identity, ".json")


def read_corpus(path: Path) -> Corpus:
    try:
        fields = json.loads(path.read_bytes())
        version = fields.get("version") if isinstance(fields, dict) else None
        if isinstance(version, int) and version > VERSION:
            raise OracleError(f"{short_path(path)} is version {version}; upgrade kernel-oracle")
        return Corpus(msgspec.convert(fields, _File).entries)
    except FileNotFoundError:
        return Corpus()
    except OSError as error:
        raise OracleError(f"cannot read {short_path(path)}: {error.strerror}") from None
    except (ValueError, msgspec.ValidationError) as error:
        raise OracleError(f"{short_path(path)} is no corpus ({error}); mend or remove it") from None


def write_corpus(path: Path, check: Check, corpus: Corpus) -> None:
    file = _File(1, check.op.name, check.subject.name, corpus.entries)
    # json, unlike msgspec, keeps an infinite scalar.
    write_atomically(path, json.dumps(msgspec.to_builtins(file)).encode() + b"\n")
