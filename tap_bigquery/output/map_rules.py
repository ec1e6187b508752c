"""An output stream's rules, matched with its columns. A removal, mask or filter applies, or the stream fails."""

import ast
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field

from tap_bigquery.errors import TapError
from tap_bigquery.output import names
from tap_bigquery.output.expressions import FUNCTIONS, Expression
from tap_bigquery.output.map_settings import (
    ELSE,
    FILTER,
    KEYS,
    OPTIONS,
    REMOVED,
    MapEntry,
    MapSettings,
    Output,
)
from tap_bigquery.output.schema import JsonSchema, innermost


@dataclass
class Rules:
    """What one entry of `stream_maps` says about a stream, or several entries together."""

    origin: str = ""
    columns: dict[str, Expression | None] = field(default_factory=dict)
    """None removes the column."""
    filters: list[Expression] = field(default_factory=list)
    keys: list[str] | None = None
    drops_rest: bool = False

    def changes(self, column: str) -> bool:
        return column in self.columns and getattr(self.columns[column], "copy_of", None) != column

    def text(self, column: str) -> str | None:
        return getattr(self.columns[column], "text", None)


class RuleReader:
    """Reads the maps of one stream. `columns` are those that are selected, and `keys` its primary key."""

    def __init__(self, settings: MapSettings, columns: dict[str, JsonSchema], keys: list[str]) -> None:
        self._settings, self._columns, self._keys = settings, columns, keys

    def read(self, outputs: list[Output]) -> list[Rules]:
        rules = [self._merged([self._entry(entry) for entry in output.entries]) for output in outputs]
        if outputs and not outputs[0].is_copy:
            for output, copy in zip(outputs[1:], rules[1:], strict=True):
                self._check_copy(output.entries[0], copy, rules[0])
        return rules

    def _entry(self, entry: MapEntry) -> Rules:
        given = entry.rules or {}
        rules = Rules(entry.key, drops_rest=ELSE in given)
        for name, text in given.items():
            if name not in OPTIONS:
                self._add_rule(entry, rules, name, text)
        if KEYS in given:
            sent = [*(name for name, rule in rules.columns.items() if rule), *self._columns]
            rules.keys = list(dict.fromkeys(names.find(key, sent) or key for key in given[KEYS] or []))
        if given.get(FILTER) is not None:
            condition = Expression(given[FILTER], entry.where(FILTER), self._columns)
            self._check_names(entry, FILTER, condition)
            if _is_always_true(condition.tree):
                raise TapError(
                    f"{entry.where(FILTER)} is true for every row, because a part of it is mere text. "
                    "Write it as `tenant == 'a'` or `tenant in ('a', 'b')`."
                )
            rules.filters.append(condition)
        hidden = [column for column in self._columns if rules.changes(column)]
        for name, rule in rules.columns.items():
            if hidden and rule and _shows_record(rule):
                raise TapError(
                    f"{entry.where(name)} holds the whole record, with '{hidden[0]}' as it was before the map. "
                    "Name the columns that it needs, or deselect that one."
                )
        return rules

    def _add_rule(self, entry: MapEntry, rules: Rules, name: str, text: str | None) -> None:
        given = entry.rules or {}
        target = names.find(name, self._columns) or name
        rule = None if text in REMOVED else Expression(text or "", entry.where(name), self._columns, target)
        is_gone = given.get(target, "") in REMOVED or (rules.drops_rest and target not in given)
        if rule and is_gone and "self" not in rule.uses:
            target = name  # it may be renaming the column to another case
        if target not in self._columns:
            self._refuse_near_miss(entry, name, rule)
            if rule is None or self._is_for_other_streams(entry, name, rule):
                return
        if rule:
            self._check_names(entry, name, rule)
        if target in rules.columns and rules.text(target) != getattr(rule, "text", None):
            raise TapError(f"'{entry.key}' in stream_maps has two rules for the column '{target}'. Keep one.")
        rules.columns[target] = rule

    def _is_for_other_streams(self, entry: MapEntry, name: str, rule: Expression) -> bool:
        """A mask for a column that is not there, or under a glob a rule for another stream's column."""
        absent = {unknown.casefold() for unknown in rule.unknown}
        is_glob = bool(set(entry.pattern) & set("*?["))
        return name.casefold() in absent or (is_glob and bool(absent) and absent <= self._known(entry))

    def _refuse_near_miss(self, entry: MapEntry, name: str, rule: Expression | None) -> None:
        """`name` is no selected column. It may be meant for one, or be a new column's."""
        given = entry.rules or {}
        # A new column that is made of others is no mask, except of those others.
        may_mask_any = rule is None or not (rule.reads or rule.reads_record) or name in rule.unknown
        suspects = self._columns if may_mask_any else () if not rule or rule.copy_of else sorted(rule.reads)
        unmapped = () if ELSE in given else (column for column in suspects if not names.find(column, given))
        meant = names.nearly(name, unmapped)
        is_path = "." in name or (may_mask_any and "__" in name.strip("_"))
        nested = self._nested_field(name) if rule is None or name in rule.unknown or is_path else None
        if nested and given.get(nested[0], None if ELSE in given else "self") in REMOVED:
            nested = None
        if not (meant or nested) or name.casefold() in self._known(entry):
            return
        if meant:
            raise TapError(
                f"{entry.where(name)} is not a column. Did you mean '{meant}'? "
                f'If not, add the rule "{meant}": "self" beside it.'
            )
        raise TapError(
            f"{entry.where(name)} is not a column, and a map cannot reach the nested field "
            f"'{'.'.join(nested or ())}'. Deselect that field in the catalog."
        )

    def _check_names(self, entry: MapEntry, name: str, rule: Expression) -> None:
        for unknown in (*rule.unknown, *rule.optional):
            meant = names.nearly(unknown, [*self._columns, *FUNCTIONS, "__NULL__"])
            if unknown in rule.unknown or (meant and unknown.casefold() not in self._known(entry)):
                remedy = (
                    f"Did you mean '{meant}'?" if meant else "Select it, or put text in quotes of its own."
                )
                raise TapError(
                    f"{entry.where(name)} reads '{unknown}', which is not a selected column. {remedy}"
                )

    def _known(self, entry: MapEntry) -> set[str]:
        return self._settings.catalog_columns(entry.pattern)

    def _nested_field(self, name: str) -> tuple[str, ...] | None:
        paths = (path for path in _paths(self._columns, ()) if len(path) > 1)
        return next((p for p in paths if names.is_near(name, ".".join(p)) or names.find(name, p[-1:])), None)

    def _hidden(self, rules: Rules) -> list[str]:
        """The columns that `rules` remove or mask."""
        kept = {*rules.columns, *(self._keys if rules.keys is None else rules.keys)}
        return [c for c in self._columns if rules.changes(c) or (rules.drops_rest and c not in kept)]

    def _merged(self, parts: list[Rules]) -> Rules:
        for part, other in itertools.permutations(parts, 2):
            self._give_way(part, other)
        merged = Rules(", ".join(part.origin for part in parts))
        for part in parts:
            merged.columns |= part.columns
            merged.filters += part.filters
            merged.keys = merged.keys if part.keys is None else part.keys
            merged.drops_rest |= part.drops_rest
        return merged

    def _give_way(self, part: Rules, other: Rules) -> None:
        """Take from `part` what `other` hides anyway, and refuse what would undo the hiding."""
        hidden = self._hidden(other)
        for name, rule in list(part.columns.items()):
            if name in hidden and not (part.changes(name) and other.changes(name)):
                del part.columns[name]
                continue
            if part.changes(name) and other.changes(name):
                clash = None if part.text(name) == other.text(name) else name
            else:
                read = () if rule is None else self._columns if _shows_record(rule) else rule.reads
                clash = next((c for c in hidden if c in read and not part.changes(c)), None)
            if clash:
                raise TapError(
                    f"In stream_maps, '{name}' under '{part.origin}' would undo what '{other.origin}' does to "
                    f"'{clash}'. Both apply to this stream: put its rules for that column under one of them."
                )

    def _check_copy(self, entry: MapEntry, copy: Rules, original: Rules) -> None:
        """A copy starts from the unmapped rows, so it must say what becomes of all that the original hides."""
        holds_record = any(rule and _shows_record(rule) for rule in copy.columns.values())
        handled = {*copy.columns, *(() if holds_record else self._hidden(copy))}
        left = [column for column in self._hidden(original) if column not in handled]
        if original.filters and FILTER not in (entry.rules or {}):
            left.append(FILTER)
        if left:
            keep = "True" if left[0] == FILTER else "self"
            raise TapError(
                f"In stream_maps, the copy '{entry.key}' would send what '{original.origin}' hides. Give it a rule "
                f'of its own for {", ".join(left)}; "{left[0]}": "{keep}" says that all may be sent.'
            )


def _paths(properties: dict[str, JsonSchema], parent: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    for name, schema in properties.items():
        yield (path := (*parent, name))
        yield from _paths(innermost(schema).get("properties", {}), path)


def _shows_record(rule: Expression) -> bool:
    is_digest = isinstance(rule.tree, ast.Call) and ast.unparse(rule.tree.func) in ("md5", "sha256")
    return rule.reads_record and not is_digest


def _is_always_true(node: ast.expr) -> bool:
    if isinstance(node, ast.BoolOp):
        return (any if isinstance(node.op, ast.Or) else all)(map(_is_always_true, node.values))
    is_text = isinstance(node, ast.Constant) and isinstance(node.value, str) and bool(node.value)
    return is_text or isinstance(node, ast.Tuple | ast.List | ast.Set | ast.Dict | ast.JoinedStr)
