"""FULL_TABLE into target-postgres with its default settings: each whole run replaces the last."""

import pytest

from tests.support.read_server import BROKEN

ROWS = 200
STREAMS = {
    "a-keyless": "keyless",
    "a-keyed": "keyed",
    "a-shared": "keyless",
    "b-shared": "keyed",
    "a-emptied": "emptied",
}


def numbers(first, last):
    return f"SELECT id FROM UNNEST(GENERATE_ARRAY({first}, {last})) AS id"


@pytest.mark.parametrize("hard_delete", [False, True], ids=["flagged", "deleted"])
@pytest.mark.parametrize("batch_config", [None, {"batch_size": 30}], ids=["record", "batch"])
def test_a_whole_run_replaces_the_copy_and_a_failed_one_does_not(
    tap, dataset, servers, database, batch_config, hard_delete
):
    dataset.execute(f"""
        CREATE TABLE $.keyless AS {numbers(1, ROWS)}; CREATE TABLE $.emptied AS {numbers(1, 3)};
        CREATE TABLE $.keyed (id INT64, PRIMARY KEY (id) NOT ENFORCED); INSERT INTO $.keyed {numbers(1001, 1100)}""")
    discovered = {each["table_name"]: each for each in tap.discover()["streams"]}
    catalog = {"streams": [discovered[table] | {"tap_stream_id": name} for name, table in STREAMS.items()]}
    tap.config |= {"stream_options": {"*-shared": {"primary_keys": ["id"]}}, "retry_seconds": 0}
    if batch_config:
        tap.config |= {"batch_config": batch_config, "emit_activate_version_messages": True}
    servers.read.rows_per_message = 10

    def sync(status=0):
        """The ids that are live in each table, and how many rows are flagged."""
        output = tap.run(catalog=catalog, status=status)
        target = {"add_record_metadata": True, "activate_version": True, "hard_delete": hard_delete}
        database.load(output.stdout, dataset.name, tap.folder, **target)
        rows = {
            table: database.rows(dataset.name, table) for table in ("keyless", "keyed", "shared", "emptied")
        }
        live = {
            table: sorted(r["id"] for r in found if not r["_sdc_deleted_at"]) for table, found in rows.items()
        }
        return live, sum(map(len, rows.values())) - sum(map(len, live.values()))

    def source(keyless, keyed, emptied):
        return {"keyless": [*keyless], "keyed": [*keyed], "shared": [*keyless, *keyed], "emptied": emptied}

    assert sync() == (source(range(1, ROWS + 1), range(1001, 1101), [1, 2, 3]), 0)

    dataset.execute("""
        DELETE FROM $.keyless WHERE id = 1; DELETE FROM $.keyed WHERE id = 1001; DELETE FROM $.emptied WHERE TRUE""")
    servers.read.before_message = lambda _, offset: BROKEN if offset >= 150 else None
    live, _ = sync(status=1)
    assert set(live["keyless"]) == set(range(1, ROWS + 1))
    assert len(live["keyless"]) > ROWS, "the run should fail after some of its rows"
    assert live["shared"] == [*range(1, ROWS + 1), *range(1001, 1101)]

    servers.read.before_message = lambda *_: None
    live, flagged = sync()
    assert live == source(range(2, ROWS + 1), range(1002, 1101), [])
    assert bool(flagged) != hard_delete
