"""What Triton's compiler gives in place of a binary: a kernel whose launches are emulated."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from triton.compiler import ASTSource, make_backend
from triton.runtime import _allocation
from triton.runtime._allocation import NullAllocator

from oracle.errors import OracleError
from oracle.model.problem import Stop

from . import watch
from .arguments import Arguments
from .coverage import Statements
from .faults import KernelError, unsupported
from .front_end import NotingOptions, printed_ir
from .hints import vectors_of
from .host import TARGET, StandIn
from .ir import Op, parse
from .later_stages import compiled, require_resources, tile_of
from .launch import Code, Grid
from .warps import Warps

CODES: dict[Hashable, list[tuple[dict[str, Any], Code]]] = {}


class EmulatedKernel(StandIn):
    """It stands for a `CompiledKernel`, by which wrappers also size their grids."""

    function = packed_metadata = None
    n_regs, n_spills = 32, 0

    def __init__(self, source: Any, target: Any = None, options: Any = None, **_: Any) -> None:
        backend = make_backend(TARGET)
        self._options = backend.parse_options(dict(options or {}))
        with _own_errors():
            if type(source) is not ASTSource:
                raise unsupported("a kernel that is not in Triton's own language")
        self.src, self.name = source, source.name
        self.metadata = StandIn(**vars(self._options), name=self.name, shared=1024, target=TARGET)
        # What is known of the arguments' alignment changes nothing that the front end gives.
        plain = ASTSource(source.fn, source.signature, source.constants)
        self._code = _code_of(plain, backend, self._options)
        self._warps = Warps(self._code.ops, self._compiled_texts)

    def __getitem__(self, grid: Any) -> Callable[..., None]:
        return lambda *given, stream=None: self._launch((*grid, 1, 1)[:3], given)

    def run(self, x: int, y: int, z: int, *rest: Any) -> None:
        self._launch((x, y, z), rest[6:])  # past the stream, the binary, its metadata and two hooks

    def launch_metadata(self, *_: Any) -> None:
        """There is no profiler to tell."""

    def _init_handles(self) -> None:
        """There is no binary to load."""

    @cached_property
    def _vectors(self) -> dict[Op, tuple[int, int]]:
        return vectors_of(self._code.entry, self._code.ops, self.src, self._options.num_warps)

    @cached_property
    def _makes_descriptors(self) -> bool:
        return any(op.name == "tt.make_tensor_descriptor" for op in self._code.ops)

    @cached_property
    def _tile(self) -> dict[str, int]:
        return tile_of(self.src, self._code.ops, self._options.num_warps)

    @cached_property
    def _compiled(self) -> Any:
        return compiled(self.src, self._options)

    def _compiled_texts(self) -> Mapping[str, str]:
        """Its code at each stage of the compiler, or none if that would take too long."""
        return self._compiled.asm if self._tile else defaultdict(str)

    def _check_as_a_driver(self, asked: watch.LaunchWatch) -> None:
        """Raise what would stop a launch on a GPU before any program has run."""
        if asked.compiles and self._tile:
            require_resources(self._compiled.metadata)
        asked.tiles |= {sort: max(x, asked.tiles.get(sort, 0)) for sort, x in self._tile.items()}
        allocate = _allocation._allocator.get()
        if self._makes_descriptors and type(allocate) is NullAllocator:
            allocate(128, 128, None)

    def _launch(self, grid: tuple[int, ...], given: tuple[Any, ...]) -> None:
        if watch.current:
            self._check_as_a_driver(watch.current)
        with _own_errors():
            arguments = Arguments(self.src.signature, given, self._code.entry.arguments)
            as_compiled = self._options.num_warps, self._vectors, self._warps.may_overtake
            Grid(self._code, grid, arguments.values, arguments.tensors, *as_compiled).run()
            arguments.copy_back()


def _code_of(source: Any, backend: Any, options: Any) -> Code:
    """Configs share their code, unless they differ in an option that the front end has read."""
    known = CODES.setdefault((source.fn.fn, source.hash()), [])
    for read, code in known:
        if all(getattr(options, name) == value for name, value in read.items()):
            return code
    noting = NotingOptions(options)
    with (statements := Statements()).recording():
        text = printed_ir(source, TARGET, backend, noting)
    with _own_errors():
        known.append((noting.read, Code(parse(text), statements)))
    return known[-1][1]


@contextmanager
def _own_errors() -> Iterator[None]:
    """Tell the emulator's errors from a kernel's. Outside the gate, either is an `OracleError`."""
    try:
        try:
            yield
        except (KernelError, MemoryError):
            raise
        except Exception as error:
            raise unsupported(f"this kernel: {type(error).__name__}: {error}") from error
    except Stop as stop:
        if watch.current:
            raise
        raise OracleError(stop.problem.message) from stop.__cause__
