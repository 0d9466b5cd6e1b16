"""Triton's own front end, which turns a kernel's source into IR or refuses it."""

import traceback
from typing import Any, NoReturn

from triton import CompilationError, knobs
from triton._C.libtriton import ir, passes


class NotingOptions:
    """A compilation's options, which note those that are `read`."""

    def __init__(self, options: Any) -> None:
        self._options = options
        self.read: dict[str, Any] = {}

    def __getattr__(self, name: str) -> Any:
        self.read[name] = value = getattr(self._options, name)
        # The checks for overflow assert only when debugging, and would triple the IR.
        return value and self.debug if name == "sanitize_overflow" else value


def printed_ir(source: Any, target: Any, backend: Any, options: Any) -> str:
    """A kernel's IR before any optimisation, in MLIR's generic form."""
    context = ir.context()
    ir.load_dialects(context)
    backend.load_dialects(context)
    helpers = backend.get_codegen_implementation(options), backend.get_module_map()
    with knobs.runtime.scope(), knobs.compilation.scope():
        knobs.runtime.interpret = knobs.compilation.disable_line_info = False
        try:
            module = source.make_ir(target, options, *helpers, context)
        except CompilationError as error:
            _raise_at_its_line(error)
        if hasattr(ir.builder, "create_make_block_ptr") and "tt.make_tensor_ptr" in str(module):
            manager = ir.pass_manager(context)  # up to Triton 3.7, block pointers are in the IR
            passes.common.add_inliner(manager)
            passes.ttir.add_rewrite_tensor_pointer(manager)
            manager.run(module, "block pointers")
        # MLIR prints a module that is not valid in its generic form, and this attribute is not.
        module.set_attr("generic", ir.builder(context).get_bool_attr(True))
        return str(module)


def _raise_at_its_line(error: CompilationError) -> NoReturn:
    """Raise it again with the kernel's own line in its traceback, where reports look for one."""
    file, line, cause = "<kernel>", 1, error
    while isinstance(cause, CompilationError):
        for frame, _ in traceback.walk_tb(cause.__traceback__):
            generator, node = frame.f_locals.get("self"), frame.f_locals.get("node")
            name = getattr(generator, "file_name", "/triton/language/")
            if hasattr(node, "lineno") and "/triton/language/" not in name:
                file, line = name, generator.begin_line + node.lineno  # type: ignore[union-attr]
        cause = cause.__cause__
    exec(
        compile("\n" * (line - 1) + "raise error", file, "exec"),
        {"error": error.with_traceback(None)},
    )
    raise error
