"""Turning a kernel's source into a Python function that means what the compiled one does."""

import ast
import re
from collections.abc import Callable
from functools import cache
from types import FunctionType, MethodType
from typing import Any

from triton.runtime.interpreter import InterpretedFunction
from triton.runtime.jit import JITFunction

from . import language, statements
from .faults import IN_KERNEL
from .patching import put

_BUILT_IN = {
    "range": statements.loop,
    "min": statements.extreme(min, "minimum"),
    "max": statements.extreme(max, "maximum"),
}
_ONE_ATOMIC = re.compile(r"[\w.]*\batomic_(add|max|min|and|or|xor|xchg|cas|store)\((?!.*atomic_).*")


def _call(function: Callable[..., Any], *arguments: ast.expr) -> ast.expr:
    """A call of a function in `statements`."""
    name = ast.Attribute(ast.Name(IN_KERNEL, ast.Load()), function.__name__, ast.Load())
    return ast.Call(name, list(arguments), [])


def _deferred(value: ast.expr) -> ast.expr:
    return ast.Lambda(ast.arguments([], [], None, [], [], None, []), value)


class _Rewriter(ast.NodeTransformer):
    def __init__(self) -> None:
        self._constants: set[str] = set()  # declared so, with their values still to come

    def visit(self, node: Any) -> Any:
        """Children first."""
        return ast.copy_location(self._rewritten(self.generic_visit(node)), node)

    def _rewritten(self, node: Any) -> Any:
        match node:
            case ast.AnnAssign(target, annotation, None) if "constexpr" in ast.unparse(annotation):
                self._constants.add(ast.unparse(target))
            case ast.AnnAssign(_, annotation, ast.expr() as value):
                is_constant = "constexpr" in ast.unparse(annotation)
                node.value = _call(
                    statements.constant if is_constant else statements.assigned, value
                )
            case ast.Assign([target], value):
                if self._constants.isdisjoint(map(ast.unparse, getattr(target, "elts", [target]))):
                    node.value = _call(statements.assigned, value)
            case ast.AugAssign(ast.Name(name) as target, op, value):
                result = ast.BinOp(ast.Name(name, ast.Load()), op, value)
                return ast.Assign([target], _call(statements.assigned, result))
            case ast.If() | ast.IfExp() | ast.While():
                node.test = _call(statements.truth, node.test)
            case ast.BoolOp(op, values):
                is_and = ast.Constant(isinstance(op, ast.And))
                return _call(statements.connective, is_and, *map(_deferred, values))
            case ast.Compare(left, ops, rights) if len(ops) > 1:
                pairs = zip([left, *rights], ops, rights, strict=False)
                links: list[ast.expr] = [ast.Compare(a, [op], [b]) for a, op, b in pairs]
                return self._rewritten(ast.BoolOp(ast.And(), links))
            case ast.UnaryOp(ast.Not(), operand):
                return _call(statements.negation, operand)
            case ast.Expr(ast.Call() as call) if _ONE_ATOMIC.fullmatch(ast.unparse(call)):
                node.value = _call(statements.unheeded, _deferred(call))
            case ast.Assert(test, message):
                return ast.Expr(_call(statements.runtime_assert, test, message or ast.Constant("")))
            case ast.Attribute(value, "value", ast.Load()):
                return _call(statements.value_of, value)
            case ast.List(items, ast.Load()):
                return ast.Tuple(items, ast.Load())
            case ast.ListComp():
                return ast.Tuple([ast.Starred(node, ast.Load())], ast.Load())
        return node


@cache
def as_compiled(kernel: Any) -> Any:
    """What `triton.jit` gives outside the interpreter, which knows the source and parameters."""
    return JITFunction(kernel.fn, **kernel.kwargs)


@cache
def runnable(kernel: Any) -> Callable[..., Any]:
    """Like the compiler, it reads the globals once, at first use."""
    language.prepare()
    compiled, original = as_compiled(kernel), kernel.fn
    tree = compiled.parse()
    lines_above = len(compiled.raw_src) - len(compiled.src.splitlines())  # the decorators
    ast.increment_lineno(tree, compiled.starting_line_number + lines_above - 1)
    tree = ast.fix_missing_locations(_Rewriter().visit(tree))
    module = compile(tree, original.__code__.co_filename, "exec")
    code = next(c for c in module.co_consts if getattr(c, "co_name", "") == tree.body[0].name)

    scope = {name: language.stand_in(x) for name, x in compiled.get_capture_scope().items()}
    function = FunctionType(code, {**_BUILT_IN, **scope, IN_KERNEL: statements})
    function.__defaults__ = tuple(map(statements.constant, original.__defaults__ or ()))
    function.__kwdefaults__ = original.__kwdefaults__
    return function


# As a property it adds no frame, so that a call with the wrong arguments is its caller's error.
put(InterpretedFunction, "__call__", property(runnable))
InterpretedFunction.__get__ = lambda self, x, owner: self if x is None else MethodType(self, x)
