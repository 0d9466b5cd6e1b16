"""Telling a kernel's wrapper from the libraries that must be told the truth about the device."""

from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

_TOLD_THE_TRUTH = "torch", "triton", "oracle"
_forwarders: set[CodeType] = set()


def forwards(function: Function) -> Function:
    """Mark a function that calls torch on behalf of its own caller."""
    _forwarders.add(function.__code__)
    return function


def is_wrapper(frame: FrameType) -> bool:
    """Whether the frame runs code of the user's, or of a library of kernels."""
    while frame.f_code in _forwarders and frame.f_back:
        frame = frame.f_back
    return is_wrapper_module(module_of(frame))


def is_wrapper_module(name: str) -> bool:
    return name.partition(".")[0] not in _TOLD_THE_TRUTH


def module_of(frame: FrameType) -> str:
    return frame.f_globals.get("__name__", "")
