"""Importing a check file that needs a GPU, on a machine that has none."""

import gc
import re
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from oracle.errors import describe

from .op import declared, unapplied

Imported = TypeVar("Imported")

_MENTIONS_A_GPU = re.compile(r"(?i)cuda|gpu|driver|accelerator")

# By source, the error for which a worker imported it again with `torch.cuda.is_available()` False.
imported_without_cuda: dict[str, str] = {}


def import_anywhere(source: str, run_import: Callable[[], Imported]) -> Imported:
    """Import as usual. If that fails for want of a GPU, import again with a simulated one.

    So a file that needs no GPU, and the libraries that it shares with other tests, never meet the
    simulation. `torch.cuda.is_available()` is True only in the last try, for a file that insists.
    A worker that already simulates a GPU gets its second try with that False, for a file that
    would otherwise load a CUDA extension.
    """
    undo = _checkpoint()
    try:
        return run_import()
    except (Exception, SystemExit) as error:
        if not _simulation_may_help(error):
            raise
        reason = describe(error)
    from oracle.emulators.cuda import importing_again, is_on

    undo()
    is_worker = is_on()
    with suppress(Exception, SystemExit), importing_again(is_available=False):
        imported = run_import()
        if is_worker:
            imported_without_cuda[source] = reason
        return imported
    undo()
    with importing_again(is_available=True):
        return run_import()


def _simulation_may_help(error: BaseException) -> bool:
    if "torch" not in sys.modules and "triton" not in sys.modules:
        return False
    try:
        import torch

        from oracle.emulators.cuda import is_on
    except ImportError:
        return False
    if is_on():  # a mistake in the file's branch for a GPU would be met on a real one too
        return not isinstance(error, NameError | AttributeError) or "torch._C" in str(error)
    lines = (frame.line or "" for frame in traceback.extract_tb(error.__traceback__))
    text = " ".join([str(error), *lines])
    return bool(_MENTIONS_A_GPU.search(text)) and not torch.cuda.is_available()


def _checkpoint() -> Callable[[], None]:
    """A function that undoes the declarations made from now on, so that they can be made again."""
    modules, waiting = set(sys.modules), set(unapplied)
    counts = {op: len(op.subjects) for op in declared}

    def undo() -> None:
        files = {op.file for op in declared[len(counts) :]}
        for op in declared:
            files |= {subject.file for subject in op.subjects[counts.get(op, 0) :]}
            del op.subjects[counts.get(op, 0) :]
        del declared[len(counts) :]
        for decorator in set(unapplied) - waiting:
            files.add(unapplied.pop(decorator)[0])
        for name in sorted(set(sys.modules) - modules):
            package = name.rpartition(".")[0]
            file = getattr(sys.modules[name], "__dict__", {}).get("__file__")
            # A package that failed would not get back, as attributes, the modules that it loaded.
            if file in files or (file and package and package not in sys.modules):
                del sys.modules[name]
        gc.collect()  # a torch.library.Library holds its namespace while it lasts

    return undo
