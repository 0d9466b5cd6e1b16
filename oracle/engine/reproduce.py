"""Saving a failing case, and the command that runs it again."""

import hashlib
import os
import re
import shlex
import sys
from dataclasses import replace
from pathlib import Path

from oracle.declare.targets import Check
from oracle.errors import OracleError, short_path
from oracle.files import write_atomically
from oracle.judge.failure import Failure

from .settings import Settings


def file_name(check: Check, identity: bytes, suffix: str) -> str:
    stem = re.sub(r"[^\w.-]+", "_", f"{check.op.name}-{check.subject.name}")
    encoding = sys.getfilesystemencoding()  # it may lack a letter, and a name's limit is in bytes
    stem = stem.encode(encoding, "ignore")[:100].decode(encoding, "ignore").lstrip(".-")
    return f"{stem}-{hashlib.sha256(identity).hexdigest()[:6]}{suffix}"


def case_path(content: bytes, check: Check, settings: Settings) -> Path:
    return settings.out / file_name(check, content, ".safetensors")


def with_saved_case(failure: Failure, content: bytes, check: Check, settings: Settings) -> Failure:
    """`content` is that of the case file."""
    path = case_path(content, check, settings)
    try:
        write_atomically(path, content)
    except OracleError as error:  # the failure stands all the same
        return replace(failure, hints=[*failure.hints, f"the case is not saved: {error}"])
    return with_command(failure, path, check, settings)


def with_command(failure: Failure, path: Path, check: Check, settings: Settings) -> Failure:
    target = short_path(check.source) if check.source.endswith(".py") else check.source
    words = ["oracle", "check", target]
    if len(check.op.subjects) > 1 and not check.subject.trusted:
        words += ["--subject", check.subject.name]
    if settings.tolerances:
        words += ["--tolerances", short_path(settings.tolerances)]
    if settings.timeout != Settings.timeout:
        words += ["--timeout", f"{settings.timeout:g}"]
    words += ["--sanitize"] * settings.sanitize
    command = " ".join(map(_quoted, [*words, "--case", short_path(path)]))
    return replace(failure, case_file=short_path(path), command=command)


def _quoted(word: str) -> str:
    """For a shell, on one line and with no control character."""
    if word.isprintable():
        return shlex.quote(word)
    return "$'" + "".join(f"\\x{byte:02x}" for byte in os.fsencode(word)) + "'"
