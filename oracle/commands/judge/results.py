"""The file with a line for each answer that has been judged, from which a run resumes."""

import fcntl
import hashlib
import pickle
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import IO

import msgspec
import torch

from oracle.errors import OracleError
from oracle.model.result import Result
from oracle.report.files import encodable
from oracle.storage import is_stream

from .records import Judgement

VERSION = 1


class _Line(msgspec.Struct):
    version: int
    key: str  # a hash of all that the verdict depends on
    problem: str
    answer: str
    verdict: str
    kind: str | None
    other_sizes: bool | None
    result: Result


class ResultsFile:
    """Opening it takes up each earlier pass and failure of these answers, as `finished`.

    The others are judged again, since a device or a module may have come since. Several runs may
    share the file. `setting` is all that a verdict depends on, beside its answer.
    """

    def __init__(self, path: Path, setting: object, answers: Sequence[object]) -> None:
        digest = _digest((version("kernel-oracle"), torch.cuda.device_count() > 0, setting))
        self._path, self._keys = path, [_digest((digest, answer)) for answer in answers]
        if path.is_dir():
            raise OracleError(f"cannot write {path}: it is a folder")
        path.parent.mkdir(parents=True, exist_ok=True)
        self._earlier = {} if is_stream(path) else {line.key: line for line in self._read()}
        found = ((index, self._earlier.get(key)) for index, key in enumerate(self._keys))
        self.finished = {n: x.result for n, x in found if x and x.verdict in ("pass", "fail")}

    def add(self, index: int, result: Result) -> None:
        own, earlier = Judgement.of(result), self._earlier.get(self._keys[index])
        names = VERSION, self._keys[index], result.op, result.subject
        line = _Line(*names, own.verdict, own.kind, own.other_sizes, result)
        if not earlier or earlier.verdict != line.verdict:
            with self._locked("ab") as file:
                file.write(msgspec.json.encode(encodable(msgspec.to_builtins(line))) + b"\n")
        self.finished[index] = result

    def _read(self) -> list[_Line]:
        """Each line. A last one that a kill has cut short is removed."""
        lines, start = [], b'{"version":%d,"key":' % VERSION
        with self._locked("a+b") as file:
            file.seek(0)
            for number, text in enumerate(texts := file.readlines(), 1):
                if not text.endswith(b"\n") and text[: len(start)] == start[: len(text)]:
                    file.truncate(sum(map(len, texts[:-1])))
                elif text.strip():
                    lines.append(self._decoded(number, text))
        return lines

    def _decoded(self, number: int, text: bytes) -> _Line:
        try:
            return msgspec.json.decode(text, type=_Line, strict=False)
        except (msgspec.DecodeError, UnicodeError) as error:
            raise OracleError(
                f"{self._path}:{number} is not a line of results ({error}); "
                "name another file with --results"
            ) from None

    @contextmanager
    def _locked(self, mode: str) -> Iterator[IO[bytes]]:
        with self._path.open(mode) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield file


def _digest(value: object) -> str:
    return hashlib.sha256(pickle.dumps(value, protocol=5)).hexdigest()[:32]
