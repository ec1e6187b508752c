"""Delimited files. Every value stays text.

Arrow parses each large block that is known to be well formed. It would pass over a misplaced quote and cannot
tell a row's line, so any other block goes through the `csv` module.
"""

import csv
import functools
import itertools
import re
from collections.abc import Generator, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from typing_extensions import override

from tap_bigquery import arrays
from tap_bigquery.files import lines, types
from tap_bigquery.files.columns import Wanted
from tap_bigquery.files.dialect import Dialect, read_dialect
from tap_bigquery.files.reader import MOST_CELLS, MOST_ROW_BYTES, FormatReader, Rows, too_large
from tap_bigquery.files.settings import FileSettings
from tap_bigquery.files.unpack import Content

_LEAST_FOR_ARROW = 16 << 10
_TOTALS = re.compile(rb"(?i)\W*(grand )?(totals?|sum|summe|gesamt)\b")
_MISPLACED_QUOTE = (
    "a quote is misplaced or never closed. Check delimited_quote_character, "
    r"or set delimited_escape_character if quotes are written as \"."
)


class DelimitedReader(FormatReader):
    def __init__(self, settings: FileSettings) -> None:
        super().__init__(settings)
        # Working one out takes as long as reading a small file. Equal ones are one object.
        self._discovered: dict[str, tuple[int, Dialect]] = {}
        self._distinct: dict[Dialect, Dialect] = {}

    @override
    def fields_without_reading(self, names: list[str]) -> list[pa.Field] | None:
        return _text_fields(tuple(names)) or None

    @override
    def fields(self, content: Content) -> list[pa.Field]:
        if not (found := self._find_dialect(content, self._blocks(content))):
            return _text_fields(())
        (number, _), dialect = found
        if not content.is_packed:  # a zip's members can share a name
            self._discovered[content.name] = number, self._distinct.setdefault(dialect, dialect)
        return _text_fields(dialect.names)

    @override
    def rows(self, content: Content, wanted: Wanted) -> Iterator[Rows]:
        dialect, blocks = self._open(content)
        if dialect is None:
            return
        wanted.match_file(content.name, dialect.names)  # even if no row follows: this may have been one
        quote = (dialect.quote or "").encode()
        held, data, first, open_bytes = b"", b"", 0, 0
        for number, data in blocks:
            first, held = first if held else number, held + data
            # An open row waits for a quote and for as many bytes again, which keeps the time linear.
            is_due = len(held) >= min(2 * open_bytes, MOST_ROW_BYTES)
            if not open_bytes or (is_due and (dialect.escape or held.find(quote, open_bytes) >= 0)):
                if len(held) > _LEAST_FOR_ARROW and (batch := _by_arrow(held, dialect)):
                    yield self.as_rows(dialect.names, batch[0])
                    used = batch[1]
                else:
                    used = yield from self._by_row(content, dialect, first, held, is_last=False)
                if open_bytes := len(held) - used:
                    first += lines.count(held[:used])
                held = held[used:]
            if len(held) > MOST_ROW_BYTES:
                raise too_large(f"{content.name}, line {first}", "Look for a quote that is never closed")
        if held:
            yield from self._by_row(content, dialect, first, held, is_last=True)
        if _TOTALS.match(data.rstrip(b",;\t\r\n ").rpartition(b"\n")[2]):
            types.warn_once(
                "the last row is sent, but looks like totals. See delimited_footer_skip.", content.name
            )

    def _open(self, content: Content) -> tuple[Dialect | None, Iterator[lines.Block]]:
        """The dialect, and the blocks under the header."""
        blocks = self._blocks(content)
        if known := self._discovered.pop(content.name, None):
            number, dialect = known
        elif found := self._find_dialect(content, blocks):
            first, dialect = found
            number, blocks = first[0], itertools.chain([first], blocks)
        else:
            return None, blocks
        return dialect, lines.without_first(number - 1 + dialect.header_lines, blocks)

    def _blocks(self, content: Content) -> Iterator[lines.Block]:
        settings = self.settings
        blocks = lines.blocks(content, lines.decoded(content, settings.encoding))
        blocks = lines.without_first(settings.delimited_header_skip, blocks)
        if settings.delimited_footer_skip:
            blocks = lines.without_last(settings.delimited_footer_skip, blocks)
        return blocks

    def _find_dialect(
        self, content: Content, blocks: Iterator[lines.Block]
    ) -> tuple[lines.Block, Dialect] | None:
        """With the block that it begins in."""
        for number, data in blocks:
            if data.strip() and (
                dialect := read_dialect(content, number, data.splitlines(keepends=True), self.settings)
            ):
                return (number, data), dialect
        return None

    def _by_row(
        self, content: Content, dialect: Dialect, first: int, data: bytes, *, is_last: bool
    ) -> Generator[Rows, None, int]:
        """Returns how many bytes were used. The rest is a row whose quote is still open."""
        block, width = data.splitlines(keepends=True), len(dialect.names)
        is_plain = len(data) <= MOST_ROW_BYTES and lines.is_utf8(data)
        second_name = dialect.second_name
        cells: list[Any] = []
        done = swallowed_until = 0
        while done < len(block):
            # The lines that a stray quote swallowed are read again one by one, so that none is lost.
            start, stop = done, done + 1 if done < swallowed_until else len(block)
            records = dialect.parse(block[at].decode(errors="replace") for at in range(start, stop))
            try:
                for row in records:
                    at, done = done, start + records.line_num
                    if is_plain and len(row) == width and any(row) and second_name not in row[1:2]:
                        cells += row
                    else:
                        where = f"{content.name}, line {first + at}"
                        cells += self._mended(where, dialect, row, b"".join(block[at:done]))
                    if len(cells) > MOST_CELLS:
                        yield Rows(dialect.names, len(cells) // width, len(data), cells)
                        cells = []
            except csv.Error as error:
                if "end of data" in str(error) and stop == len(block) and not is_last:
                    break
                self.faults.add(f"{content.name}, line {first + done}: {_MISPLACED_QUOTE}")
                done, swallowed_until = done + 1, max(swallowed_until, start + records.line_num - 1)
        if cells:
            yield Rows(dialect.names, len(cells) // width, len(data), cells)
        return sum(map(len, block[:done]))

    def _mended(self, where: str, dialect: Dialect, row: list[str], text: bytes) -> list[Any]:
        """The row at the header's width, or nothing if it is to be left out."""
        width = len(dialect.names)
        if len(text) > MOST_ROW_BYTES:
            raise too_large(where)
        if not lines.is_utf8(text):
            self.faults.add(f"{where}: {lines.undecodable(self.settings.encoding)}")
            return []
        # A spreadsheet saves an empty row as bare delimiters.
        if not text.strip() or not (any(row) or (dialect.quote and dialect.quote.encode() in text)):
            return []
        if dialect.is_header(row):
            types.warn_once("the header comes again, as in files that were joined, and is left out.", where)
            return []
        if len(row) < width or any(row[width:]):
            self.faults.add(
                f"{where}: expected {width} fields, found {len(row)}. Check delimited_delimiter; skip a title "
                "with delimited_header_skip and totals with delimited_footer_skip.",
                is_ragged=True,
            )
        return [*row[:width], *[None] * (width - len(row))]


@functools.lru_cache(maxsize=64)
def _text_fields(names: tuple[str, ...]) -> list[pa.Field]:
    return [pa.field(name, pa.string()) for name in names]


def _by_arrow(data: bytes, dialect: Dialect) -> tuple[pa.RecordBatch, int] | None:
    """The whole rows and their length in bytes, unless the `csv` module might read them otherwise."""
    quote, escape = (
        mark if mark and mark.encode() in data else "" for mark in (dialect.quote, dialect.escape)
    )
    if len(data) > MOST_ROW_BYTES or b"\0" in data or escape or not f"{dialect.delimiter}{quote}".isascii():
        return None
    if quote:
        data = data[: _end_of_whole_rows(data, quote.encode())]
        if dialect.is_padded or not _is_well_quoted(data, dialect.delimiter, quote):
            return None
    positions = [str(position) for position in range(dialect.width)]
    try:
        table = pa.csv.read_csv(
            pa.py_buffer(data),
            pa.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=positions),
            pa.csv.ParseOptions(
                delimiter=dialect.delimiter, quote_char=quote or False, newlines_in_values=True
            ),
            pa.csv.ConvertOptions(column_types=dict.fromkeys(positions, pa.string())),
        )
        (batch,) = table.combine_chunks().to_batches()
    except ValueError:
        return None
    columns = [pc.ascii_ltrim(each, " ") for each in batch.columns] if dialect.is_padded else batch.columns
    columns, spare = columns[: len(dialect.names)], columns[len(dialect.names) :]
    has_empty_row = not np.diff(sum(map(arrays.offsets, columns))).all()
    may_repeat_header = dialect.header and pc.equal(columns[1], dialect.second_name).true_count
    if has_empty_row or may_repeat_header or any(map(arrays.contents, spare)):
        return None
    return pa.record_batch(columns, dialect.names), len(data)


def _end_of_whole_rows(data: bytes, quote: bytes) -> int:
    """A guess from the count of quotes, which `_is_well_quoted` checks."""
    end, is_open = len(data), data.count(quote) % 2
    while is_open:
        start = data.rfind(b"\n", 0, data.rfind(quote, 0, end)) + 1
        is_open ^= data.count(quote, start, end) % 2
        end = start
    return end


def _is_well_quoted(data: bytes, delimiter: str, quote: str) -> bool:
    mark, ends = rf"\x{ord(quote):02x}", rf"\x{ord(delimiter):02x}\r\n"
    field = f"(?:{mark}(?:[^{mark}]|{mark}{mark})*{mark}|[^{mark}{ends}][^{ends}]*|)"
    return pc.match_substring_regex(pa.array([data]), f"^{field}(?:[{ends}]{field})*$")[0].as_py()
