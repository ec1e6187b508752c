"""Works out a delimited file's delimiter and columns from its first lines."""

import collections
import csv
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from tap_bigquery.errors import TapError
from tap_bigquery.files.lines import undecodable
from tap_bigquery.files.reader import MOST_ROW_BYTES
from tap_bigquery.files.settings import FileSettings
from tap_bigquery.files.types import warn_once
from tap_bigquery.files.unpack import Content

# Spreadsheets save .csv with semicolons wherever the decimal mark is a comma.
_DELIMITERS = {".csv": ",;\t|", ".tsv": "\t,;|"}
_EXCEL_HINT = re.compile(rb'"?sep=([^\r\n])"?[,;\s]*', re.IGNORECASE)
_NUMBER = re.compile(
    r"(?:^|[,;\t|])[-+ ]?(?!(?:19|20)\d\d\b)\d[\d./-]*(?:$|[,;\t|])"
)  # a field, and not a year
_SAMPLE_LINES = 40
_TITLE_REMEDY = "If a title is above the header, set delimited_header_skip to the number of lines above it."

csv.field_size_limit(2 * MOST_ROW_BYTES)


class Dialect(NamedTuple):
    delimiter: str
    quote: str | None
    escape: str | None
    is_padded: bool
    """Whether a space follows each delimiter."""
    names: tuple[str, ...] = ()
    width: int = 0
    """Of the first row. More than there are names if it ends in spare delimiters."""
    header_lines: int = 0
    header: tuple[str, ...] = ()
    """As written. Empty if there is none, or if it is a lone name, which a value could well equal."""

    @property
    def second_name(self) -> str | None:
        """A quick test for `is_header`."""
        return self.header[1] if self.header else None

    def is_header(self, row: list[str]) -> bool:
        """Where `cat` has joined files, each brings its header, and perhaps a byte-order mark before a quote."""
        first = row[0].removeprefix("\ufeff").strip(self.quote or "")
        return (first, *row[1 : len(self.header)]) == self.header

    def parse(self, lines: Iterable[str]) -> Any:
        """A `csv` reader that refuses misplaced quotes."""
        marks: dict[str, Any] = {
            "delimiter": self.delimiter,
            "quotechar": self.quote,
            "escapechar": self.escape,
        }
        return csv.reader(lines, skipinitialspace=self.is_padded, strict=True, **marks)


def read_dialect(content: Content, first: int, lines: list[bytes], settings: FileSettings) -> Dialect | None:
    """None if the lines, which start at line `first`, hold nothing."""
    candidates = _DELIMITERS.get(content.suffix, "")
    if hint := _EXCEL_HINT.fullmatch(lines[0]):
        candidates, lines = hint[1].decode(), [b"\n", *lines[1:]]
    if settings.delimited_delimiter != "detect":
        candidates = settings.delimited_delimiter
    if not candidates:
        raise TapError(
            f"{content.name} is neither .csv nor .tsv, so its delimiter is not known. Set delimited_delimiter "
            "or file_type, or leave the file out with file_regex."
        )
    if b"\0" in lines[0]:
        raise TapError(f"{content.name}, line {first}: {undecodable(settings.encoding)}")
    quote = None if settings.delimited_quote_character == "none" else settings.delimited_quote_character
    escape, given = settings.delimited_escape_character, tuple(settings.delimited_override_headers or ())
    sample = _outline(lines[:_SAMPLE_LINES], candidates, quote, escape) or [""]
    delimiter = _choose(content.name, sample, candidates, len(given))
    is_padded = 0 < sample[0].count(delimiter) == sample[0].count(f"{delimiter} ") and delimiter != " "
    if given:  # the first line is data, whose spaces are its own unless a quote follows
        is_padded = is_padded and any(f"{delimiter} {quote}" in row for row in sample)
        width = max(len(given), sample[0].count(delimiter) + 1)
        return Dialect(delimiter, quote, escape, is_padded, given, width, int(bool(hint)))
    dialect = Dialect(delimiter, quote, escape, is_padded)
    records = dialect.parse(map(bytes.decode, lines))
    try:
        header = next((cells for cells in records if "".join(cells).strip()), None)
    except UnicodeDecodeError:
        where = f"{content.name}, line {first + records.line_num}"
        raise TapError(f"{where}: {undecodable(settings.encoding)}") from None
    except csv.Error:
        raise TapError(
            f"{content.name}, line {first + records.line_num - 1}: the header has a misplaced quote. Check "
            f"delimited_quote_character and delimited_delimiter. {_TITLE_REMEDY}"
        ) from None
    if header is None:
        return None
    where = f"{content.name}, line {first + records.line_num - 1}"
    names = _names(where, header)
    _check_header(where, header[: len(names)], sample, delimiter)
    if len(names) == 1 and any(_is_table(sample[1:], candidate) for candidate in candidates):
        raise TapError(
            f"{where}: the header has one name, but the rows below it have more fields. {_TITLE_REMEDY} "
            "Otherwise set delimited_delimiter or delimited_override_headers."
        )
    width = max(len(names), sample[:2][-1].count(delimiter) + 1)
    written = tuple(header[: len(names)]) if len(names) > 1 else ()
    return Dialect(delimiter, quote, escape, is_padded, names, width, records.line_num, written)


def _outline(lines: list[bytes], delimiters: str, quote: str | None, escape: str | None) -> list[str]:
    """The rows that hold text, with each quoted field cut down to its quote, so that delimiters can be counted."""
    text = b"".join(lines).decode(errors="replace")
    if escape:
        text = re.sub(f"(?s){re.escape(escape)}.", "x", text)
    if quote and quote in text:
        mark, ends = re.escape(quote), re.escape(delimiters)
        quoted = rf"{mark}(?<![^{ends}\s]{mark})[^{mark}]*(?:{mark}{mark}[^{mark}]*)*{mark}?"
        text = re.sub(quoted, lambda _: quote, text)
    return [row for row in text.replace("\r", "\n").split("\n") if row.strip(f"{delimiters} ")]


def _choose(name: str, sample: list[str], candidates: str, given_width: int) -> str:
    """The delimiter that splits the most rows as it does the header. The first candidate is the usual one."""
    counts = {each: given_width - 1 if given_width else sample[0].count(each) for each in candidates}
    fits = {each: sum(row.count(each) == count for row in sample) for each, count in counts.items() if count}
    if candidates[0] == "\t" and fits.get("\t"):
        return "\t"
    best = [each for each, fit in fits.items() if fit == max(fits.values()) > 0]
    if len(best) > 1:
        raise TapError(f"{name} splits evenly at both {best[0]!r} and {best[1]!r}. Set delimited_delimiter.")
    return (best or candidates)[0]


def _check_header(where: str, header: list[str], sample: list[str], delimiter: str) -> None:
    """A header is usually the last line without a number. Only a gap in it as well is sure enough to stop for."""
    first_number = next((at for at, row in enumerate(sample) if _NUMBER.search(row)), None)
    if not all(map(str.strip, header[1:])):  # pandas and R leave the first name blank
        problem = f"the header has no name for some columns. {_TITLE_REMEDY}"
        if any(all(row.split(delimiter)[1 : len(header)]) for row in sample[1 : first_number or 0]):
            raise TapError(f"{where}: {problem} Otherwise name every column.")
        warn_once(problem, where)
    elif first_number == 0:
        warn_once("the header holds a number. If it is a row of data, set delimited_override_headers.", where)
    elif first_number == 2 and len(sample) > 3 and all(map(_NUMBER.search, sample[2:])):
        warn_once(f"the next line is sent as data, but looks like a header. {_TITLE_REMEDY}", where)


def _names(where: str, header: list[str]) -> tuple[str, ...]:
    names = list(map(str.strip, header))
    while not names[-1]:
        names.pop()
    if not all(names):
        names = [name or f"column_{at}" for at, name in enumerate(names, start=1)]
    if len(set(names)) < len(names):
        ((repeated, _),) = collections.Counter(names).most_common(1)
        raise TapError(
            f"{where}: the header has the duplicate name {repeated[:80]!r}. Rename one, or name the columns "
            "in delimited_override_headers and skip the header with delimited_header_skip."
        )
    return tuple(names)


def _is_table(rows: list[str], delimiter: str) -> bool:
    """Whether most rows have text beyond their first field."""
    wide = sum(bool(row.partition(delimiter)[2].strip(f"{delimiter} ")) for row in rows)
    return wide >= 2 and wide > len(rows) / 2
