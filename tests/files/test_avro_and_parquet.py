import datetime as dt
import gzip
import io
import struct
import uuid
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.avro import avro_file
from tests.support.command import metadata

MOMENT, MOMENT_TEXT = dt.datetime(2024, 1, 2, tzinfo=dt.UTC), "2024-01-02T00:00:00.000000+00:00"
HUGE = Decimal("578960446186580977117854925043439539266.34992332820282019728792003956564819967")


def parquet(columns):
    sink = io.BytesIO()
    pq.write_table(pa.table(columns), sink)
    return sink.getvalue()


def avro(types, rows, codec="deflate"):
    fields = [{"name": name, "type": kind} for name, kind in types.items()]
    return avro_file({"type": "record", "name": "Row", "fields": fields}, rows, codec)


def check_both_strategies(files, file_type, cases):
    expected = [{name: case[2] for name, case in cases.items()}, dict.fromkeys(cases)]
    assert files.rows(file_type=file_type) == expected
    enveloped = files.rows(file_type=file_type, **{f"{file_type}_type_coercion_strategy": "envelope"})
    assert enveloped == [{"record": row} for row in expected]


def test_parquet_types(files):
    cases = {
        "u64": (pa.uint64(), 2**64 - 1, 2**64 - 1),
        "decimal": (pa.decimal128(38, 9), Decimal("1e-9"), Decimal("1e-9")),
        "zoned": (pa.timestamp("ms", "Asia/Tokyo"), MOMENT, MOMENT_TEXT),
        "whole_ns": (pa.timestamp("ns", "UTC"), MOMENT, MOMENT_TEXT),
        "ns": (pa.timestamp("ns"), 1, "1970-01-01T00:00:00.000000001"),
        "time": (pa.time32("ms"), 1000, "00:00:01"),
        "duration": (pa.duration("ms"), 1500, "PT1.5S"),
        "bytes": (pa.binary(1), b"\xff", "ff"),
        "uuid": (pa.uuid(), uuid.UUID(int=1).bytes, str(uuid.UUID(int=1))),
        "json": (pa.json_(), "{\n}", "{\n}"),
        "category": (pa.dictionary(pa.int8(), pa.string()), "x", "x"),
        "map": (pa.map_(pa.int32(), pa.string()), [(1, "a"), (2, None)], {"1": "a", "2": None}),
        "nested": (
            pa.large_list(pa.struct({"a": pa.large_string()})),
            [{"a": "b"}, None],
            [{"a": "b"}, None],
        ),
        "nothing": (pa.null(), None, None),
    }
    columns = {name: pa.array([value, None], kind) for name, (kind, value, _) in cases.items()}
    files.write("a.parquet.gz", gzip.compress(parquet(columns)))
    check_both_strategies(files, "parquet", cases)


def test_avro_types(files):
    inner = {"type": "record", "name": "Inner", "fields": [{"name": "row", "type": ["null", "Inner"]}]}
    duration = {"type": "fixed", "name": "Span", "size": 12, "logicalType": "duration"}
    cases = {
        "long": (["long"], 2**63 - 1, 2**63 - 1),
        "huge": ([{"type": "bytes", "logicalType": "decimal", "precision": 77, "scale": 38}], HUGE, HUGE),
        "moment": ([{"type": "long", "logicalType": "timestamp-millis"}], MOMENT, MOMENT_TEXT),
        "enum": ([{"type": "enum", "name": "Enum", "symbols": ["A"]}], "A", "A"),
        "year": ([duration], struct.pack("<III", 12, 0, 0), "P12M"),
        "span": (["Span"], struct.pack("<III", 1, 2, 3500), "P1M2DT3.5S"),
        "union": (["long", "bytes"], b"\xff", "ff"),
        "map": ([{"type": "map", "values": "Enum"}], {"k": "A"}, {"k": "A"}),
        "recursive": ([{"type": "array", "items": inner}], *[[{"row": {"row": None}}]] * 2),
    }
    rows = [{name: case[1] for name, case in cases.items()}, dict.fromkeys(cases)]
    files.write(
        "a.avro.gz", gzip.compress(avro({name: ["null", *case[0]] for name, case in cases.items()}, rows))
    )
    check_both_strategies(files, "avro", cases)


def test_avro_codecs(files):
    codecs = ["null", "deflate", "snappy", "zstandard", "bzip2", "xz"]
    for codec in codecs:
        files.write(codec, avro({"id": "long"}, [{"id": 1}], codec))
    assert files.rows_by_file(file_type="avro") == {codec: [{"id": 1}] for codec in codecs}


@pytest.mark.parametrize("file_type", ["avro", "parquet"])
def test_a_date_in_the_year_10000_names_its_column(files, file_type):
    day = 2_932_897
    contents = {
        "parquet": parquet({"id": [1], "due": pa.array([day], pa.date32())}),
        "avro": avro({"id": "long", "due": {"type": "int", "logicalType": "date"}}, [{"id": 1, "due": day}]),
    }
    files.write("a", contents[file_type])
    assert "data/a, column due: a date is outside the years 1 to 9999" in files.fail(file_type=file_type)


def test_files_whose_types_differ(files):
    files.write("1", parquet({"n": [2**62], "m": [1], "s": [{"a": 1}], "t": [MOMENT]}), modified=1)
    files.write("2", parquet({"n": [Decimal("0.1")], "m": ["x"], "s": [{"b": 2}], "t": ["soon"]}), modified=2)
    assert files.rows(file_type="parquet") == [
        {"n": 2**62, "m": 1, "s": {"a": 1, "b": None}, "t": MOMENT_TEXT},
        {"n": Decimal("0.1"), "m": "x", "s": {"a": None, "b": 2}, "t": "soon"},
    ]


def test_deselected_fields_stay_out(files):
    files.config["file_type"] = "parquet"
    files.write("1", parquet({"secret": ["hidden"], "s": [{"a": 1, "b": "hidden"}]}))
    files.write("2", parquet({"secret": ["hidden"]}))
    catalog = files.discover()
    for path in (["secret"], ["s", "b"]):
        metadata(catalog["streams"][0], *path)["selected"] = False
    output = files.run(catalog=catalog)
    assert output.column("s") == [{"a": 1}, None]
    assert b"hidden" not in output.stdout


@pytest.mark.parametrize("file_type", ["avro", "parquet"])
def test_damaged_and_oversized_files_are_refused(files, file_type):
    def made(texts):
        return (
            parquet({"a": texts})
            if file_type == "parquet"
            else avro({"a": "string"}, [{"a": t} for t in texts])
        )

    files.write("a", made(["x", "y"])[:-20])
    assert f"data/a as {file_type}" in files.fail(file_type=file_type)
    files.write("a", made(["x", "y" * (33 << 20)]))
    assert "row 2: a row is over the limit" in files.fail(file_type=file_type)


def test_flattening_when_the_new_files_lack_an_object(files):
    files.config |= {"file_type": "parquet", "flattening_enabled": True, "flattening_max_depth": 2}
    files.write("1", parquet({"id": [1], "s": [{"t": {"a": 1}}]}), modified=1)
    catalog = files.discover()
    first = files.run(catalog=catalog)
    files.write("2", parquet({"id": [2]}), modified=2)
    second = files.run(catalog=catalog, state=first.state)
    assert (first.column("s__t__a"), second.column("s__t__a")) == ([1], [None])
    assert second.schema() == first.schema()
