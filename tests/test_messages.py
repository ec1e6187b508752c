"""Whole runs, byte for byte. After a deliberate change, run with UPDATE_SNAPSHOTS=1 and read the diff."""

import gzip
import os
import re
from pathlib import Path

import pytest

ORDERS = """
CREATE TABLE $.orders (
  id INT64, total NUMERIC, placed TIMESTAMP, items ARRAY<STRUCT<sku STRING>>, PRIMARY KEY (id) NOT ENFORCED);
INSERT INTO $.orders VALUES
  (1, 1.5, TIMESTAMP '2024-01-01', [STRUCT('té')]), (2, NULL, NULL, []), (3, 3, TIMESTAMP '2024-01-03', [])
"""
RUNS = {
    "full_table": {},
    "log_based": {"default_replication_method": "LOG_BASED"},
    "incremental": {"replication_key_column": "placed"},
    "batch": {
        "batch_config": {"batch_size": 2, "storage": {"root": "out"}},
        "emit_activate_version_messages": True,
    },
}


@pytest.mark.parametrize("name", RUNS)
def test_the_messages_are_as_recorded(tap, dataset, name):
    dataset.execute(ORDERS)
    snapshot = Path(__file__).parent / f"snapshots/{name}.jsonl"

    output = tap.run(**RUNS[name])
    if "changes" in output.state["bookmarks"][dataset.stream("orders")]:
        dataset.execute("DELETE FROM $.orders WHERE id = 1; UPDATE $.orders SET total = 4 WHERE id = 3")
        output = tap.run(state=output.state, **RUNS[name])

    files = [gzip.decompress(Path(url.removeprefix("file://")).read_bytes()) for url in output.files()]
    text = b"".join([output.stdout, *files]).decode()
    for varying, fixed in {
        re.escape(str(tap.folder)): "/tmp",
        dataset.name: "shop",
        r"(?<=version\":)\d{13}": "1700000000000",
        r'(?<="seen":")\d{16}': "1700000000000000",
        r'(?<="made_for":")\w+|(?<="journal":")\w+|(?<="rows_of":")\w+': "0123456789ab",
        r'(?<="digests":")[^"]+': "",
        r'(?<="time_extracted":")[\d:.T-]{26}|(?<="_sdc_deleted_at":")[\d:.T-]{26}': "2024-02-01T00:00:00.000000",
        r"(?<=-)[0-9a-f]{16}(?=-)": "0123456789abcdef",
    }.items():
        text = re.sub(varying, fixed, text)
    if name == "log_based":  # a comparison's rows come in no order
        text = re.sub(
            r'(?m)(^{"type":"RECORD".*\n)+',
            lambda run: "".join(sorted(run[0].splitlines(keepends=True))),
            text,
        )
    if os.environ.get("UPDATE_SNAPSHOTS"):
        snapshot.write_text(text, encoding="utf-8")
    assert text == snapshot.read_text(encoding="utf-8")
