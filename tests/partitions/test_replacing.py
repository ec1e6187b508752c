"""An export never deletes a backup that may hold more than it does."""

import json
import re

import pytest

from tests.partitions.support import EARLIER, THREE_DAYS, earlier_export, json_rows


def set_aside(porter):
    return {path.split("/", 2)[2]: content for path, content in porter.stored("_replaced/").items()}


def reasons(output):
    return dict(re.findall(r"Moved (\d+)/.* because (.*)\.", output.warnings))


def test_exporting_again_leaves_nothing_stale_and_destroys_no_only_copy(porter, dataset, decorators):
    porter.create(THREE_DAYS)
    decorators.files_per_export = 2
    porter.run("export")
    expired = porter.stored("20240102/") | porter.stored("_table.json")
    foreign = {"20240103/000000000000.json": json_rows(3, 40)}
    neighbours = {"2024010/x.json": b"1", "2024010100/x.json": b"2", "20240101/_SUCCESS": b"3"}
    porter.put(foreign | neighbours)
    dataset.execute("DELETE FROM $.t WHERE id = 3; INSERT INTO $.t VALUES (5, TIMESTAMP '2024-01-01')")
    decorators.files_per_export = 1

    output = porter.run("export")

    stored = porter.stored()
    assert {path: stored.pop(path) for path in neighbours} == neighbours
    assert (porter.exported_ids("20240101/2"), porter.exported_ids("20240103/")) == ([1, 2, 5], [4])
    assert [path[:8] for path in stored if not path.startswith("_")] == ["20240101", "20240103"]
    assert set_aside(porter) == expired | foreign
    assert reasons(output) == {
        "20240102": "the partition is now empty",
        "20240103": "this command deletes only its own files",
    }


@pytest.mark.parametrize(
    ("first", "second"),
    [([], []), (["--format=avro"], ["--compression=gzip"]), (["--format=parquet"], ["--format=avro"])],
)
def test_a_day_that_lost_rows_keeps_a_backup_that_imports(porter, dataset, first, second):
    """The row that stays grows, so that the files do not shrink. The second day does not change."""
    dataset.execute("""
        CREATE TABLE $.t (id INT64, day DATE, note STRING) PARTITION BY day;
        INSERT INTO $.t VALUES
          (1, '2024-01-01', ''), (2, '2024-01-01', ''), (3, '2024-01-01', ''), (4, '2024-01-02', '')
    """)
    porter.run("export", *first, end="2024-01-02")
    dataset.execute(
        "DELETE FROM $.t WHERE id IN (2, 3); UPDATE $.t SET note = REPEAT('x', 20000) WHERE id = 1"
    )

    output = porter.run("export", *second, end="2024-01-02")

    assert reasons(output) == {"20240101": "the partition fell from 3 rows to 1"}
    aside = re.search(r" to (gs://\S+),", output.warnings)[1]
    porter.run("import", f"-g={aside}", table="before")
    assert porter.ids("before") == [1, 2, 3]


def test_a_backup_with_more_values_or_columns_is_kept(porter, dataset):
    dataset.execute("""
        CREATE TABLE $.t (id INT64, day DATE, note STRING, n INT64) PARTITION BY day;
        INSERT INTO $.t VALUES (1, '2024-01-01', REPEAT('x', 500), 1), (2, '2024-01-02', REPEAT('x', 500), 2)
    """)
    porter.run("export", end="2024-01-02")
    dataset.execute("UPDATE $.t SET note = IF(id = 1, NULL, REPEAT('y', 490)) WHERE TRUE")

    ((blanked, why),) = reasons(porter.run("export", end="2024-01-02")).items()

    assert blanked == "20240101"
    assert re.fullmatch(r"the export fell from 5\d\d bytes to \d\d", why)

    dataset.execute("ALTER TABLE $.t DROP COLUMN n")

    output = porter.run("export", start="2024-01-02", end="2024-01-02")

    assert reasons(output) == {"20240102": "the table no longer has the column n"}
    assert json.loads(set_aside(porter)["_table.json"])["schema"]["fields"][-1]["name"] == "n"


def test_a_backup_that_cannot_be_counted_is_kept(porter, servers):
    """One is damaged, one is too large to download, and one is the whole export behind a killed one."""
    porter.create(THREE_DAYS)
    damaged = {f"20240101/{EARLIER}-000001-of-000001.parquet": b"PAR1 cut short"}
    killed = {"20240103/20210101T000000Z-0123abcd-000001-of-000002.json": json_rows(3, 4)}
    kept = damaged | earlier_export(2, 20) | earlier_export(3, 30, 31)
    porter.put(kept | killed)

    def enlarge(listing):
        for item in listing.get("items", []):
            if f"20240102/{EARLIER}" in item["name"]:
                item["size"] = str(1 << 30)

    servers.gcs.edit(r"GET .*/o$", enlarge)

    why = reasons(porter.run("export"))

    assert set_aside(porter) == kept
    assert why["20240101"].startswith("the two exports cannot be compared")
    assert why["20240102"].startswith("the export fell from 1,073,741,824 bytes")
    assert why["20240103"] == "the partition fell from 2 rows to 1"
    assert not servers.gcs.seen(f"GET .*20240102/{EARLIER}")
    assert porter.exported_ids("2") == [1, 2, 3, 4]
