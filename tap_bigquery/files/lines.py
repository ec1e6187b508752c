"""Text files as blocks of whole lines in UTF-8, so that memory does not grow with the file."""

import io
from collections.abc import Iterable, Iterator

from tap_bigquery.errors import TapError
from tap_bigquery.files.reader import MOST_ROW_BYTES, too_large
from tap_bigquery.files.unpack import Content

_BLOCK_CHARACTERS = 1 << 20

Block = tuple[int, bytes]
"""The number of its first line, and its lines."""


def decoded(content: Content, encoding: str) -> Iterator[str]:
    """Bytes that `encoding` cannot read stay invalid, for the reader to report with their line."""
    text = io.TextIOWrapper(content.stream, encoding, "surrogateescape", newline="")
    try:
        block, mark = text.read(_BLOCK_CHARACTERS), "\ufeff"
        while len(block) == _BLOCK_CHARACTERS:
            yield block.removeprefix(mark) + text.readline(MOST_ROW_BYTES + 2)
            block, mark = text.read(_BLOCK_CHARACTERS), ""
        if block:
            yield block.removeprefix(mark)
    except UnicodeError:
        raise TapError(f"{content.name}: {undecodable(encoding)}") from None
    finally:
        if not text.closed:
            text.detach()


def blocks(content: Content, texts: Iterable[str]) -> Iterator[Block]:
    number = 1
    for text in texts:
        data = text.encode(errors="surrogatepass")
        if len(data) > MOST_ROW_BYTES and len((lines := data.splitlines())[-1]) > MOST_ROW_BYTES:
            raise too_large(f"{content.name}, line {number + len(lines) - 1}")
        yield number, data
        number += count(data)


def is_utf8(data: bytes) -> bool:
    try:
        return data.isascii() or bool(data.decode())
    except UnicodeDecodeError:
        return False


def undecodable(encoding: str) -> str:
    return (
        f"this is not {encoding} text. Set encoding to the file's own, such as cp1252 or utf-16, "
        "or check compression and file_type."
    )


def count(data: bytes) -> int:
    """How many line breaks there are, of any of the three kinds."""
    return data.count(b"\n") + (data.count(b"\r") - data.count(b"\r\n") if b"\r" in data else 0)


def without_first(lines: int, source: Iterable[Block]) -> Iterator[Block]:
    for number, data in source:
        if number > lines:
            yield number, data
        elif rest := b"".join(data.splitlines(keepends=True)[lines + 1 - number :]):
            yield lines + 1, rest


def without_last(lines: int, source: Iterable[Block]) -> Iterator[Block]:
    """Blank lines at the very end do not count."""
    held = b""
    for number, data in source:
        first, held = number - count(held), held + data
        cut = len(held.rstrip())
        for remaining in reversed(range(lines)):
            cut = max(held.rfind(b"\n", 0, cut), held.rfind(b"\r", 0, cut)) + 1
            if not cut:
                break
            if remaining:
                cut -= 2 if held.endswith(b"\r\n", 0, cut) else 1
        if cut:
            yield first, held[:cut]
            held = held[cut:]
