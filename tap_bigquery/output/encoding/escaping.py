"""JSON's escapes, put into a whole column of text at once."""

import json
from collections.abc import Iterator

import numpy as np
import numpy.typing as npt
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from tap_bigquery import arrays
from tap_bigquery.output.encoding import text
from tap_bigquery.output.encoding.text import Values

Bytes = npt.NDArray[np.uint8]
Positions = npt.NDArray[np.intp]

_SCAN_BYTES = 128 << 10  # with its masks, within the CPU's cache
# The indices for a block of nothing but escapes are many times its size, so blocks are cut by their escapes.
_GROUPS_PER_BLOCK = 16_384
_ESCAPES = np.array([json.dumps(chr(code))[1:-1] for code in range(ord("\\") + 1)], "S6")
_LETTERS = _ESCAPES.view(np.uint8)[1::6].copy()
_UNICODE_GROWTH = len(r"\u0000") - 1


def escape(array: pa.StringArray) -> Values:
    data = np.frombuffer(arrays.contents(array), np.uint8)
    if not (marks := _mark_forbidden(data)).any():
        return Values(array)
    if _suits_orjson(data, marks, len(array)):
        # Indented, so that the only raw line breaks are those between values: `[\n  "a",\n  "b"\n]`.
        listed = orjson.dumps(array.to_pylist(), option=orjson.OPT_INDENT_2)
        breaks = (np.frombuffer(listed, np.uint8) == ord("\n")).nonzero()[0]
        ends = np.append(breaks[1:-1] - len('",'), breaks[-1] - len('"'))
        return text.spans(listed, breaks[:-1] + len('\n  "'), ends)
    edges = arrays.offsets(array)
    edges, growth = edges - edges[0], np.empty(len(edges), np.int32)
    blocks, grown, row = [], 0, 0
    for start, stop, at in _blocks(marks):
        block, insertions = _escape_block(data[start:stop], at)
        blocks.append(block)
        end = int(edges.searchsorted(np.int32(stop)))
        growth[row:end] = _counts_below(insertions, edges[row:end] - start) + grown
        grown, row = grown + len(insertions), end
    growth[row:] = grown
    return Values(arrays.strings(edges + growth, np.concatenate(blocks) if len(blocks) > 1 else blocks[0]))


def _suits_orjson(data: Bytes, marks: Bytes, values: int) -> bool:
    """As JSON documents do. Making a Python string of each value pays only for ASCII that is thick with escapes."""
    sample, marked = data[:_SCAN_BYTES], np.count_nonzero(marks)
    return bool(
        marked > max(len(marks) / 2, 4 * values) and np.count_nonzero(sample > 0x7F) < len(sample) / 100
    )


def _mark_forbidden(data: Bytes) -> Bytes:
    """A bit for each byte, so a byte for each group of eight."""
    marks = np.empty((len(data) + 7) // 8, np.uint8)
    for start in range(0, len(data), _SCAN_BYTES):
        scanned = data[start : start + _SCAN_BYTES]
        # Flipping one bit moves the quote next to the control characters, which saves a pass.
        forbidden = (scanned ^ 2) <= 0x20
        forbidden |= scanned == ord("\\")
        marks[start // 8 : (start + _SCAN_BYTES) // 8] = np.packbits(forbidden)
    return marks


def _blocks(marks: Bytes) -> Iterator[tuple[int, int, Positions]]:
    """Each block's bounds in the text, and the positions of the forbidden bytes in the block."""
    marked, start = (marks != 0).nonzero()[0], 0
    for first in range(0, len(marked), _GROUPS_PER_BLOCK):
        groups = marked[first : first + _GROUPS_PER_BLOCK]
        stop = len(marks) if groups[-1] == marked[-1] else int(groups[-1]) + 1
        if 2 * len(groups) > stop - start:
            at = _set_bits(marks[start:stop])
        else:  # `nonzero` is slow on a thin mask, so it gets only the groups that hold something
            bits = _set_bits(marks.take(groups))
            at = (groups - start).take(bits >> 3) << 3 | bits & 7
        yield 8 * start, 8 * stop, at
        start = stop


def _set_bits(marks: Bytes) -> Positions:
    return np.unpackbits(marks).view(np.bool_).nonzero()[0]


def _escape_block(block: Bytes, at: Positions) -> tuple[Bytes, arrays.Indices]:
    """The escaped text, and for each byte that it gained, where in `block` that went in.

    Arrow puts backslashes before each forbidden character, to make room that its escape then overwrites.
    """
    codes = block.take(at)
    letters = _LETTERS.take(codes)
    long = (letters == ord("u")).nonzero()[0]
    more = _UNICODE_GROWTH - 1
    cuts = np.concatenate([[0], at, at.take(long).repeat(more), [len(block)]], dtype=np.int32)
    if len(long):
        cuts.sort(kind="stable")  # which only merges the two runs
        letters = _LETTERS.take(block.take(cuts[1:-1]))
    widened = pc.binary_replace_slice(arrays.strings(cuts, block), 0, 0, "\\")
    escaped = np.frombuffer(widened.buffers()[2], np.uint8, len(block) + len(cuts) - 2, offset=1)
    escaped[arrays.offsets(widened)[1:-1].astype(np.intp)] = letters
    if len(long):
        from_each_byte = np.ndarray(len(escaped) - _UNICODE_GROWTH, _ESCAPES.dtype, escaped, strides=(1,))
        from_each_byte[at.take(long) + long + more * np.arange(len(long))] = _ESCAPES.take(codes.take(long))
    return escaped, cuts[1:-1]


def _counts_below(positions: arrays.Indices, edges: arrays.Indices) -> Positions:
    """For each edge. Both ascend, so the fewer are looked up among the others."""
    if len(edges) <= len(positions):
        return positions.searchsorted(edges)
    passed = edges.searchsorted(positions, "right")
    return np.arange(len(positions) + 1).repeat(np.diff(passed, prepend=0, append=len(edges)))
