"""Mechanical changes to a Triton function's source. Each makes one slip that a person might."""

import ast
import copy
from collections.abc import Iterator
from dataclasses import dataclass

OPERATORS = {
    ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Add, ast.Div: ast.Mult,
    ast.FloorDiv: ast.Mod, ast.Mod: ast.FloorDiv, ast.BitAnd: ast.BitOr, ast.BitOr: ast.BitAnd,
    ast.Lt: ast.LtE, ast.LtE: ast.Lt, ast.Gt: ast.GtE, ast.GtE: ast.Gt,
    ast.Eq: ast.NotEq, ast.NotEq: ast.Eq,
}  # fmt: skip
FUNCTIONS = {
    "maximum": "minimum", "minimum": "maximum", "max": "min", "min": "max", "sum": "max",
    "exp": "exp2", "exp2": "exp", "log": "log2", "log2": "log", "sqrt": "rsqrt", "rsqrt": "sqrt",
    "sin": "cos", "cos": "sin", "atomic_add": "store",
}  # fmt: skip
MASK_PLACES = {"load": 1, "store": 2, "atomic_add": 2}


@dataclass(frozen=True)
class Mutation:
    """`place` counts the function's nodes, in the order of `ast.walk`."""

    kind: str
    place: int
    line: int
    old: str
    new: str

    def applied(self, tree: ast.Module) -> ast.Module:
        target = list(ast.walk(tree))[self.place]
        statement = ast.parse(self.new).body[0]
        new = statement if isinstance(target, ast.stmt) else statement.value
        for node in ast.walk(new):
            ast.copy_location(node, target)

        class Swap(ast.NodeTransformer):
            def visit(self, node: ast.AST) -> ast.AST:
                return new if node is target else self.generic_visit(node)

        return Swap().visit(tree)


def mutations(
    tree: ast.Module, run: set[int], float32: set[int], true: set[int], false: set[int]
) -> Iterator[Mutation]:
    """In what was `run`. The other sets are the lines that assigned, or tested, such a value."""
    body = {node for statement in tree.body[0].body for node in ast.walk(statement)}
    for node in (node for node in ast.walk(tree) if isinstance(node, ast.IfExp)):
        for branch, lines in (node.body, true), (node.orelse, false):
            body -= set() if node.lineno in lines else set(ast.walk(branch))
    for place, node in enumerate(ast.walk(tree)):
        if node in body and getattr(node, "lineno", None) in run:
            for kind, new in _changes(node, node.lineno in float32):
                yield Mutation(kind, place, node.lineno, ast.unparse(node), new)


def _changes(node: ast.AST, is_float32: bool) -> Iterator[tuple[str, str]]:
    def changed(**fields: object) -> str:
        other = copy.copy(node)
        vars(other).update(fields)
        return ast.unparse(other)

    match node:
        case ast.BinOp(left, op, right) if type(op) in OPERATORS:
            yield "operator", changed(op=OPERATORS[type(op)]())
            yield "lost operand", ast.unparse(left)
            if isinstance(op, ast.Sub | ast.Div):
                yield "swapped operands", changed(left=right, right=left)
        case ast.Compare(_, [op], _) if type(op) in OPERATORS:
            yield "comparison", changed(ops=[OPERATORS[type(op)]()])
        case ast.Constant(value) if type(value) is int:
            yield "constant", repr(value + 1)
        case ast.Constant(value) if type(value) is float:
            yield "constant", repr(value * 1.01 or 1.0)
        case ast.Constant("ieee"):
            yield "precision", "'tf32'"
        case ast.Attribute(ast.Name("tl"), "float32"):
            yield from (("precision", f"tl.{name}") for name in ("bfloat16", "float16"))
        case ast.Attribute(ast.Name("tl"), "int64"):
            yield "index width", "tl.int32"
        case ast.AugAssign(target, _, value):
            yield "lost update", f"{ast.unparse(target)} = {ast.unparse(value)}"
            yield "lost statement", "pass"
        case ast.Expr(ast.Call(ast.Attribute(_, "store" | "atomic_add"))):
            yield "lost statement", "pass"
        case ast.Call(ast.Name("float"), [ast.Constant("inf" | "-inf")]):
            yield "constant", "0.0"
        case ast.Call(ast.Attribute(ast.Name("tl"), name) as function, arguments, keywords):
            if name in FUNCTIONS:
                yield "function", changed(func=ast.Attribute(function.value, FUNCTIONS[name]))
            if name in ("maximum", "minimum", "clamp", "where") and arguments[1:]:
                yield "lost clamp or select", ast.unparse(arguments[name == "where"])
            rest = [word for word in keywords if word.arg not in ("mask", "other")]
            if name in MASK_PLACES and (arguments[MASK_PLACES[name] :] or rest != keywords):
                yield "lost mask", changed(args=arguments[: MASK_PLACES[name]], keywords=rest)
    if is_float32 and isinstance(node, ast.Assign | ast.AugAssign):
        for name in "bfloat16", "float16":
            rounded = f"({ast.unparse(node.value)}).to(tl.{name}).to(tl.float32)"
            yield "precision", changed(value=ast.parse(rounded, mode="eval").body)
