"""Folders as Spark, notebooks and exports leave them, and files whose columns differ."""

import json
import os
import sys

import pyarrow.dataset
import pytest

from tests.files.test_avro_and_parquet import avro, parquet
from tests.support.command import metadata

WRITERS = {
    "delimited": lambda row: f"{','.join(row)}\n{','.join(row.values())}\n",
    "jsonl": json.dumps,
    "parquet": lambda row: parquet({name: [value] for name, value in row.items()}),
    "avro": lambda row: avro(dict.fromkeys(row, "string"), [row]),
}


def own(rows):
    return [{name: row[name] for name in row if not name.startswith("_sdc_")} for row in rows]


def test_a_data_lake_is_read_as_pyarrow_reads_it(files):
    table = pyarrow.table({"id": [1, 2, 3], "country": ["DE", "a/b é=", None], "month": ["01", "02", "02"]})
    keys = pyarrow.dataset.partitioning(table.select(["country", "month"]).schema, flavor="hive")
    pyarrow.dataset.write_dataset(table, files.data, format="parquet", partitioning=keys)
    copy = parquet({"id": [9]})
    for name in (
        *(".ipynb_checkpoints/a.parquet", "country=DE/_temporary/0/a.parquet", "_metadata", "_SUCCESS"),
        *("a.parquet.tmp", "a.parquet._COPYING_", "~$a.parquet", "country=DE/.a.parquet.crc"),
    ):
        files.write(name, copy)
    files.config["file_type"] = "parquet"
    assert sorted(files.rows(), key=lambda row: row["id"]) == table.to_pylist()
    assert files.rows(file_path=f"{files.data}/country=DE/_temporary/") == [{"id": 9}]


@pytest.mark.parametrize("file_type", WRITERS)
def test_folder_columns_and_names_in_another_case(files, file_type):
    files.config["file_type"] = file_type
    rows = {
        "_year=2024/1.csv": {"id": "1", "name": "Ann"},
        "_year=2025/2.csv": {"id": "2", "name": "Bob"},
        "_YEAR=2026/3.csv": {"ID": "3", "Name": "Cy"},
        "4.csv": {"NAME": "Di", "Id": "4"},
        "_year=1/5.csv": {"id": "5", "_year": "own"},
    }
    expected = [
        {"id": "1", "name": "Ann", "_year": "2024"},
        {"id": "2", "name": "Bob", "_year": "2025"},
        {"id": "3", "name": "Cy", "_year": "2026"},
        {"id": "4", "name": "Di", "_year": None},
        {"id": "5", "name": None, "_year": "own"},
    ]
    for time, (name, row) in enumerate(rows.items(), 1):
        files.write(name, WRITERS[file_type](row), modified=time)
        if time == 1:
            catalog = files.discover()
    output = files.run(catalog=catalog)
    assert own(output.rows()) == files.rows() == expected
    assert output.schema()["_year"] == {"type": ["string", "null"]}
    (warning,) = output.lines("WARNING")
    assert "5.csv: its own _year is sent" in warning


def test_names_that_differ_only_in_case_within_a_file_stay_apart(files):
    files.write("1.csv", "id,a,A\n1,secret,y\n", modified=1)
    files.write("2.csv", "id,a\n2,secret\n", modified=2)
    catalog = files.discover()
    metadata(catalog["streams"][0], "a")["selected"] = False
    assert own(files.run(catalog=catalog).rows()) == [{"id": "1", "A": "y"}, {"id": "2", "A": None}]


def test_a_catalog_that_kept_the_spaces_of_a_header_still_fits(files):
    files.write("a.csv", "id, name\n1, Ann\n")
    catalog = json.loads(json.dumps(files.discover()).replace('"name"', '" name"'))
    assert own(files.run(catalog=catalog).rows()) == [{"id": "1", " name": "Ann"}]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_name_that_is_not_utf_8(files):
    files.write(os.fsdecode(b"city=K\xf6ln/a.csv"), "id\n1\n")
    assert files.rows_by_file() == {r"city=K\xf6ln/a.csv": [{"id": "1", "city": r"K\xf6ln"}]}


def test_only_the_newest_whole_export_of_a_partition_is_read(files):
    old, new = "20240301T020000Z-5f3a9c1e", "20240302T020000Z-0a0a0a0a"
    exported = {
        f"20240101/{old}-000001-of-000001": 1,
        f"20240101/{new}-000001-of-000002": 0,
        f"20240102/{old}-000002-of-000002": 0,
        f"20240102/{new}-000001-of-000002": 2,
        f"20240102/{new}-000002-of-000002": 3,
        f"20240103/{new}-000001-of-000002": 0,
        f"_replaced/{new}/20240102/{old}-000001-of-000001": 0,
    }
    for name, number in exported.items():
        files.write(f"{name}.json", json.dumps({"id": number}), modified=1)
    output = files.run(file_type="jsonl")
    assert output.column() == [1, 2, 3]
    assert "20240103/, which is unfinished" in output.warnings
