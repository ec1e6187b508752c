"""What comparing a table's snapshots takes for granted."""

import datetime as dt
import time
import uuid

import pytest

from tap_bigquery.bigquery import leaves, probes, sql
from tap_bigquery.bigquery.failures import RefusedError
from tap_bigquery.bigquery.jobs import JobRunner
from tap_bigquery.bigquery.journal import Journal
from tap_bigquery.bigquery.request import Clock, Instant, Request
from tap_bigquery.bigquery.statement import Statement
from tap_bigquery.errors import TapError
from tap_bigquery.reads.extractor import Extractor
from tap_bigquery.replication.copies import Attempt
from tap_bigquery.replication.history import Seen
from tests.support.destination import Pipeline
from tests.test_types import EVERY_TYPE

THREE_ROWS = """
CREATE TABLE $.t (id INT64, name STRING, updated_at TIMESTAMP, PRIMARY KEY (id) NOT ENFORCED);
INSERT INTO $.t SELECT id, 'old', TIMESTAMP '2024-01-01' FROM UNNEST([1, 2, 3]) AS id
"""
CHANGES = """
UPDATE $.t SET name = 'new' WHERE id = 1; DELETE FROM $.t WHERE id = 2;
INSERT INTO $.t VALUES (4, 'late', TIMESTAMP '2023-12-31')
"""
DAYS = """
CREATE TABLE $.t PARTITION BY day AS
SELECT n AS id, DATE_ADD(DATE '2024-01-01', INTERVAL MOD(n, 10) DAY) AS day FROM UNNEST(GENERATE_ARRAY(1, 1000)) AS n
"""
COMPARING = {"default_replication_method": "LOG_BASED", "skip_unchanged_tables": False}
by_query_and_export = pytest.mark.parametrize("route", ["storage", "export"], indirect=True)


def census(reader, relation, as_of):
    """The job, its instant and the rows then."""
    job = reader.run(probes.census(Request(relation, relation.fields, as_of=as_of), sql.plain), relation)
    return job, *reader.one_row(job)[:2]


def assert_compared(output):
    """The fallbacks give right rows too, and would hide a refusal."""
    assert not any(words in output.warnings for words in ("history", "fresh copy", "digests", "Reading by"))


@by_query_and_export
@pytest.mark.parametrize("keys", [["id"], []], ids=["keyed", "keyless"])
def test_log_based_sends_inserts_updates_and_deletes(tap, table, scratch, route, keys):
    table.execute(THREE_ROWS)
    pipeline = Pipeline(tap, **route, **COMPARING, stream_options={"*": {"primary_keys": keys}})
    pipeline.run()

    table.execute(CHANGES)
    changed, quiet = pipeline.run(), pipeline.run()

    copied = pipeline.destination.values(f"{scratch.dataset}-{table.name}", "id", "name")
    assert copied == [(1, "new"), (3, "old"), (4, "late")]
    assert (len(changed.rows()), quiet.rows()) == (3 if keys else 4, [])
    assert_compared(changed)
    assert_compared(quiet)


@by_query_and_export
def test_incremental_sends_changed_and_late_rows(tap, table, route):
    table.execute(THREE_ROWS)
    first = tap.run(**route)

    table.execute(CHANGES)
    second = tap.run(**route, state=first.state)

    assert sorted(second.column()) == [1, 4]
    assert_compared(second)


def test_a_change_that_was_sent_unsaved_and_then_undone_is_mended(tap, table):
    """The journal leads to the lost run's instant, so one script reads three snapshots."""
    table.execute(THREE_ROWS)
    pipeline = Pipeline(tap, **COMPARING)
    pipeline.run()
    table.execute("UPDATE $.t SET name = 'new' WHERE id = 1")
    pipeline.run(keeps_state=False)

    table.execute("UPDATE $.t SET name = 'old' WHERE id = 1")
    output = pipeline.run()

    assert [(row["id"], row["name"]) for row in output.rows()] == [(1, "old")]
    assert_compared(output)


def test_a_view_is_compared_through_a_table_that_each_run_replaces(tap, table, scratch):
    table.execute("CREATE TABLE $.t_base AS SELECT 1 AS id; CREATE VIEW $.t AS SELECT id FROM $.t_base")
    pipeline = Pipeline(tap, **COMPARING, staging_dataset=scratch.dataset)
    pipeline.run()

    table.execute("INSERT INTO $.t_base VALUES (2)")
    output = pipeline.run()

    assert output.column() == [2]
    assert_compared(output)


def test_a_rebuild_keeps_the_history_and_the_digest_of_every_type(tap, table):
    table.execute(EVERY_TYPE)
    pipeline = Pipeline(tap, **COMPARING, stream_options={"*": {"primary_keys": []}})
    assert pipeline.run().rows()

    table.execute(
        "CREATE TABLE $.t_copy AS SELECT * FROM $.t; CREATE OR REPLACE TABLE $.t AS SELECT * FROM $.t_copy"
    )
    output = pipeline.run()

    assert output.rows() == []
    assert_compared(output)


def test_a_dry_run_gives_the_fields_of_an_earlier_snapshot(scratch, table):
    table.execute("CREATE TABLE $.t AS SELECT STRUCT(1 AS a) AS o")
    reader = scratch.reader()
    _, before, _ = census(reader, table.describe(), Clock())

    table.execute("CREATE OR REPLACE TABLE $.t AS SELECT STRUCT(1 AS a, 2 AS b) AS o, 3 AS c")

    assert leaves.paths(Extractor(reader, sql.plain).fields_at(table.describe(), before)) == ["o.a"]


@pytest.mark.bigquery_only("has collations of its own")
def test_a_change_of_case_is_seen_in_a_column_that_ignores_case(tap, table):
    table.execute("""
        CREATE TABLE $.t (id INT64, name STRING COLLATE 'und:ci', PRIMARY KEY (id) NOT ENFORCED);
        INSERT INTO $.t VALUES (1, 'ann'), (2, 'bob')""")
    pipeline = Pipeline(tap, **COMPARING)
    pipeline.run()

    table.execute("UPDATE $.t SET name = 'Ann' WHERE id = 1")

    assert pipeline.run().column("name") == ["Ann"]


def test_the_clock_serves_as_an_instant_and_so_does_the_later_of_two(scratch, table):
    table.execute(THREE_ROWS)
    relation, reader = table.describe(), scratch.reader()

    _, then, rows = census(reader, relation, Clock())
    table.execute("DELETE FROM $.t WHERE id = 1")

    assert rows == 3
    assert census(reader, relation, Instant(then))[1:] == (then, 3)
    assert census(reader, relation, Clock(3600, not_before=then))[1:] == (then, 3)


@pytest.mark.bigquery_only("counts no bytes")
def test_counting_the_rows_at_an_instant_is_free(scratch, table):
    table.execute(THREE_ROWS)
    relation, reader = table.describe(), scratch.reader()
    _, then, _ = census(reader, relation, Clock())
    table.execute(CHANGES)

    assert census(reader, relation, Instant(then))[0].total_bytes_billed == 0


@pytest.mark.bigquery_only("keeps history for ever")
@pytest.mark.parametrize("days", [1, 8], ids=["before the table", "before the history"])
def test_an_instant_that_is_too_old_is_a_refusal(scratch, table, days):
    table.execute(THREE_ROWS)
    relation = table.describe()

    with pytest.raises(RefusedError):
        census(scratch.reader(), relation, Instant(relation.described_at - dt.timedelta(days)))


def test_a_failed_assertion_is_a_refusal_in_its_own_words(scratch, table):
    table.execute(THREE_ROWS)
    script = Statement(table.spelled("ASSERT (SELECT COUNT(*) FROM $.t) = 4 AS 'Not four'; SELECT 1 AS id"))

    with pytest.raises(RefusedError, match="Not four"):
        scratch.reader().run(script, table.describe())


@pytest.mark.bigquery_only("counts no bytes")
def test_a_variable_prunes_partitions(scratch, table):
    table.execute(DAYS)
    relation, reader = table.describe(), scratch.reader()
    script = table.spelled("""
        DECLARE lowest DATE; SET lowest = (SELECT DATE '2024-01-10');
        SELECT id FROM $.t FOR SYSTEM_TIME AS OF CURRENT_TIMESTAMP()
        WHERE day >= lowest OR day IS NULL OR day > DATE '2024-02-01'""")

    assert 0 < reader.run(Statement(script), relation).total_bytes_processed < relation.size / 5


@pytest.mark.bigquery_only("ignores the cap on bytes")
def test_the_cap_on_bytes_holds_for_a_script_as_a_whole(scratch, table):
    """Each statement is billed the minimum of 10 MiB."""
    table.execute(DAYS)
    script = Statement(
        table.spelled("CREATE TEMP TABLE x AS SELECT id FROM $.t; SELECT MAX(id) AS id FROM x")
    )

    with pytest.raises(TapError, match="Raise maximum_bytes_billed"):
        scratch.reader(maximum_bytes_billed=15 << 20).run(script, table.describe())


def test_the_journal_keeps_the_first_note_under_an_id(scratch, table):
    table.execute(THREE_ROWS)
    journal = Journal(JobRunner(scratch.google), "live-check", table.describe().location)
    job_id = f"tap_bigquery_attempt_{uuid.uuid4().hex}_1"
    attempt = Attempt({0: Seen(dt.datetime(2024, 1, 1, tzinfo=dt.UTC), 3, "abc")})

    assert journal.find(job_id) is None
    assert journal.note(job_id, attempt)
    assert not journal.note(job_id, Attempt())
    assert journal.find(job_id) == attempt


@pytest.mark.bigquery_only("has rules of its own for a table's modification time")
def test_each_kind_of_dml_moves_the_modification_time(table):
    table.execute(THREE_ROWS)
    seen = [table.describe().modified]

    for statement in (*CHANGES.split(";"), "TRUNCATE TABLE $.t"):
        table.execute(statement)
        seen.append(table.describe().modified)

    assert seen == sorted(set(seen))


@pytest.mark.bigquery_only("has no streaming buffer")
def test_streamed_rows_are_in_a_snapshot_and_it_reads_the_same_twice(scratch, table):
    table.execute("CREATE TABLE $.t (id INT64)")
    client, reader = scratch.google.client, scratch.reader()
    assert not client.insert_rows_json(table.reference, [{"id": 1}])
    time.sleep(0 if scratch.is_emulated else 70)
    relation = table.describe()

    _, then, rows = census(reader, relation, Clock(0 if scratch.is_emulated else 60))
    assert not client.insert_rows_json(table.reference, [{"id": 2}])

    assert relation.is_streaming
    assert rows == census(reader, relation, Instant(then))[2] == 1


def test_keys_alone_are_compared_when_a_rebuild_changes_every_row(tap, table):
    rebuild = """
        CREATE OR REPLACE TABLE $.t AS
        SELECT id, TIMESTAMP_SECONDS(id) AS updated_at, {} AS build FROM UNNEST(GENERATE_ARRAY({}, 1000)) AS id"""
    table.execute(rebuild.format(1, 2))
    first = tap.run()

    table.execute(rebuild.format(2, 1))
    second = tap.run(state=first.state)

    assert second.column() == [1]
    assert "_tap_lowest" in second.log
    assert_compared(second)
