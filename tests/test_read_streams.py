"""Storage Read's streams behind a target that holds them up."""

import time

import pyarrow as pa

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
