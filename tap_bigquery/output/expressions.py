"""What a stream map's expression reads, known before any row is. The SDK evaluates it."""

import ast
from collections.abc import Collection

from typing_extensions import override

from tap_bigquery.errors import TapError
from tap_bigquery.output import names

FUNCTIONS = (
    *("bool", "dict", "float", "int", "list", "set", "str", "tuple"),
    *("datetime", "json", "md5", "rand", "randint", "sha256"),
)
WHOLE_RECORD = ("_", "record")
_PROVIDED = ("config", "fake", "__stream_name__", "__original_stream_name__")


def parse(text: object, where: str) -> ast.expr:
    """No message quotes the expression, which may hold a salt."""
    if not isinstance(text, str):
        raise TapError(f"{where} must be an expression in quotes, or null.")
    try:
        return ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        hint = "Compare with `==`, not `=`." if "=" in text else "Text needs quotes of its own: \"'text'\"."
        raise TapError(f"{where} is not a Python expression. {hint}") from None


class Expression(ast.NodeVisitor):
    """One expression, with each column in it spelled as the stream spells it."""

    def __init__(self, text: str, where: str, columns: Collection[str], target: str = "") -> None:
        self.reads: set[str] = set()
        self.reads_record = False
        self.uses: set[str] = set()
        """The functions, and the names that the SDK provides."""
        self.unknown: list[str] = []
        self.optional: list[str] = []
        """Absent columns that it asks for with `record.get`."""
        self._columns, self._target = columns, target
        tree = parse(text, where)
        self._local = {
            node.id
            for node in ast.walk(tree)
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
        }
        self.visit(tree)
        self.tree = tree
        self.text = ast.unparse(self.tree)
        self.copy_of = self.column_at(self.tree)
        """The column that it gives unchanged, if that is all it does."""

    def column_at(self, node: ast.expr) -> str | None:
        match node:
            case ast.Name("self"):
                name = self._target
            case ast.Name(name) if name not in (*WHOLE_RECORD, *_PROVIDED, *self._local):
                pass
            case ast.Subscript() | ast.Call(args=[_]) if key := _record_key(node):
                name = str(key.value)
            case _:
                return None
        return name if name in self._columns else None

    @override
    def visit(self, node: ast.AST) -> None:
        if key := _record_key(node):
            key.value = self._read(
                str(key.value), self.optional if isinstance(node, ast.Call) else self.unknown
            )
            for default in node.args[1:] if isinstance(node, ast.Call) else ():
                self.visit(default)
            return
        if isinstance(node, ast.Name) and node.id not in self._local:
            if node.id in WHOLE_RECORD:
                self.reads_record = True
            elif node.id == "self":
                self.uses.add("self")
                self._read(self._target or "self", self.unknown)
            elif node.id in _PROVIDED or (node.id in FUNCTIONS and node.id not in self._columns):
                self.uses.add(node.id)
            else:
                node.id = self._read(node.id, self.unknown)
        self.generic_visit(node)

    def _read(self, name: str, absent: list[str]) -> str:
        if column := names.find(name, self._columns):
            self.reads.add(column)
        else:
            absent.append(name)
        return column or name


def _record_key(node: ast.AST) -> ast.Constant | None:
    """The name in `record['name']` or `record.get('name')`."""
    match node:
        case ast.Subscript(ast.Name("_" | "record"), ast.Constant(str()) as key):
            return key
        case ast.Call(ast.Attribute(ast.Name("_" | "record"), "get"), [ast.Constant(str()) as key, *_]):
            return key
    return None
