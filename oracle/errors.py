"""Every exception that the oracle raises, and the wording that they share."""

import difflib
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


class OracleError(Exception):
    """The call, a declaration or a file is wrong. It says nothing about a kernel."""


class DeclarationError(OracleError):
    """An op or a subject is declared in a way that cannot be run."""


class TooLarge(OracleError):
    """The reference would build an array too large to bound."""


class Mismatch(AssertionError):
    """A result is not one that a right kernel could give, or the comparison proved nothing."""


def unknown(what: str, name: object, known: Iterable[str]) -> str:
    """A message about a name that is not among `known`, with the nearest one that is."""
    known = list(known)
    nearest = difflib.get_close_matches(str(name), known, n=1)
    advice = f"did you mean {nearest[0]!r}?" if nearest else f"known: {', '.join(known) or 'none'}"
    return f"unknown {what} {name!r}; {advice}"


@contextmanager
def about(who: str) -> Iterator[None]:
    """Say whose declaration an error is in."""
    try:
        yield
    except DeclarationError as error:
        raise DeclarationError(f"{who}: {error}") from None


def require_known(what: str, names: Iterable[Any], known: Iterable[str]) -> None:
    for name in names:
        if name not in known:
            raise DeclarationError(unknown(what, name, known))


def extra(name: str) -> str:
    return f"the `{name}` extra: pip install 'kernel-oracle[{name}]'"


def no_module(name: str) -> str:
    mend = f"; it comes with {extra('triton')}" * (name == "triton")
    return f"it needs the module {name}, which is not installed{mend}"


def describe(error: BaseException) -> str:
    """An exception from a user's code, with the innermost line that is theirs."""
    text = str(error) if isinstance(error, OracleError) else f"{type(error).__name__}: {error}"
    frames = [f for f in traceback.extract_tb(error.__traceback__) if is_users(f.filename)]
    return f"{short_path(frames[-1].filename)}:{frames[-1].lineno}: {text}" if frames else text


def is_users(place: str) -> bool:
    """Whether a file's name, or a line that holds one, is of neither the oracle nor a library."""
    others = (f"{Path(__file__).parent}/", "site-packages", "/lib/python", "<string>", "<frozen")
    return not any(part in place for part in others)


def short_path(path: str | Path) -> str:
    """A path as the user would type it here."""
    whole = Path(path).absolute()
    return str(whole.relative_to(Path.cwd()) if whole.is_relative_to(Path.cwd()) else whole)


def printable(text: str) -> str:
    """With control characters spelt out, which XML cannot hold and a terminal would obey."""
    return "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text)
