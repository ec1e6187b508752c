"""Scripts, claimed job ids, unknown counts and the kinds of failure, which the strategies depend on."""

import contextlib
import datetime as dt
import decimal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from grpc import StatusCode

from tap_bigquery.bigquery import failures, listing, pace, types
from tap_bigquery.bigquery.clients import Google
from tap_bigquery.bigquery.jobs import JobRunner
from tap_bigquery.bigquery.reader import Reader, estimated_bytes
from tap_bigquery.bigquery.statement import Statement
from tap_bigquery.bigquery.storage_read import StorageRead
from tap_bigquery.config.settings import Settings
from tap_bigquery.errors import TapError
from tests.support.http_server import failed_job, refusal


@pytest.fixture
def google(tap):
    made = Google(Settings.from_config(tap.config | {"retry_seconds": 2}))
    with contextlib.closing(made.http):
        yield made


@pytest.fixture
def reader(google):
    return Reader(google, JobRunner(google), StorageRead(google), "stream")


@pytest.fixture
def table(google, dataset):
    dataset.execute("CREATE TABLE $.t AS SELECT 1 AS id")
    return google.describe(google.dataset(dataset.name).table("t"))


SCRIPT = Statement(
    "CREATE TEMP TABLE x AS SELECT 7 AS id; SELECT 'b' AS other, id, 'a' AS _sdc_row_id FROM x"
)


@pytest.mark.parametrize("has_storage_read", [True, False])
def test_a_script_gives_the_wanted_columns_of_its_last_statement(reader, table, servers, has_storage_read):
    results = {}

    def keep_the_result_from_the_script(job):
        results["table"] = job["configuration"]["query"].pop("destinationTable", results.get("table"))

    servers.api.edit("POST .*/jobs$|GET .*/jobs/", keep_the_result_from_the_script)
    servers.api.edit(
        "GET .*/jobs$",
        lambda listed: [
            child["configuration"]["query"].update(destinationTable=results["table"])
            for child in listed["jobs"]
            if child["statistics"]["query"]["statementType"] == "SELECT"
        ],
    )
    if not has_storage_read:
        servers.read.before_session = lambda _: (StatusCode.UNIMPLEMENTED, "unknown service")
    fields = types.arrow_schema([{"name": "_sdc_row_id", "type": "STRING"}, {"name": "id", "type": "INT64"}])

    result = reader.query(SCRIPT, table, fields, ordered=True)

    assert [row for batch in result.batches for row in batch.to_pylist()] == [{"_sdc_row_id": "a", "id": 7}]
    assert bool(servers.read.reads) == has_storage_read


def test_a_small_result_comes_as_python_values(reader, table):
    select = "SELECT n, NUMERIC '100.50' AS d, [TIMESTAMP '2024-01-01'] AS t FROM UNNEST([1, NULL]) AS n"

    first, second = reader.rows_of(reader.run(Statement(select), table))

    assert first == (1, decimal.Decimal("100.5"), [dt.datetime(2024, 1, 1, tzinfo=dt.UTC)])
    assert (second[0], str(second[1])) == (None, "100.5")


def test_a_description_is_dated_by_the_servers_clock(google, table, servers):
    def in_another_year(request):
        reply = request.forward()
        reply.headers["Date"] = "Wed, 01 Jan 2031 12:00:00 GMT"
        return reply

    servers.api.on("GET .*/tables/t$", in_another_year)
    noon = dt.datetime(2031, 1, 1, 12, tzinfo=dt.UTC)

    assert noon - dt.timedelta(minutes=5) < google.describe(table.reference).described_at < noon


def test_a_job_id_belongs_to_whoever_claims_it_first(google, dataset, servers):
    jobs, job_id = JobRunner(google), f"claim_{dataset.name}"
    assert jobs.find(job_id, "US") is None
    assert len(servers.api.seen("GET .*/jobs/")) == 1

    jobs.claim(job_id, "SELECT 1 AS first", "US", {"a": "b"})

    assert jobs.claim(job_id, "SELECT 2 AS second", "US", {}).query == "SELECT 1 AS first"
    assert jobs.find(job_id, "US").labels == {"a": "b"}
    servers.api.on("GET .*/jobs/", refusal(403, "accessDenied", "Permission bigquery.jobs.get denied"))
    with pytest.raises(failures.DeniedError):
        jobs.find(job_id, "US")
    with pytest.raises(failures.DeniedError):
        jobs.claim(job_id, "SELECT 3 AS third", "US", {})


def test_a_withheld_count_of_bytes_is_unknown_not_zero(reader, table, servers):
    select = Statement("SELECT 1 AS id")
    reader.run(select, table)
    assert (reader.billed_bytes, estimated_bytes(reader.dry_run(select, "US"))) == (0, 0)

    servers.api.edit("POST .*/jobs$|GET .*/jobs/", lambda job: job.update(statistics={"query": {}}))
    reader.run(select, table)

    assert (reader.billed_bytes, estimated_bytes(reader.dry_run(select, "US"))) == (None, None)
    assert "unknown" in reader.spell_bill()


def test_streams_that_describe_their_shards_at_once_share_one_pace(google, table, servers):
    waiting, most, crowded = [], [], threading.Event()

    def hold(request):
        waiting.append(request)
        most.append(len(waiting))
        if len(waiting) > pace.AT_ONCE:
            crowded.set()
        crowded.wait(1)
        waiting.pop()
        return {"tableReference": table.reference.to_api_repr()}

    servers.api.on("GET .*/tables/t$", hold)
    with ThreadPoolExecutor(12) as streams:
        list(streams.map(lambda _: listing.paced_map(google.describe, [table.reference] * 4), range(12)))

    assert len(most) == 48
    assert 1 < max(most) <= pace.AT_ONCE


FORBIDDEN = "Time travel on table t is forbidden as it has (or has had) row access policies"
TOO_OLD = "Invalid snapshot time 1 for table t. Cannot read before 2"


def test_a_finished_job_is_judged_by_its_reason(reader, table, servers):
    for reason, words, kind, remedy in [
        ("accessDenied", FORBIDDEN, failures.RefusedError, ""),
        ("invalid", TOO_OLD, failures.RefusedError, ""),
        ("notFound", "Invalid time travel timestamp 1 for table t", failures.RefusedError, ""),
        ("bytesBilledLimitExceeded", "Query exceeded limit for bytes billed: 1", TapError, "maximum_bytes_billed"),
        ("invalidQuery", "Query error: Query exceeded limit for bytes billed: 1", TapError, "maximum_bytes_billed"),
        ("timeout", "Job timed out after 6 hours", TapError, "Read less"),
        ("stopped", "Job execution was cancelled", TapError, "cancelled the job"),
        ("quotaExceeded", "Custom quota exceeded: QueryUsagePerDay", TapError, "refill"),
        ("aReasonYetToCome", "No", TapError, ""),
        ("responseTooLarge", "Response too large to return", failures.TooLargeError, "staging_dataset"),
        ("accessDenied", "Access Denied: Table t: no permission to query", failures.DeniedError, "dataViewer"),
    ]:  # fmt: skip
        servers.api.reset()
        servers.api.on("POST .*/jobs$", failed_job(reason, words))

        with pytest.raises(TapError) as raised:
            reader.run(Statement("SELECT 1 AS id"), table)

        assert type(raised.value) is kind, words
        assert str(raised.value).startswith(words)
        assert remedy in str(raised.value)
        assert len(servers.jobs) == 1


def test_a_failed_assertion_and_a_refused_session_keep_bigquerys_words(reader, table, servers):
    with pytest.raises(failures.RefusedError, match="id 7 repeats"):
        reader.run(Statement("ASSERT FALSE AS 'id 7 repeats'; SELECT 1 AS id"), table)

    for failure in [
        (StatusCode.PERMISSION_DENIED, FORBIDDEN),
        (StatusCode.INTERNAL, TOO_OLD),
        (StatusCode.FAILED_PRECONDITION, "The table has un-applied upsert data that is not fresh enough"),
        (StatusCode.UNIMPLEMENTED, "Type INTERVAL is not supported"),
        (StatusCode.INVALID_ARGUMENT, "Cannot query over t without a filter for partition elimination"),
    ]:
        servers.read.before_session = lambda _, failure=failure: failure
        with pytest.raises(failures.RefusedError) as raised:
            reader.open_table(table, table.fields)
        assert str(raised.value) == f"{failure[1]}."
