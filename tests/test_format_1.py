"""State and a catalog that release 1.0.0 wrote, of the tables below, go on working."""

import json
from pathlib import Path

from tests.support.destination import Pipeline

RECORDED = Path(__file__).with_name("format_1.json")
KEYS = {
    "TIMESTAMP": ["'2024-01-09 10:00:00'", "'2024-01-09 09:59:30'", "'2024-01-05 00:00:00'"],
    "DATE": ["'2024-01-09'", "'2024-01-08'", "'2024-01-05'"],
    "INT64": ["5000", "4990", "1"],
    "STRING": ["'c'", "'b'", "'a'"],
}
MODIFIED = {"lastModifiedTime": "1704067200000", "numRows": "1", "numBytes": "8"}


def load(dataset, servers):
    for kind, keys in KEYS.items():
        rows = ", ".join(f"({row}, CAST({key} AS {kind}))" for row, key in enumerate(keys))
        dataset.execute(
            f"CREATE TABLE $.by_{kind} (id INT64, k {kind}); INSERT INTO $.by_{kind} VALUES {rows}"
        )
    dataset.execute("".join(f"CREATE TABLE $.log_2024010{day} AS SELECT {day} AS id;" for day in (1, 2)))
    servers.api.edit("GET .*/tables/log_", lambda shard: shard.update(MODIFIED))


def test_a_quiet_run_sends_nothing_and_a_late_row_still_arrives(tap, dataset, servers):
    load(dataset, servers)
    recorded = json.loads(RECORDED.read_text().replace("DATASET", dataset.name))
    quiet, late = (Pipeline(tap, catalog=recorded["catalog"]) for _ in range(2))
    quiet.state = late.state = recorded["state"]

    assert not quiet.run().rows()
    for kind, keys in KEYS.items():
        dataset.execute(f"INSERT INTO $.by_{kind} VALUES (9, CAST({keys[kind != 'STRING']} AS {kind}))")
    servers.api.edit("GET .*/tables/log_20240101", lambda shard: shard.update(MODIFIED, numBytes="9"))
    by_counts, by_snapshots = late.run(), quiet.run()

    for kind in KEYS:
        assert sorted(by_counts.column(stream=dataset.stream(f"by_{kind}"))) == [int(kind != "STRING"), 9]
        assert by_snapshots.column(stream=dataset.stream(f"by_{kind}")) == [9]
    assert by_counts.column(stream=dataset.stream("log")) == [1]
    assert all(saved["changes"]["format"] == 2 for saved in by_counts.state["bookmarks"].values())
