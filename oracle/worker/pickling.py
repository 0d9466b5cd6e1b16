"""Sending a worker functions that no file declares: lambdas, closures, a notebook's kernels."""

import io
import linecache
import marshal
import pickle
import sys
from collections.abc import Callable, Collection
from contextlib import ExitStack
from functools import reduce
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import cloudpickle

from oracle.declare.op import DeclaredOp
from oracle.errors import OracleError, describe, is_user_code

from .frameworks import Framework

_JIT_OPTIONS = "do_not_specialize", "do_not_specialize_on_alignment", "debug", "noinline"
_adopt: Callable[[Any], Any] = lambda value: value  # noqa: E731 - set while a worker unpickles


def pickled(declare: Callable[[], DeclaredOp], caller: str, device: Any) -> bytes:
    """Pickle a function that declares an op. Tensors on `device` will go to the worker's own.

    Functions go whole, with their globals as they are now, if they are of the module `caller` or
    of one that a worker cannot import. It imports the rest.
    """
    pickler = _Pickler(file := io.BytesIO(), device)
    _dump(pickler, declare, caller)
    return pickle.dumps((pickler.sources, file.getvalue()))


def held_by(function: Any, among: Collection[Any], caller: str) -> list[Any]:
    """Those of some objects that go to a worker with a function, other than inside one another."""
    wanted, found = set(map(id, among)), dict[int, Any]()

    class Finder(_Pickler):
        def persistent_id(self, value: Any) -> int | None:
            return id(found.setdefault(id(value), value)) if id(value) in wanted else None

    _dump(Finder(io.BytesIO(), None), function, caller)
    return list(found.values())


def _dump(pickler: "_Pickler", value: Any, caller: str) -> None:
    modules = [*sys.modules.items()]
    whole = {x.__name__: x for name, x in modules if name == caller or _is_unreachable(x)}
    try:
        with ExitStack() as stack:
            for name in whole.keys() - cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(whole[name])
                stack.callback(cloudpickle.unregister_pickle_by_value, whole[name])
            pickler.dump((_custom_ops({*whole, "__main__"}), value))
    except Exception as error:
        raise OracleError(
            f"cannot send the kernel and the reference to a worker process: {describe(error)}. "
            "Make that object inside the function, or in a module that it imports."
        ) from None


def unpickled_op(content: bytes, framework: Framework) -> DeclaredOp:
    global _adopt
    sources, functions = pickle.loads(content)
    _adopt = framework.adopt
    for name, lines in sources.items():
        linecache.cache[name] = sum(map(len, lines)), None, lines, name
    try:
        return pickle.loads(functions)[1]()
    except Exception as error:
        raise OracleError(describe(error)) from None


def _is_unreachable(module: Any) -> bool:
    """Whether it is a user's module that was loaded by its path, or is still being imported."""
    own = getattr(module, "__dict__", {})
    file, name = str(own.get("__file__")), own.get("__name__", "")
    if not (file.endswith(".py") and is_user_code(file) and sys.modules.get(name) is module):
        return False
    finders = (x for x in sys.meta_path if hasattr(x, "find_spec"))
    is_found = any(finder.find_spec(name.partition(".")[0], None) for finder in finders)
    return not is_found or getattr(own.get("__spec__"), "_initializing", False)


def _custom_ops(modules: Collection[str]) -> list[Any]:
    """Those modules' `torch.library.custom_op`s, which code may reach through `torch.ops` alone."""
    known = getattr(sys.modules.get("torch._library.custom_ops"), "OPDEFS", {})
    return [own for own in known.values() if own._init_fn.__module__ in modules]


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO, device: Any) -> None:
        super().__init__(file)
        self.sources: dict[str, list[str]] = {}  # that no file holds. Triton compiles from source.
        self._device = device

    def reducer_override(self, value: Any) -> Any:
        kind = type(value).__name__, type(value).__module__.partition(".")[0]
        torch = sys.modules.get("torch")
        if isinstance(value, CodeType):  # whose file's name cloudpickle would drop
            if not Path(value.co_filename).is_file():
                self.sources[value.co_filename] = linecache.getlines(value.co_filename)
            return marshal.loads, (marshal.dumps(value),)
        if kind == ("JITFunction", "triton"):
            options = {name: getattr(value, name) for name in _JIT_OPTIONS}
            return _jitted, (value.fn, options | {"launch_metadata": value.launch_metadata})
        if kind == ("InterpretedFunction", "triton"):
            return _jitted, (value.fn, {name: value.kwargs.get(name) for name in _JIT_OPTIONS})
        if kind == ("CustomOpDef", "torch"):
            gradient = value._backward_fn, value._setup_context_fn
            return _custom_op, (value._qualname, value._schema, value._init_fn, *gradient)
        if kind[1] == "torch" and kind[0] in ("OpOverload", "OpOverloadPacket"):
            return _torch_op, (str(value).split("."),)
        if (
            torch
            and isinstance(value, torch.Tensor)
            and type(value) in (torch.Tensor, torch.nn.Parameter)
        ):
            return self._tensor(value)
        if isinstance(value, ModuleType) and _is_built_extension(value):
            return _extension, (value.__name__, value.__file__)
        if isinstance(value, ModuleType) and type(value) is not ModuleType:  # torch.backends.cudnn
            return import_module, (value.__name__,)
        return super().reducer_override(value)

    def _tensor(self, value: Any) -> Any:
        torch, file = sys.modules["torch"], io.BytesIO()
        torch.save(value.detach().cpu(), file)
        moves = not value.is_cpu or (value.device == self._device and value.ndim > 0)
        return _tensor, (file.getvalue(), type(value), value.requires_grad, moves)


def _is_built_extension(module: ModuleType) -> bool:
    """Whether it is a compiled module that no import finds, as `load_inline` gives."""
    file = getattr(module, "__file__", None) or ""
    return file.endswith(".so") and is_user_code(file)


def _extension(name: str, file: str) -> ModuleType:
    spec = spec_from_file_location(name, file)
    assert spec and spec.loader
    spec.loader.exec_module(module := module_from_spec(spec))
    return module


def _jitted(function: Any, options: dict[str, Any]) -> Any:
    import triton

    return triton.jit(function, **options)


def _custom_op(name: str, schema: str, function: Any, backward: Any, setup_context: Any) -> Any:
    import torch
    from torch._library.custom_ops import OPDEFS

    if name in OPDEFS:  # an import has made it
        return OPDEFS[name]
    arguments = torch._C.parse_schema(name + schema).arguments
    written = [x.name for x in arguments if x.alias_info and x.alias_info.is_write]
    new = torch.library.custom_op(name, function, mutates_args=written, schema=schema)
    if backward:
        new.register_autograd(backward, setup_context=setup_context)
    _made.append(new)
    return new


_made: list[Any] = []  # torch keeps a custom op only as long as its object


def _torch_op(path: list[str]) -> Any:
    import torch

    return reduce(getattr, path, torch.ops)


def _tensor(content: bytes, kind: type, requires_grad: bool, moves: bool) -> Any:
    import torch

    tensor = torch.load(io.BytesIO(content))
    tensor = _adopt(tensor) if moves else tensor
    return kind(tensor, requires_grad) if kind is torch.nn.Parameter else tensor
