"""Every exception that the oracle raises, and the wording that they share."""

import difflib
import traceback
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


class OracleError(Exception):
    """The call, a declaration or a file is wrong. It says nothing about a kernel."""


class DeclarationError(OracleError):
    """An op or a subject is declared in a way that cannot be run."""


class CannotImport(OracleError):
    """Importing a check file raised an exception that is not the oracle's own."""


class TooLarge(OracleError):
    """The reference would build an array too large to bound."""


class Undecided(TooLarge):
    """At this case the reference has no one graph, so it is left out as a large one would be."""

    def __init__(self, message: str, inputs: Collection[str] = ()) -> None:
        super().__init__(message)
        self.inputs = inputs  # the floats whose values are the cause, if that is known


class Mismatch(AssertionError):
    """A result is not one that a right kernel could give, or the comparison proved nothing."""

    def __init__(self, message: str, declaration: str | None = None) -> None:
        super().__init__(message)
        self.declaration = declaration  # from `verify`: the source of the op that it guessed


def unknown(what: str, name: object, known: Iterable[str]) -> str:
    """A message about a name that is not among `known`, with the nearest one that is."""
    known = list(known)
    nearest = difflib.get_close_matches(str(name), known, n=1)
    advice = f"did you mean {nearest[0]!r}?" if nearest else f"known: {', '.join(known) or 'none'}"
    return f"unknown {what} {name!r}; {advice}"


@contextmanager
def about(who: str) -> Iterator[None]:
    """Put `who`, the name of an op or subject, before any DeclarationError from the block."""
    try:
        yield
    except DeclarationError as error:
        raise DeclarationError(f"{who}: {error}") from None


def require_known(what: str, names: Iterable[Any], known: Iterable[str]) -> None:
    for name in names:
        if name not in known:
            raise DeclarationError(unknown(what, name, known))


def extra(name: str) -> str:
    """Name an optional extra of the package, with the command that installs it."""
    return f"the `{name}` extra: pip install 'kernel-oracle[{name}]'"


def no_module(name: str) -> str:
    advice = f"; it comes with {extra('triton')}" if name == "triton" else ""
    return f"it needs the module {name}, which is not installed{advice}"


def describe(error: BaseException) -> str:
    """An exception as text, after the innermost file and line of the user's own code."""
    text = str(error) if isinstance(error, OracleError) else f"{type(error).__name__}: {error}"
    cause = error
    while type(cause).__name__ == "CompilationError" and cause.__cause__:
        cause = cause.__cause__  # Triton's own text shows only where a nested call began
    if cause is not error and str(cause) not in text:
        text += f"\n{type(cause).__name__}: {cause}"
    frames = [f for f in traceback.extract_tb(error.__traceback__) if is_user_code(f.filename)]
    return f"{short_path(frames[-1].filename)}:{frames[-1].lineno}: {text}" if frames else text


def is_user_code(place: str) -> bool:
    """Whether a path, or a line that holds one, is the user's: not the oracle's or a library's."""
    others = (f"{Path(__file__).parent}/", "site-packages", "/lib/python", "<string>", "<frozen")
    return not any(part in place for part in others)


def short_path(path: str | Path) -> str:
    """A path as the user would type it here."""
    whole = Path(path).absolute()
    return str(whole.relative_to(Path.cwd()) if whole.is_relative_to(Path.cwd()) else whole)


def printable(text: str) -> str:
    """Escape control characters, which XML cannot hold and a terminal would obey."""
    return "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text)
