"""Each version of each file is sent once, whatever its date."""

import json
import time

import pytest

from tests.files.conftest import MANY_ROWS
from tests.files.test_avro_and_parquet import parquet
from tests.support.command import metadata

DAY = 1_704_067_200  # 2024-01-01
MIDNIGHT = "2024-01-01T00:00:00.000000+00:00"


def merged(old, new):
    """As Meltano stores a state."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return old | {key: merged(old.get(key), value) for key, value in new.items()}


def test_a_file_is_sent_once_whatever_its_date(files):
    files.write("before the start.csv", "id,gone\n0,x\n", modified=DAY - 1000)
    path = files.write("b.csv", "id\n1\n", modified=DAY)
    catalog = files.discover()
    first = files.run(catalog=catalog, start_date="2023-12-31T23:50:00Z")
    assert first.rows() == [
        {
            "id": "1",
            "gone": None,
            "_sdc_file_name": str(path),
            "_sdc_line_number": 1,
            "_sdc_last_modified": MIDNIGHT,
        }
    ]
    files.write("moved in.csv", "id\n2\n", modified=DAY - 100)
    files.write("a.csv", "id,new\n3,x\n", modified=DAY)
    files.write("future.csv", "id\n4\n", modified=time.time() + 10**6)
    second = files.run(catalog=catalog, state=first.state)
    assert second.column() == ["2", "3", "4"]
    assert second.bookmark == MIDNIGHT
    assert "left out: new" in second.warnings
    files.write("b.csv", "id\n5\n", modified=DAY - 50)
    assert files.run(catalog=catalog, state=second.state, start_date="2023-01-01").column() == ["0", "5"]


def test_a_state_of_format_1_sends_nothing_again(files):
    for name, modified in {"old": DAY - 1, "tie": DAY, "future": 4_102_444_800}.items():
        files.write(f"{name}.csv", "id\n1\n", modified=modified)
    # What release 1.0.0 wrote for these files.
    read = {f"{files.data}/tie.csv": "af339420b876", f"{files.data}/future.csv": "6b1723c493a6"}
    saved = {"replication_key": "_sdc_last_modified", "replication_key_value": MIDNIGHT, "files_read": read}
    state = {"bookmarks": {"file": saved}}
    upgraded = files.run(state=state)
    assert upgraded.rows() == []
    files.write("late.csv", "id\n2\n", modified=DAY - 5)
    assert files.run(state=merged(state, upgraded.state)).column() == ["2"]


def test_a_bookmark_that_is_set_back_by_hand_counts(files):
    for day in range(3):
        files.write(f"{day}.csv", f"id\n{day}\n", modified=DAY + (day - 1) * 86_400)
    state = merged(files.run().state, {"bookmarks": {"file": {"replication_key_value": MIDNIGHT}}})
    assert files.run(state=state).column() == ["1", "2"]
    state["bookmarks"]["file"]["files_sent"] = ["x"]
    assert "The state is damaged" in files.fail(state=state)


def test_the_state_is_small_and_forgets_deleted_files_but_not_an_absent_folder(files):
    paths = [files.write(f"{n % 7}/{n}.csv", f"id\n{n}\n{n}\n", modified=DAY + n) for n in range(2500)]
    output = files.run()
    assert [(row["_sdc_file_name"], row["_sdc_line_number"], row["id"]) for row in output.rows()] == [
        (str(path), line, path.stem) for path in paths for line in (1, 2)
    ]
    assert 2 <= len(output.of_type("STATE")) <= 4
    assert len(json.dumps(output.state)) < 15 * len(paths)
    absent = files.run(state=output.state, file_path="absent", fail_when_no_files_found=False)
    assert absent.state == output.state
    for path in paths[1:]:
        path.unlink()
    pruned = files.run(state=output.state)
    assert pruned.rows() == []
    assert len(json.dumps(merged(output.state, pruned.state))) < 1000


def test_without_a_catalog_the_state_stands_in_for_the_old_files(files):
    files.config["file_type"] = "parquet"
    old = files.write("1", parquet({"id": [1], "s": [{"a": 1.5}]}), modified=DAY)
    first = files.run()
    files.write("1", b"x" * old.stat().st_size, modified=DAY)
    files.write("2", parquet({"ID": [2], "new": [True]}))
    second = files.run(state=first.state)
    assert [(row["id"], row["s"], row["new"]) for row in second.rows()] == [(2, None, True)]
    assert second.schema()["s"] == first.schema()["s"]
    assert "data/1 as parquet" in files.fail(state=second.state, compression="none")


def test_the_files_before_a_failed_one_are_saved(files):
    files.write("a.csv", "id,x\n1,x\n", modified=DAY)
    files.write("b.csv", "id,x\n2,x\n3\n", modified=DAY)
    failed = files.run(status=1)
    assert failed.column() == ["1"]
    files.write("b.csv", "id,x\n2,x\n3,x\n", modified=DAY)
    assert files.run(state=failed.state).column() == ["2", "3"]


@pytest.mark.parametrize("change", ["overwritten", "growing"])
def test_a_file_that_changes_while_it_is_read(files, change):
    path = files.write("a.csv", MANY_ROWS + "12", modified=DAY)

    def write():
        with path.open("r+" if change == "overwritten" else "a") as file:
            file.write(MANY_ROWS.replace("1", "2") if change == "overwritten" else "345\n6")

    failed = files.run_with(write)
    assert failed.status == 1
    assert "a.csv changed while it was being read" in failed.errors
    assert set(failed.column()) == {"1" * 2000}
    assert failed.state["bookmarks"]["file"]["files_sent"]["versions"] == ""


@pytest.mark.parametrize(
    ("file_type", "good", "stranger"),
    [
        pytest.param("delimited", "id,x\n1,2\n", "2,Ann\n", id="a row taken for a header"),
        pytest.param("jsonl", '{"id":1,"x":2}', '{"error":"denied"}', id="jsonl"),
        pytest.param("parquet", parquet({"id": [1], "x": [2]}), parquet({"y": [1]}), id="parquet"),
    ],
)
def test_a_file_with_none_of_the_catalogs_columns_fails_and_stays_unread(files, file_type, good, stranger):
    files.config["file_type"] = file_type
    files.write("a.csv", good, modified=DAY)
    catalog = files.discover()
    metadata(catalog["streams"][0], "x")["selected"] = False
    files.write("b.csv", stranger, modified=DAY + 1)
    failed = files.run(catalog=catalog, status=1)
    assert "b.csv has none of the catalog's columns" in failed.errors
    assert len(failed.rows()) == 1
    assert "b.csv has none" in files.fail(catalog=catalog, state=failed.state)
