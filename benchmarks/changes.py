"""What sending only the changes saves: rows, time into PostgreSQL, and bytes billed."""

import contextlib
import json
import tempfile
import time
from pathlib import Path

from benchmarks.figures import section, verdict
from tap_bigquery.commands import emulators as launcher
from tests.conftest import Dataset, Scripted
from tests.pipelines import postgres
from tests.support.billing import HugeTable
from tests.support.command import Command

ROWS, UPDATED, ADDED, REMOVED = 200_000, 1_000, 500, 500
_TIB = 2**40
_TARGET = {"add_record_metadata": True, "activate_version": True}
_NOTE = f"""
Against the emulator, which also runs the comparison on these cores. A table of {ROWS:,} rows is rebuilt with
{UPDATED:,} rows changed, {ADDED} added and {REMOVED} removed. The time is that of the tap and then `target-postgres`,
less their time for one row; FULL_TABLE loads an empty table, which is its best case. The bills are the test server's,
for a scripted table of 1 TiB over 30 days whose keys are a tenth of its bytes. One run.
"""


def report():
    with contextlib.ExitStack() as stack:
        emulators = stack.enter_context(launcher.running())
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        rows = _into_postgres(emulators, stack.enter_context(postgres.running()), folder)
        rows += [_bill(emulators, folder, method) for method in ("LOG_BASED", None)]
    return section("Only the changes", " ".join(_NOTE.split()), ["Case", "Figure", "Target"], rows).markdown


def _into_postgres(emulators, database, folder):
    def rebuild(table, first, last, changed):
        emulators.execute(f"""
            CREATE OR REPLACE TABLE shop.{table} AS
            SELECT id,
              CONCAT(IF(id > {REMOVED} AND id <= {REMOVED + changed}, 'new', 'old'), FORMAT('%d', id)) AS name,
              id / 7 AS amount, TIMESTAMP_SECONDS(1700000000 + id) AS created_at
            FROM UNNEST(GENERATE_ARRAY({first}, {last})) AS id
        """)

    def sync(table, method, state=None, *, loads=True):
        began = time.monotonic()
        output = tap.run(state=state, filter_tables=[table], default_replication_method=method)
        if loads:
            database.load(output.stdout, "shop", folder, **_TARGET)
        return output, time.monotonic() - began

    options = {"filter_schemas": ["shop"], "stream_options": {"*": {"primary_keys": ["id"]}}}
    tap = Command(folder, emulators.config | options)
    emulators.execute("CREATE SCHEMA shop")
    rebuild("one", 1, 1, 0)
    rebuild("orders", 1, ROWS, 0)
    start_up = min(sync("one", "FULL_TABLE")[1] for _ in range(2))
    _, whole_seconds = sync("orders", "FULL_TABLE")
    copied, by_key = (sync("orders", method, loads=False)[0].state for method in ("LOG_BASED", None))
    rebuild("orders", REMOVED + 1, ROWS + ADDED, UPDATED)
    changes, seconds = sync("orders", "LOG_BASED", copied)
    incremental, _ = sync("orders", None, by_key, loads=False)

    def sent(method, output, expected):
        count = len(output.records())
        return [f"{method}: rows sent", f"{count:,}", verdict(f"{expected:,}", count == expected)]

    share = (seconds - start_up) / (whole_seconds - start_up)
    state_bytes = max(len(json.dumps(output.state["bookmarks"])) for output in (changes, incremental))
    return [
        sent("LOG_BASED", changes, UPDATED + ADDED + REMOVED),
        sent("INCREMENTAL", incremental, UPDATED + ADDED),
        [
            "LOG_BASED into PostgreSQL, of FULL_TABLE's time",
            f"{share:.1%} ({seconds - start_up:.1f} s of {whole_seconds - start_up:.1f} s)",
            verdict("≤ 10%", share <= 0.1),
        ],
        ["The larger state", f"{state_bytes:,} bytes", verdict("< 3 KB", state_bytes < 3000)],
    ]


def _bill(emulators, folder, method):
    dataset = Dataset(f"huge_{method}".lower(), emulators)
    emulators.execute(f"CREATE SCHEMA {dataset.name}")
    with contextlib.closing(Scripted(emulators)) as servers:
        table = HugeTable(servers, dataset, range(720), layout="partitioned", gib=1024)
        table.sort_limit = table.result_limit = _TIB
        endpoints = launcher.Emulators(servers.api.url, servers.read.url, servers.gcs.url)
        tap = Command(
            folder,
            endpoints.config | {"filter_schemas": [dataset.name], "default_replication_method": method},
        )
        # At this size the first load is one query and not hundreds of windows, and leaves a huge table's state.
        size, table.facts["numBytes"] = table.facts["numBytes"], str(1 << 30)
        state = tap.run().state
        table.facts["numBytes"] = size
        for hour in range(720, 744):
            table.add(hour, hour)
        table.billed.clear()
        tap.run(state=state)
    if method:
        scans = sum(table.billed) / _TIB
        return ["LOG_BASED on 1 TiB", f"{scans:.2f} scans", verdict("about 2", scans < 2.2)]
    queries = sum(table.billed) / table.plain_bytes(719)
    title = "INCREMENTAL on 1 TiB, a new day of its partitioning key"
    return [title, f"{queries:.2f} plain queries", verdict("≤ 3", queries <= 3)]
