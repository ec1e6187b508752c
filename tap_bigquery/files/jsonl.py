"""JSON Lines. msgspec checks each line, and values pass through as the text they were."""

import collections
import functools
import itertools
import re
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import msgspec
import numpy as np
import numpy.typing as npt
import pyarrow as pa
from typing_extensions import override

from tap_bigquery.errors import TapError
from tap_bigquery.files import json_array, lines, types
from tap_bigquery.files.columns import Wanted
from tap_bigquery.files.json_objects import KeysError, Members, as_columns, observed_fields, typed
from tap_bigquery.files.reader import MOST_DEPTH, Faults, FormatReader, Rows, too_deep
from tap_bigquery.files.settings import FileSettings
from tap_bigquery.files.unpack import Content

Parsed = TypeVar("Parsed")
LineNumbers = npt.NDArray[Any]

_check_object = msgspec.json.Decoder(msgspec.defstruct("Object", [])).decode
_STRING_OR_NON_FINITE = re.compile(rb'("(?:[^"\\]|\\.)*+"?)|NaN|-?Infinity')
_ONE_BRACKET = bytes.maketrans(b"{}", b"[]")
_ALL_BUT_OPENING = bytes(range(256)).translate(None, b"[{\r\n")
_ALL_BUT_MARKS = bytes(range(256)).translate(None, b'[]{}"')


class JsonLinesReader(FormatReader):
    def __init__(self, settings: FileSettings, *, flattening_depth: int | None) -> None:
        super().__init__(settings)
        self.scans_rows = settings.jsonl_sampling_strategy == "all"
        # Flattening turns a column of any type into text, so it needs the real types.
        self._infers_types = self.strategy == "any" and flattening_depth is not None
        self._depth = flattening_depth or 0

    @override
    def fields_without_reading(self, names: list[str]) -> list[pa.Field] | None:
        if self.uses_envelope or self._infers_types or not names:
            return super().fields_without_reading(names)
        return _untyped_fields(tuple(names), self.strategy)

    @override
    def fields(self, content: Content) -> list[pa.Field]:
        members = Members()

        def scan(objects: list[bytes]) -> list[pa.Field]:
            if self._infers_types:
                return observed_fields(members, objects, self._depth)
            members.learn(objects)
            return []

        step = members.rows_at_once if self.scans_rows else lambda: 1
        parsed = self._parsed(content, scan, step, Faults(self.settings))
        fields: list[pa.Field] = []
        for observed, _, _ in itertools.islice(parsed, None if self.scans_rows else 1):
            fields = types.merge_fields(fields, observed)
        return fields if self._infers_types else _untyped_fields(tuple(members.keys), self.strategy)

    @override
    def rows(self, content: Content, wanted: Wanted) -> Iterator[Rows]:
        members = Members([types.ENVELOPE.name] if self.uses_envelope else [])

        def split(objects: list[bytes]) -> Iterator[tuple[int, list[Any]]]:
            if not self.uses_envelope:
                return members.cells(objects)
            collections.deque(map(_check_object, objects), maxlen=0)
            return iter([(len(objects), [msgspec.Raw(line.strip()) for line in objects])])

        for parts, numbers, size in self._parsed(content, split, members.rows_at_once, self.faults):
            names, done = tuple(members.keys), 0
            for count, cells in parts:
                values = self._typed(content, names, cells, wanted) if self._infers_types else cells
                yield Rows(names, count, size + len(cells), values, numbers[done : (done := done + count)])

    @override
    def columns_of_cells(self, names: tuple[str, ...], cells: list[Any]) -> dict[str, pa.Array]:
        return {
            name: types.from_json_text(types.as_json_strings(texts) if self.strategy == "string" else texts)
            for name, texts in as_columns(names, cells).items()
        }

    def _typed(self, content: Content, names: tuple[str, ...], cells: list[Any], wanted: Wanted) -> Any:
        texts, fields = as_columns(names, cells), wanted.match_file(content.name, names)
        try:
            return pa.record_batch({name: typed(texts[name], field) for name, field in fields.items()})
        except KeysError as error:
            raise _explained(content, error) from None

    def _parsed(
        self,
        content: Content,
        parse: Callable[[list[bytes]], Parsed],
        step: Callable[[], int],
        faults: Faults,
    ) -> Iterator[tuple[Parsed, LineNumbers, int]]:
        """What `parse` makes of the good lines, `step()` at a time, their numbers and their block's size."""
        texts = json_array.as_lines(content.name, lines.decoded(content, self.settings.encoding))
        try:
            for first, data in lines.blocks(content, texts):
                block = data.splitlines()
                numbers = np.arange(first, first + len(block))
                if not all(block):
                    numbers, block = numbers[list(map(bool, block))], list(filter(None, block))
                if _may_nest_deeply(data):
                    for number, line in zip(numbers, block, strict=True):
                        if _may_nest_deeply(line) and _depth(line) > MOST_DEPTH:
                            raise too_deep(f"{content.name}, line {number}")
                is_text, start = lines.is_utf8(data), 0
                while start < len(block):
                    part = slice(start, start := start + step())
                    try:
                        if is_text:
                            yield parse(block[part]), numbers[part], len(data)
                            continue
                    except msgspec.DecodeError:
                        pass
                    good = list(map(functools.partial(_mended, content, faults), numbers[part], block[part]))
                    if any(good):
                        yield parse(list(filter(None, good))), numbers[part][list(map(bool, good))], len(data)
        except KeysError as error:
            raise _explained(content, error) from None


@functools.lru_cache(maxsize=64)
def _untyped_fields(names: tuple[str, ...], strategy: str) -> list[pa.Field]:
    if strategy == "string":
        return [types.described(name, types.ANY, type=["string", "null"]) for name in names]
    return [pa.field(name, types.ANY) for name in names]


def _mended(content: Content, faults: Faults, number: int, line: bytes) -> bytes | None:
    """The line as valid JSON, or None if it is to be left out."""
    if not line.strip():
        return None
    if b"\0" in line or not lines.is_utf8(line):
        problem = lines.undecodable(faults.settings.encoding)
    else:
        finite = line
        if b"NaN" in line or b"Infinity" in line:  # Python writes them, though JSON has neither
            finite = _STRING_OR_NON_FINITE.sub(lambda match: match[1] or b"null", line)
        try:
            _check_object(finite)
        except msgspec.DecodeError as error:
            problem = f"{str(error).rstrip('.')}. Each line must be one whole JSON object."
        else:
            if finite != line:
                types.warn_once(types.NON_FINITE, f"{content.name}, line {number}")
            return finite
    faults.add(f"{content.name}, line {number}: {problem}")
    return None


def _explained(content: Content, error: KeysError) -> TapError:
    return TapError(
        f"{content.name}: {error}. Set jsonl_sampling_strategy to all if it is not, or "
        "jsonl_type_coercion_strategy to envelope."
    )


def _may_nest_deeply(data: bytes) -> bool:
    """Whether any line has enough opening brackets. One pass, where `_depth` takes several."""
    return b"[" * (MOST_DEPTH + 1) in data.translate(_ONE_BRACKET, _ALL_BUT_OPENING)


def _depth(line: bytes) -> int:
    marks = line.replace(b"\\\\", b"").replace(b'\\"', b"").translate(_ONE_BRACKET, _ALL_BUT_MARKS)
    outside_strings = np.frombuffer(b"".join(marks.split(b'"')[::2]), np.uint8)
    return int(
        np.where(outside_strings == ord("["), np.int8(1), np.int8(-1)).cumsum(dtype=np.int32).max(initial=0)
    )
