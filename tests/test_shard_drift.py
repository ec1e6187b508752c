"""Google Analytics gains fields, in new days and in those that it rewrites. Its rows have no key."""

import pytest

from tests.support.command import entry, metadata
from tests.support.destination import Pipeline
from tests.support.time_travel import TruthfulMetadata

BROWSER = ", IF(id = 1, 'lynx', NULL) AS browser"
keyless_and_keyed = pytest.mark.parametrize("keys", [[], ["id", "_sdc_shard_date"]], ids=["keyless", "keyed"])


def day(number, ids, more=""):
    return f"""CREATE OR REPLACE TABLE $.events_2024010{number} AS
        SELECT id, 'secret' AS email, [STRUCT('linux' AS os{more})] AS devices FROM UNNEST({ids}) AS id;"""


@pytest.fixture
def pipeline(tap, dataset):
    tap.config["sharded_tables"] = ["events"]
    dataset.execute(day(1, [1, 2]) + day(2, [1, 2]))
    return Pipeline(tap)


@pytest.fixture
def mirror(pipeline):
    pipeline.tap.config["default_replication_method"] = "LOG_BASED"
    return pipeline


def by_day(rows):
    return sorted((int(row["_sdc_shard_date"][-1]), row["id"]) for row in rows)


def assert_equals_source(pipeline, dataset, *columns, **options):
    source = pipeline.tap.run(default_replication_method="FULL_TABLE", **options).rows()
    columns = ("_sdc_shard_date", "id", *columns)
    expected = sorted((tuple(row.get(name) for name in columns) for row in source), key=repr)
    assert pipeline.destination.values(dataset.stream("events"), *columns) == expected


def test_incremental_sends_again_only_the_rows_with_a_value_in_a_new_field(pipeline, dataset):
    pipeline.run()
    dataset.execute(day(3, [1, 2], BROWSER))
    new_day = pipeline.run()
    dataset.execute(day(2, [1, 2, 3], BROWSER))
    rewritten = pipeline.run()

    assert by_day(new_day.rows()) == [(3, 1), (3, 2)]
    assert by_day(rewritten.rows()) == [(2, 1), (2, 3)]
    assert not any(word in new_day.warnings + rewritten.warnings for word in ("history", "Newly selected"))


def test_log_based_follows_a_new_field_without_a_fresh_copy(mirror, dataset):
    mirror.run()
    dataset.execute(day(3, [1, 2], BROWSER))
    new_day = mirror.run()
    dataset.execute(day(2, [1, 3], BROWSER))
    rewritten = mirror.run()

    assert by_day(new_day.rows()) == [(3, 1), (3, 2)]
    assert_equals_source(mirror, dataset)
    assert not new_day.warnings + rewritten.warnings
    assert not mirror.run().rows()


@keyless_and_keyed
def test_log_based_follows_a_shard_that_loses_a_field(mirror, dataset, keys):
    mirror.tap.config["stream_options"] = {"*": {"primary_keys": keys}}
    dataset.execute(day(2, [1, 2], BROWSER))
    mirror.run()
    dataset.execute(day(2, [1]))

    output = mirror.run()

    assert_equals_source(mirror, dataset, "email")
    assert "lynx" not in str(mirror.destination.values(dataset.stream("events"), "devices"))
    assert not output.warnings


@keyless_and_keyed
def test_log_based_leaves_no_old_row_when_the_selection_or_a_map_changes(mirror, dataset, servers, keys):
    dataset.execute(day(3, [1, 2], BROWSER))
    tables = TruthfulMetadata(servers, dataset)
    mirror.tap.config |= {"stream_options": {"*": {"primary_keys": keys}}, "skip_unchanged_tables": True}
    catalog = mirror.tap.discover()
    browser = metadata(entry(catalog, "events"), "devices", "browser")
    browser["selected"] = False
    mirror.run(catalog=catalog)
    browser["selected"] = True
    mirror.run(catalog=catalog, keeps_state=False)
    tables.write("events_20240103", "DELETE FROM $.events_20240103 WHERE id = 2")

    selected = mirror.run(catalog=catalog)

    assert {number for number, _ in by_day(row for row in selected.rows() if row["devices"])} == {3}
    assert_equals_source(mirror, dataset, "email")
    assert "lynx" in str(mirror.destination.values(dataset.stream("events"), "devices"))
    removal = {"stream_maps": {"*": {"email": None}}}
    mirror.run(catalog=catalog, **removal)
    assert_equals_source(mirror, dataset, "email", "devices", **removal)
    assert not mirror.run(catalog=catalog, **removal).rows()


def test_a_mask_that_a_run_with_a_lost_state_lifted_is_put_back(mirror, dataset):
    mirror.tap.config["stream_options"] = {"*": {"primary_keys": ["id", "_sdc_shard_date"]}}
    mask = {"stream_maps": {"*": {"email": "'hidden'"}}}
    mirror.run(**mask)
    mirror.run(keeps_state=False)

    mirror.run(**mask)

    assert mirror.destination.values(dataset.stream("events"), "email") == [("hidden",)] * 4
