"""What a campaign has found for one subject. It is on disk as soon as it is known."""

import os
from dataclasses import replace
from pathlib import Path

from oracle.declare.targets import Check
from oracle.engine import Settings
from oracle.engine.reproduce import case_path, with_saved_case
from oracle.engine.tally import Tally
from oracle.engine.xfail import with_known_faults
from oracle.errors import OracleError
from oracle.generate.case import Recipe
from oracle.judge.verdict import Result

from .corpus import Corpus, Entry, corpus_path, read_corpus, write_corpus
from .events import Counted, Found


class Ledger:
    def __init__(self, check: Check, settings: Settings) -> None:
        self._check, self._settings = check, settings
        self._tally = Tally.of(check)
        self._found: list[Found] = []
        self._first_sights: set[str] = set()  # case files that no earlier run had left
        self._path = corpus_path(settings.out, check)
        self.corpus = read_corpus(self._path)
        self.unsaved: str | None = None  # why the corpus is not on disk

    @property
    def cases(self) -> int:
        return self._tally.result.cases

    @property
    def result(self) -> Result:
        own = self._tally.result.with_failures([found.failure for found in self._found])
        result = replace(self._tally, result=own).concluded(self._settings.demands)
        if not (own.cases or own.failure or own.reason or own.left_out or own.refused):
            result.verdict, result.reason = "inconclusive", "the campaign ended before its turn"
        return with_known_faults(result, self._check.subject, self._tally.framework)

    def count(self, counted: Counted) -> None:
        self._tally.absorb(counted.tally)
        if counted.kept or counted.mended:
            self._store(counted.kept, counted.mended)

    def record(self, found: Found) -> bool:
        """Whether it is news. A shrunk case takes the place of the first sight of its fault."""
        alike = [known for known in self._found if known.fault.is_like(found.fault)]
        if any(known.is_shrunk or not found.is_shrunk for known in alike):
            return False
        is_new = not os.path.lexists(case_path(found.case_file, self._check, self._settings))
        failure = with_saved_case(found.failure, found.case_file, self._check, self._settings)
        self._found = [known for known in self._found if known not in alike]
        self._found.append(replace(found, failure=failure, case_file=b""))
        if failure.case_file and is_new and not found.is_shrunk:
            self._first_sights.add(failure.case_file)
        self._store([Entry(found.recipe, 0, failed=True)], [known.recipe for known in alike])
        return True

    def tidy(self) -> None:
        """Remove the files of first sights that no report names any more."""
        named = {found.failure.case_file for found in self._found}
        for path in self._first_sights - named:
            Path(path).unlink(missing_ok=True)

    def _store(self, kept: list[Entry], dropped: list[Recipe]) -> None:
        def changed(corpus: Corpus) -> Corpus:
            for recipe in dropped:
                corpus.forget(recipe)
            for entry in kept:
                corpus.offer(entry)
            return corpus

        try:
            corpus = changed(read_corpus(self._path))  # another campaign may share the folder
            write_corpus(self._path, self._check, corpus)
        except OracleError as error:  # the findings stand all the same
            corpus, self.unsaved = changed(Corpus(self.corpus.entries)), str(error)
        self.corpus = corpus
