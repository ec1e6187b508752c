"""The kinds of table that are measured. The same seed gives the same rows on every run."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from benchmarks.shapes import analytics
from benchmarks.shapes import columns as c

KEY = "updated_at"

_ACCENTS = ["Zoë", "Müller", "São", "東京", "O'Neil"]
_ESCAPES = [
    '"quoted"',
    "line\nbreak",
    "\r\n",
    "\tcell",
    "C:\\temp\\new",
    '{"a":"b"}',
    "\x1b[0m",
    "naïve",
    "🙂",
]
_SCRIPTS = ["données", "Straße", "Привет", "спасибо", "καλημέρα", "東京都の天気", "こんにちは", "مرحبا"]
_JSON_PARTS = ['"id":', '"type":"click",', '{"name":', '"value":12.5},', '"https://example.com/a",', "null,"]


@dataclass(frozen=True)
class Shape:
    row: Callable
    message_rows: int
    """Rows in one Storage Read message."""
    messages: int = 8
    """How many distinct messages there are, before they repeat."""
    shard_base: str | None = None

    def generate(self):
        present = np.ones(self.message_rows * self.messages, bool)
        return pa.RecordBatch.from_struct_array(self.row(np.random.default_rng(1), present))


_FLAT = c.struct(
    id=c.serial(),
    customer_id=c.integers(1, 5_000_000),
    status=c.one_of("placed", "paid", "shipped", "delivered", "returned"),
    email=c.sparse(c.phrases(2, 3, separator="."), 0.95),
    note=c.sparse(c.phrases(2, 10, oddities=[*_ACCENTS, *_ESCAPES[:2]], odd_share=0.01), 0.7),
    quantity=c.integers(1, 20),
    amount=c.decimals(c.NUMERIC, 4, 2),
    score=c.sparse(c.floats(), 0.9),
    is_gift=c.booleans(),
    ordered_on=c.dates(),
    shipped_at=c.sparse(c.instants(c.DATETIME), 0.8),
    **{KEY: c.ascending_instants()},
)


def _wide(columns):
    """Mostly measurements, of which a few are nearly always there and most hardly ever."""
    kinds = [c.floats(3)] * 6 + [c.integers(0, 10**6)] * 3 + [c.labels()]
    filled = [0.95, 0.5, 0.1, 0.05, 0.02, 0.01, 0]
    measures = {
        f"regional_measure_{number}": c.sparse(kinds[number % len(kinds)], filled[number % len(filled)])
        for number in range(columns - 2)
    }
    return c.struct(id=c.serial(), day=c.dates(), **measures)


def _tree(depth):
    """Structs and arrays of structs in turn."""
    members = {"name": c.labels(), "weight": c.sparse(c.floats(2), 0.8), "rank": c.integers(0, 1000)}
    if depth == 1:
        return c.struct(**members, tags=c.repeated(c.labels(), 0, 3))
    child = _tree(depth - 1)
    return c.struct(**members, child=c.repeated(child, 0, 3) if depth % 2 else c.sparse(child, 0.9))


def _documents(least_words, most_words):
    body = c.phrases(least_words, most_words, oddities=_ESCAPES, odd_share=0.2)
    return c.struct(id=c.serial(), title=c.phrases(3, 8), body=body, published_at=c.instants())


_ADDRESS = c.struct(
    street=c.phrases(2, 4), city=c.labels(500), point=c.struct(lat=c.floats(6), lon=c.floats(6))
)
_STRUCTS = c.struct(
    id=c.serial(),
    customer=c.struct(name=c.phrases(2, 3), is_member=c.booleans(), address=c.sparse(_ADDRESS, 0.9)),
    payment=c.sparse(c.struct(method=c.labels(4), amount=c.decimals(c.NUMERIC, 4, 2), at=c.instants()), 0.9),
    tags=c.repeated(c.labels(), 0, 3),
)
_BYTES = c.struct(
    id=c.serial(), digest=c.blobs(32, 33), signature=c.blobs(64, 73), payload=c.sparse(c.blobs(50, 1000), 0.9)
)
_BIGNUMERIC = c.struct(
    id=c.serial(),
    wei=c.decimals(c.BIGNUMERIC, 24, 0),
    balance=c.decimals(c.BIGNUMERIC, 12, 18),
    rate=c.decimals(c.BIGNUMERIC, 1, 38),
    fee=c.sparse(c.decimals(c.BIGNUMERIC, 0, 12), 0.8),
    price=c.decimals(c.BIGNUMERIC, 5, 2),
)

_PROSE = c.struct(
    id=c.serial(),
    author=c.phrases(2, 3),
    body=c.phrases(20, 600, oddities=[*_SCRIPTS * 5, "\n\n"], odd_share=0.6),
)
_DOCUMENTS = c.struct(
    id=c.serial(),
    received_at=c.instants(),
    payload=c.phrases(20, 150, separator="", oddities=_JSON_PARTS, odd_share=0.7),
)

SHAPES = {
    "flat": Shape(_FLAT, 5000, messages=40),
    "small_messages": Shape(_FLAT, 500, messages=100),
    "hundred": Shape(_wide(100), 1000),
    "sparse": Shape(_wide(700), 500),
    "deep": Shape(c.struct(id=c.serial(), tree=_tree(8)), 2000),
    "structs": Shape(_STRUCTS, 5000),
    "text": Shape(_documents(100, 1000), 250),
    "prose": Shape(_PROSE, 300),
    "documents": Shape(_DOCUMENTS, 1000),
    "vectors": Shape(c.struct(id=c.serial(), embedding=c.repeated(c.floats(), 256, 256)), 500),
    "bytes": Shape(_BYTES, 2000),
    "bignumeric": Shape(_BIGNUMERIC, 5000),
    "ga4": Shape(analytics.ga4_event(), 1000, shard_base="events"),
    "ga360": Shape(analytics.ga360_session(), 200, messages=5, shard_base="ga_sessions"),
    "huge_text": Shape(_documents(300_000, 600_000), 1),
    "huge_sessions": Shape(analytics.ga360_session(500, 1000), 1, shard_base="ga_sessions"),
}
