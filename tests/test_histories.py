"""Seeded traffic through the real command, with writes between jobs and runs cut at any message."""

import collections
import datetime as dt
import random
import threading

import pytest

from tap_bigquery.replication.keys import KeyType
from tests.support.command import entry, metadata
from tests.support.destination import Destination
from tests.support.histories import Table

# Far enough back that no key turns from open to closed while the test runs.
START = dt.datetime(2024, 1, 1, tzinfo=dt.UTC)
COLUMNS = ("id", "value", "extra")
TABLES = {
    "LOG_BASED": [("upserts", KeyType.TIMESTAMP), ("keyless", KeyType.DATE), ("upserts", KeyType.STRING)],
    "INCREMENTAL": [
        *(("upserts", KeyType.TIMESTAMP), ("versions", KeyType.DATETIME), ("keyless", KeyType.DATE)),
        *(("versions", KeyType.INT64), ("upserts", KeyType.NUMERIC), ("keyless", KeyType.STRING)),
    ],
}


class Source:
    def __init__(self, dataset, rng, method):
        self._dataset, self._lock = dataset, threading.Lock()
        self.tables = {f"t{n}": Table(rng, *kind, START) for n, kind in enumerate(TABLES[method])}
        dataset.execute(
            "".join(
                f"CREATE TABLE $.{name} (id INT64, k {table.key_type}, value INT64, extra INT64);"
                for name, table in self.tables.items()
            )
        )

    def change(self, names, times):
        with self._lock:
            self._dataset.execute("".join(self._rewrite(name, times) for name in names))

    def _rewrite(self, name, times):
        table = self.tables[name]
        table.now += dt.timedelta(hours=6)
        table.change(times)
        rows = ", ".join(
            f"STRUCT({row.id} AS id, "
            f"CAST({'NULL' if row.key is None else repr(str(row.key))} AS {table.key_type}) AS k, "
            f"{row.value} AS value, CAST({row.extra or 'NULL'} AS INT64) AS extra)"
            for row in table.rows
        )
        return (
            f"CREATE OR REPLACE TABLE $.{name} AS SELECT * FROM UNNEST([{rows}]);"
            if rows
            else f"TRUNCATE TABLE $.{name};"
        )


@pytest.mark.parametrize("method", TABLES)
def test_after_a_clean_run_the_destination_has_what_the_method_promises(tap, dataset, servers, method):
    rng = random.Random(method)
    source, destination, state = Source(dataset, rng, method), Destination(), None
    catalog = tap.discover()
    for name, table in source.tables.items():
        keys = [] if table.kind == "keyless" else ["id"]
        metadata(entry(catalog, name)).update(
            {"replication-method": method, "replication-key": "k", "table-key-properties": keys}
        )
    racing = []

    def write_between_jobs(request):
        name = request.json["configuration"]["labels"]["stream"].rpartition("-")[2]
        if racing and racing.pop():
            source.change([name], 2)

    servers.api.on("POST .*/jobs$", write_between_jobs)
    sent = collections.defaultdict(list)

    def sync(*, is_cut=False, keeps_state=True):
        nonlocal state
        messages = tap.run(catalog=catalog, state=state).messages
        messages = messages[: rng.randrange(len(messages)) if is_cut else None]
        destination.load(messages)
        for message in messages:
            if message["type"] == "STATE" and keeps_state:
                state = message["value"]
            elif message["type"] == "RECORD":
                sent[message["stream"]].append(message["record"])
        return sum(message["type"] == "RECORD" for message in messages)

    for is_cut, keeps_state in [
        (False, True),
        (True, True),
        (False, method != "LOG_BASED"),
        (True, True),
        (True, False),
    ]:
        source.change(source.tables, 12)
        racing[:] = [rng.random() < 0.4 for _ in range(8)]
        sync(is_cut=is_cut, keeps_state=keeps_state)
    racing.clear()
    sync()

    for name, table in source.tables.items():
        assert_promise_kept(
            method, table, destination.values(dataset.stream(name), *COLUMNS), sent[dataset.stream(name)]
        )
    assert sync() == 0


def assert_promise_kept(method, table, loaded, sent):
    rows = collections.Counter((row.id, row.value, row.extra) for row in table.rows)
    if method == "LOG_BASED":
        assert collections.Counter(loaded) == rows
    elif table.kind == "keyless":
        # A rebuild's changed values are not appended.
        assert len(sent) >= len(table.rows)
    else:
        assert set(rows) <= {tuple(row[name] for name in COLUMNS) for row in sent}
        assert table.kind == "versions" or set(rows) <= set(loaded)
