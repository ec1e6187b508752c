"""Rewrites a JSON array of objects as JSON Lines, without holding all of it."""

import json
import re
from collections.abc import Iterator

from tap_bigquery.errors import TapError
from tap_bigquery.files.reader import MOST_ROW_BYTES, too_deep, too_large

_START = re.compile(r"\s*\[\s*([{\]]|$)")
_BETWEEN_ITEMS = re.compile(r"[\s,\[\]]*")
_INDENTATION = re.compile(r"[\r\n]\s*")
_ITEMS_AT_ONCE = 5000
# Only the end of each item is wanted: its text goes on as it is.
_scan = json.JSONDecoder(parse_int=len, parse_float=len).raw_decode


def as_lines(name: str, texts: Iterator[str]) -> Iterator[str]:
    """`texts` themselves, unless they are an array."""
    text = next(texts, "")
    if not _START.match(text):
        yield text
        yield from texts
        return
    items: list[str] = []
    position, number, depth = 0, 1, 0
    while True:
        between = _BETWEEN_ITEMS.match(text, position)[0]  # type: ignore[index]
        position, depth = position + len(between), depth + between.count("[") - between.count("]")
        try:
            start, position = position, _scan(text, position)[1]
        except RecursionError:
            raise too_deep(f"{name}, item {number}") from None
        except json.JSONDecodeError as error:
            if len(text) - position > MOST_ROW_BYTES:
                raise too_large(f"{name}, item {number}", "Check that it is valid JSON") from None
            if more := next(texts, ""):
                text, position = text[position:] + more, 0
                continue
            if depth or position < len(text):
                raise TapError(
                    f"{name}, item {number}: {error.msg}. Check that the array is whole and valid JSON."
                ) from None
            break
        items.append(_INDENTATION.sub("", text[start:position]) + "\n")
        number += 1
        if len(items) == _ITEMS_AT_ONCE or position - start > MOST_ROW_BYTES // _ITEMS_AT_ONCE:
            yield "".join(items)
            items.clear()
    yield "".join(items)
