"""Storage Read's parallel streams."""

import contextlib
import time
import urllib.parse

import pyarrow as pa

from benchmarks.replay.link import Link
from tests.support.command import finish


def test_a_stalled_target_makes_no_stream_start_again(tap, dataset, servers):
    """What a stream has sent is billed, whether or not the tap got round to it."""
    dataset.execute("CREATE TABLE $.t (id INT64)")
    servers.read.tables["t"] = [pa.table({"id": range(start, start + 100_000)}) for start in (0, 100_000)]

    process = tap.start(request_timeout_seconds=3)
    first = b"".join(process.stdout.readline() for _ in range(10))
    time.sleep(4)
    output = finish(process, first)

    assert output.stdout.count(b'"RECORD"') == 200_000
    assert [read.offset for read in servers.read.reads] == [0, 0]


def test_each_stream_has_a_connection_of_its_own(tap, dataset, servers):
    """Streams on one connection share its window, which over a long round trip is all that flows."""
    dataset.execute("CREATE TABLE $.t (id INT64)")
    servers.read.tables["t"] = [pa.table({"id": [number]}) for number in range(3)]
    upstream = urllib.parse.urlsplit(servers.read.url).port

    with contextlib.closing(Link(upstream, 0)) as link:
        output = tap.run(storage_read_endpoint=f"http://127.0.0.1:{link.port}")

    assert sorted(output.column()) == [0, 1, 2]
    assert link.connections == 3
