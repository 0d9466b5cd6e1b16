"""The file with a line for each answer that has been judged, from which a run resumes."""

import hashlib
import pickle
from collections import defaultdict
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

import msgspec
import torch

from oracle.errors import OracleError
from oracle.model.result import Result
from oracle.report.files import encodable
from oracle.storage import is_stream, write_atomically
from oracle.worker.answers.loading import Answer

from . import Judgement, Options
from .problem import BenchmarkProblem, read_bytes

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

    Their other lines go, since a device or a module may have come since. Other runs' lines stay.
    """

    def __init__(
        self, path: Path, problem: BenchmarkProblem, options: Options, answers: Sequence[Answer]
    ) -> None:
        setting = version("kernel-oracle"), torch.cuda.device_count() > 0, problem, options
        digest = _digest(setting)
        self._path, self._keys = path, [_digest((digest, answer)) for answer in answers]
        waiting = defaultdict[str, list[int]](list)
        for index, key in enumerate(self._keys):
            waiting[key].append(index)
        self.finished: dict[int, Result] = {}
        kept = []
        for text, line in self._read():
            if waiting.get(line.key) and line.verdict in ("pass", "fail"):
                self.finished[waiting[line.key].pop(0)] = line.result
            elif line.key in waiting and line.verdict not in ("pass", "fail"):
                continue
            kept.append(text)
        if not is_stream(path) and (not path.exists() or read_bytes(path) != b"".join(kept)):
            write_atomically(path, b"".join(kept))

    def add(self, index: int, result: Result) -> None:
        own = Judgement.of(result)
        names = VERSION, self._keys[index], result.op, result.subject
        line = _Line(*names, own.verdict, own.kind, own.other_sizes, result)
        with self._path.open("ab") as file:
            file.write(msgspec.json.encode(encodable(msgspec.to_builtins(line))) + b"\n")
        self.finished[index] = result

    def _read(self) -> list[tuple[bytes, _Line]]:
        """Each line, but a last one that a kill has cut short."""
        exists = self._path.exists() and not is_stream(self._path)
        texts = read_bytes(self._path).splitlines(keepends=True) if exists else []
        lines = []
        for number, text in enumerate(texts, 1):
            try:
                line = msgspec.json.decode(text, type=_Line, strict=False)
                lines.append((text.rstrip() + b"\n", line))
            except (msgspec.DecodeError, UnicodeError) as error:
                start = b'{"version":%d,"key":' % VERSION
                is_cut = not text.endswith(b"\n") and text[: len(start)] == start[: len(text)]
                if text.strip() and not is_cut:
                    raise OracleError(
                        f"{self._path}:{number} is not a line of results ({error}); "
                        "name another file with --results"
                    ) from None
        return lines


def _digest(value: object) -> str:
    return hashlib.sha256(pickle.dumps(value, protocol=5)).hexdigest()[:32]
