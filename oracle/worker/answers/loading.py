"""Importing an answer's Python, or building its C++ and CUDA, and telling whose fault it is if
that fails."""

import os
import re
import signal
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path, PurePosixPath
from typing import Any

import torch

from oracle.emulators.cuda import is_on as is_simulating
from oracle.errors import describe, no_module
from oracle.model.problem import Kind, Stop

from ..frameworks.torch_stand_in import is_gap
from ..mistakes import line_of

PACKAGE = "oracle_answer"  # the sources lie in a folder of this name, to allow relative imports
_NO_COMPILER = re.compile(r"CUDA_HOME|Ninja is required|Could not find CUDA")


@dataclass(frozen=True)
class Answer:
    """One answer's files by relative path, and the name of its entry point in one of them."""

    name: str
    sources: Mapping[str, bytes]
    entry_file: str
    entry_name: str
    binding: str | None = None  # of compiled sources: "torch" or "tvm-ffi"
    takes_outputs: bool | None = None  # as its last arguments. If None, its signature tells.

    def write(self, folder: Path) -> None:
        for name, content in self.sources.items():
            path = folder / PACKAGE / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)


def load(answer: Answer, folder: Path) -> Any:
    """The entry point of an answer that has been written to the folder.

    What it builds or writes stays there, so two answers may give their extensions one name.
    """
    os.chdir(root := folder / PACKAGE)
    os.environ["TORCH_EXTENSIONS_DIR"] = str(folder / "build")
    if answer.binding:
        module = _built(answer, root)
    else:
        sys.path[:0] = str(folder), str(root)
        parts = PurePosixPath(answer.entry_file).with_suffix("").parts
        module = import_module(".".join([PACKAGE, *parts]))
    if not hasattr(module, answer.entry_name):
        raise Stop(Kind.EXCEPTION, f"{answer.entry_file} defines no {answer.entry_name}")
    return getattr(module, answer.entry_name)


def _built(answer: Answer, root: Path) -> Any:
    cpp, cuda = (
        [str(root / name) for name in answer.sources if name.endswith(suffixes)]
        for suffixes in ((".cpp", ".cc", ".cxx", ".c"), ".cu")
    )
    if cuda and is_simulating():
        raise Stop(Kind.MISSING, "it needs a CUDA device")
    options: dict[str, Any] = {"extra_include_paths": [str(root)]}
    options["extra_ldflags"] = ["-lcuda", "-lcublas"] if cuda else []
    if answer.binding == "torch":
        from torch.utils import cpp_extension

        return cpp_extension.load(PACKAGE, cpp + cuda, **options)
    import tvm_ffi.cpp

    options["build_directory"] = os.environ["TORCH_EXTENSIONS_DIR"]
    return tvm_ffi.cpp.load(PACKAGE, cpp_files=cpp, cuda_files=cuda, **options)


@contextmanager
def loading(timeout: float) -> Iterator[None]:
    """Turn an error into a `Stop`: for what this machine lacks, or else for the answer's fault.

    The timeout counts this process's own work, so a compiler that it waits for may take longer.
    """

    def give_up(*_: object) -> None:
        raise Stop(Kind.HANG, f"it is still loading after {timeout:g} s")

    signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, timeout)
    try:
        yield
    except SystemExit as error:
        raise Stop(Kind.CRASH, f"it ends the process: {describe(error)}") from None
    except Exception as error:
        if isinstance(error, MemoryError | torch.OutOfMemoryError):
            raise Stop(Kind.OUT_OF_MEMORY, describe(error)) from None
        if lacking := _lacking(error):
            raise Stop(Kind.MISSING, lacking) from None
        line, error_type = line_of(error), type(error).__name__
        raise Stop(Kind.EXCEPTION, describe(error), line=line, error_type=error_type) from None
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def _lacking(error: Exception) -> str | None:
    """A missing part of an installed package is the answer's mistake, and so is its syntax."""
    if isinstance(error, ModuleNotFoundError):
        return no_module(error.name) if error.name and "." not in error.name else None
    if isinstance(error, SyntaxError):
        return None
    if _NO_COMPILER.search(str(error)):
        return f"it needs a compiler: {describe(error)}"
    return "it needs a CUDA device" if is_simulating() and is_gap(error) else None
