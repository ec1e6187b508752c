"""The schema that is announced for a computed column, and the check that each value fits it."""

import ast
import datetime as dt
import decimal
from typing import Any

import msgspec

from tap_bigquery.output.expressions import WHOLE_RECORD, Expression
from tap_bigquery.output.schema import JsonSchema, kind_of

to_json = msgspec.json.Encoder(decimal_format="number", enc_hook=str).encode

_STRING, _INTEGER, _NUMBER, _BOOLEAN = (
    {"type": [kind, "null"]} for kind in ("string", "integer", "number", "boolean")
)
_DATE, _INSTANT = ({"type": ["string", "null"], "format": form} for form in ("date", "date-time"))
_CONSTANTS = {str: _STRING, int: _INTEGER, float: _NUMBER, bool: _BOOLEAN}
_FUNCTIONS = {
    **dict.fromkeys(("str", "md5", "sha256", "json.dumps"), _STRING),
    **dict.fromkeys(("int", "randint"), _INTEGER),
    **dict.fromkeys(("float", "rand"), _NUMBER),
    "bool": _BOOLEAN,
}
_TEXT_METHODS = (
    *("capitalize", "casefold", "join", "ljust", "lower", "lstrip", "removeprefix", "removesuffix"),
    *("replace", "rjust", "rstrip", "strftime", "strip", "title", "upper", "zfill"),
)
_MAKERS = (
    "combine",
    "fromisoformat",
    "fromtimestamp",
    "now",
    "strptime",
    "today",
    "utcfromtimestamp",
    "utcnow",
)
_FORMATS = {"date": dt.date, "time": dt.time, "date-time": dt.datetime}
_PYTHON_TYPES = {"boolean": (bool,), "integer": (int,), "number": (int, float, decimal.Decimal)}


class MisfitError(ValueError):
    """A value is not what its schema announces."""


def schema_of(expression: Expression, target: str, columns: dict[str, JsonSchema]) -> JsonSchema:
    """The type that the expression shows; failing that, the replaced column's, or else string."""
    inferred, replaced = _Inference(expression, columns).of(expression.tree), columns.get(target)
    if inferred is None:
        return {key: value for key, value in (replaced or _STRING).items() if key != "maxLength"}
    keeps_type = (
        replaced
        and inferred in (_INTEGER, _NUMBER)
        and not isinstance(expression.tree, ast.Call)
        and kind_of(replaced) in (kind_of(inferred), "number")
    )
    return replaced if replaced and keeps_type else inferred


class _Inference:
    def __init__(self, expression: Expression, columns: dict[str, JsonSchema]) -> None:
        self._expression, self._columns = expression, columns
        self._loop_variables: dict[str, JsonSchema | None] = {}

    def of(self, node: ast.expr) -> JsonSchema | None:
        if column := self._expression.column_at(node):
            return self._columns[column]
        match node:
            case ast.Name(name) if name in self._loop_variables:
                return self._loop_variables[name]
            case ast.Name(name) if name in WHOLE_RECORD:
                return {"type": ["object", "null"], "properties": self._columns}
            case ast.Constant(value):
                return _CONSTANTS.get(type(value))
            case ast.JoinedStr() | ast.Name("__stream_name__" | "__original_stream_name__"):
                return _STRING
            case ast.Compare() | ast.UnaryOp(ast.Not()):
                return _BOOLEAN
            case ast.UnaryOp(operator, operand):
                return self._arithmetic(operand, operator, operand)
            case ast.BinOp(left, operation, right):
                return self._arithmetic(left, operation, right)
            case ast.IfExp(_, one, other):
                return self._either([one, other])
            case ast.BoolOp(_, values):
                return self._either(values)
            case ast.Subscript(whole, part) | ast.Call(ast.Attribute(whole, "get"), [part]):
                return self._part(whole, part)
        return self._result(node.func) if isinstance(node, ast.Call) else None

    def _arithmetic(self, left: ast.expr, operator: ast.AST, right: ast.expr) -> JsonSchema | None:
        sides = [self.of(left), self.of(right)]
        kinds = set(map(kind_of, sides))
        if any(side is _INSTANT or side is _DATE for side in sides) and "timedelta" in ast.unparse(right):
            return sides[0]
        if kinds == {"integer"} and not isinstance(operator, ast.Div | ast.Pow):
            return _INTEGER
        return _NUMBER if kinds <= {"integer", "number"} else _STRING if "string" in kinds else None

    def _either(self, nodes: list[ast.expr]) -> JsonSchema | None:
        nodes = [node for node in nodes if not (isinstance(node, ast.Constant) and node.value is None)]
        schemas = [self.of(node) for node in nodes]
        if None in schemas or not schemas:
            return None
        varying = [s for s, node in zip(schemas, nodes, strict=True) if not isinstance(node, ast.Constant)]
        constants = [node.value for node in nodes if isinstance(node, ast.Constant)]
        if (
            varying
            and all(schema == varying[0] for schema in varying)
            and _all_fit(constants, varying[0] or {})
        ):
            return varying[0]
        kinds = set(map(kind_of, schemas))
        alike = [({"boolean"}, _BOOLEAN), ({"integer"}, _INTEGER), ({"integer", "number"}, _NUMBER)]
        return next((schema for allowed, schema in alike if kinds <= allowed), _STRING)

    def _part(self, node: ast.expr, part: ast.expr) -> JsonSchema | None:
        match node:
            # The way to pick from an array of keys and values, such as GA4's parameters.
            case ast.DictComp(_, value, [ast.comprehension(ast.Name(variable), items)]):
                self._loop_variables[variable] = (self.of(items) or {}).get("items")
                return self.of(value)
        whole = self.of(node) or {}
        if kind_of(whole) == "array":
            return whole if isinstance(part, ast.Slice) else whole.get("items")
        if isinstance(part, ast.Constant) and kind_of(whole) == "object":
            return whole.get("properties", {}).get(part.value)
        return _STRING if kind_of(whole) == "string" else None

    def _result(self, function: ast.expr) -> JsonSchema | None:
        name = ast.unparse(function)
        for maker, schema in (("datetime.datetime", _INSTANT), ("datetime.date", _DATE)):
            if name in (maker, *(f"{maker}.{method}" for method in _MAKERS)):
                return schema
        if name in _FUNCTIONS or not isinstance(function, ast.Attribute):
            return _FUNCTIONS.get(name)
        owner, method = self.of(function.value), function.attr
        if (owner is _INSTANT or owner is _DATE) and method in ("astimezone", "isoformat", "replace"):
            return owner
        if method in ("startswith", "endswith"):
            return _BOOLEAN
        return _DATE if method == "date" else _STRING if method in _TEXT_METHODS else None


def _all_fit(values: list[Any], schema: JsonSchema) -> bool:
    try:
        return all(fitted(value, schema) == value for value in values)
    except MisfitError:
        return False


def fitted(value: Any, schema: JsonSchema) -> Any:
    """`value` as `schema` announces it. Anything fits a plain string, as its JSON."""
    if value is None or (kind := kind_of(schema)) is None:
        return value
    if kind == "string":
        return _text(value, schema)
    if kind == "object" and isinstance(value, dict):
        properties = schema.get("properties", {})
        return {name: fitted(member, properties.get(name, {})) for name, member in value.items()}
    if kind == "array" and isinstance(value, list | tuple | set):
        return [fitted(item, schema.get("items", {})) for item in value]
    if type(value) not in _PYTHON_TYPES.get(kind, ()):
        raise MisfitError(kind)
    if value < schema.get("minimum", value) or value > schema.get("maximum", value):
        raise MisfitError(f"{kind} within its bounds")
    return value


def _text(value: Any, schema: JsonSchema) -> str:
    if isinstance(value, dt.datetime):
        value = (value if value.tzinfo else value.replace(tzinfo=dt.UTC)).isoformat()
    elif not isinstance(value, str):
        encoded = to_json(value)
        value = msgspec.json.decode(encoded) if encoded.startswith(b'"') else encoded.decode()
    form = schema.get("format")
    try:
        if form == "x-singer.decimal":
            decimal.Decimal(value)
        elif form in _FORMATS:
            parsed = _FORMATS[form].fromisoformat(value)  # type: ignore[attr-defined]
            if form == "date-time" and (value[10:11] != "T" or (schema is _INSTANT and not parsed.tzinfo)):
                return _text(parsed, schema)
    except (ValueError, ArithmeticError):
        raise MisfitError(form) from None
    if len(value) > schema.get("maxLength", len(value)):
        raise MisfitError("string within its maxLength")
    return value
