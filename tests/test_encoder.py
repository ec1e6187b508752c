"""The columnar encoder against a plain per-value reference, on random nested schemas."""

import datetime as dt
import decimal
import itertools
import json
import math
import random
import struct
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import benchmarks.launcher
from tap_bigquery import arrays
from tap_bigquery.bigquery.conform import conform
from tap_bigquery.bigquery.types import arrow_schema
from tap_bigquery.output.encoding.encoder import encode_lines, encode_values
from tap_bigquery.output.spelling import Speller
from tests.support.command import Command

EXACT = decimal.Context(prec=100)
CHARACTERS = [
    "a",
    "Z",
    " ",
    "!",
    "#",
    '"',
    "\\",
    "/",
    "\x00",
    "\x1f",
    "\x7f",
    "\n",
    "\t",
    "é",
    "\u2028",
    "😀",
]


def moment(rng):
    start = dt.datetime.fromisoformat("0001-01-01")
    value = start + dt.timedelta(microseconds=rng.randrange(3_652_059 * 86_400 * 10**6))
    return rng.choice([value, value, value.replace(microsecond=0), start, start.replace(year=9999)])


def number(rng, most_digits, scale):
    digits = rng.choice([1, scale, 12, 19, most_digits])
    unscaled = rng.choice([0, 2**63, rng.randrange(10**digits), rng.randrange(1000) * 10**scale])
    return decimal.Decimal(unscaled * rng.choice([1, -1])).scaleb(-scale, EXACT)


def double(rng):
    any_bits = struct.unpack("d", rng.randbytes(8))[0]
    whole = float(rng.randrange(10 ** rng.randrange(1, 23)))
    return rng.choice(
        [any_bits, whole, -whole, rng.random(), -0.0, 1e10, 9999999999.0, math.inf, -math.inf, math.nan]
    )


def duration(months, days, nanoseconds):
    def part(count, unit):
        return f"{count}{unit}" if count else ""

    def toward_zero(count, size):
        return int(decimal.Decimal(count) // size), int(decimal.Decimal(count) % size)

    years, months = toward_zero(months, 12)
    hours, rest = toward_zero(nanoseconds, 3600 * 10**9)
    minutes, rest = toward_zero(rest, 60 * 10**9)
    time = (
        part(hours, "H")
        + part(minutes, "M")
        + (f"{decimal.Decimal(rest).scaleb(-9).normalize():f}S" if rest else "")
    )
    text = part(years, "Y") + part(months, "M") + part(days, "D") + (f"T{time}" if time else "")
    return f"P{text or 'T0S'}"


def digits(value):
    text = f"{value.normalize(EXACT):f}" if value else "0"
    return text if "." in text else f"{text}.0"


# The Arrow type that Storage Read sends, a random value, and its JSON.
SCALARS = {
    "INT64": (pa.int64(), lambda rng: rng.choice([0, -(2**63), 2**63 - 1, rng.randrange(-999, 10**12)]), str),
    "FLOAT64": (pa.float64(), double, lambda value: repr(value) if math.isfinite(value) else "null"),
    "NUMERIC": (pa.decimal128(38, 9), lambda rng: number(rng, 38, 9), digits),
    "BIGNUMERIC": (pa.decimal256(76, 38), lambda rng: number(rng, 76, 38), digits),
    "BOOL": (pa.bool_(), lambda rng: rng.random() < 0.5, json.dumps),
    "STRING": (pa.string(), lambda rng: "".join(rng.choices(CHARACTERS, k=rng.randrange(6))), json.dumps),
    "GEOGRAPHY": (pa.string(), lambda rng: f"POINT({rng.randrange(90)} 1)", json.dumps),
    "BYTES": (pa.binary(), lambda rng: rng.randbytes(rng.randrange(5)), lambda value: f'"{value.hex()}"'),
    "TIMESTAMP": (
        pa.timestamp("us", "UTC"),
        moment,
        lambda value: f'"{value.isoformat(timespec="microseconds")}+00:00"',
    ),
    "DATETIME": (pa.timestamp("us"), moment, lambda value: f'"{value.isoformat(timespec="microseconds")}"'),
    "DATE": (pa.date32(), lambda rng: moment(rng).date(), lambda value: f'"{value.isoformat()}"'),
    "TIME": (pa.time64("us"), lambda rng: moment(rng).time(), lambda value: f'"{value.isoformat()}"'),
    "INTERVAL": (
        pa.month_day_nano_interval(),
        lambda rng: tuple(rng.choice([0, rng.randrange(-limit, limit)]) for limit in (99, 99, 10**14)),
        lambda value: f'"{duration(*value)}"',
    ),
}


def random_fields(rng, depth):
    fields = []
    for index in range(rng.randint(1, 6)):
        field = {
            "name": f"{rng.choice(['c', 'a b', 'é', '%s', '<&>'])}{index}",
            "type": rng.choice(list(SCALARS)),
        }
        if depth < 3 and rng.random() < 0.3:
            field |= {"type": "STRUCT", "fields": random_fields(rng, depth + 1)}
        fields.append(
            field
            | {
                "mode": rng.choice(["NULLABLE", "NULLABLE", "REPEATED"]),
                "nulls": rng.choice([0, 0.3, 0.3, 1]),
            }
        )
    return fields


def wire_type(field):
    inner = (
        pa.struct([(f["name"], wire_type(f)) for f in field["fields"]])
        if "fields" in field
        else SCALARS[field["type"]][0]
    )
    return pa.list_(inner) if field["mode"] == "REPEATED" else inner


def random_value(rng, field):
    if rng.random() < field["nulls"]:
        return None
    if field["mode"] == "REPEATED":
        return [random_value(rng, field | {"mode": "NULLABLE"}) for _ in range(rng.randrange(4))]
    if "fields" in field:
        return {child["name"]: random_value(rng, child) for child in field["fields"]}
    return SCALARS[field["type"]][1](rng)


def reference(value, field):
    if field["mode"] == "REPEATED":
        return f"[{','.join(reference(item, field | {'mode': 'NULLABLE'}) for item in value or [])}]"
    if value is None:
        return "null"
    if "fields" in field:
        return f"{{{','.join(json.dumps(f['name']) + ':' + reference(value[f['name']], f) for f in field['fields'])}}}"
    return SCALARS[field["type"]][2](value)


def tokens(line):
    """Tells 3 from 3.0, 0.0 from -0.0 and 1e-9 from 0.000000001 where the digits are exact."""

    def real(text):
        value = decimal.Decimal(text)
        return "real", value, value.is_signed()

    return json.loads(line, parse_float=real, object_pairs_hook=list)


def encoded(batch, row):
    batch = conform(batch, arrow_schema(row["fields"]))
    spell = Speller(decimals_as_text=False)
    layout = encode_lines(pa.record_batch(list(map(spell, batch.columns)), batch.schema.names))
    *lines, rest = b"".join(arrays.contents(part).to_pybytes() for part in layout.parts()).split(b"\n")
    assert rest == b""
    return [tokens(line) for line in lines]


@pytest.mark.parametrize("seed", range(8))
def test_encoder_equals_the_reference(seed):
    rng = random.Random(seed)
    for _ in range(60):
        row = {"type": "STRUCT", "mode": "NULLABLE", "nulls": 0, "fields": random_fields(rng, 0)}
        values = [random_value(rng, row) for _ in range(rng.randint(1, 40))]
        start = rng.randrange(len(values))
        stop = rng.randint(start + 1, len(values))
        batch = pa.RecordBatch.from_struct_array(pa.array(values, wire_type(row)))[start:stop]

        assert encoded(batch, row) == [tokens(reference(value, row)) for value in values[start:stop]]


NEW_YEAR = dt.datetime.fromisoformat("1970-01-01")
# Values that are close together, or have few digits, take shorter ways than the rest.
NARROW = [
    ("INT64", lambda rng: 2**63 - 1 - rng.randrange(50)),
    ("INT64", lambda rng: rng.randrange(50) - 2**63),
    ("INT64", lambda rng: rng.randrange(-5, 5)),
    ("INT64", lambda _rng: 7),
    ("DATE", lambda rng: NEW_YEAR.date() + dt.timedelta(rng.randrange(-50, 50))),
    ("TIMESTAMP", lambda rng: NEW_YEAR + dt.timedelta(microseconds=rng.randrange(-(10**12), 10**12))),
    ("NUMERIC", lambda rng: decimal.Decimal(rng.randrange(1 - 10**15, 10**15)).scaleb(-9)),
    ("NUMERIC", lambda rng: decimal.Decimal(rng.randrange(-(10**11), 10**11)).scaleb(-2)),
    ("NUMERIC", lambda rng: decimal.Decimal(rng.randrange(-(10**18), 10**18)).scaleb(-9)),
    ("STRING", lambda rng: "".join(rng.choices(CHARACTERS, k=60))),
]


def test_large_batches_equal_the_reference():
    rng = random.Random(0)
    makers = [*NARROW, *((name, make) for name, (_, make, _) in SCALARS.items())]
    fields = [
        {"name": f"c{index}", "type": name, "mode": "NULLABLE"} for index, (name, _) in enumerate(makers)
    ]
    row = {"type": "STRUCT", "mode": "NULLABLE", "fields": fields}
    values = [
        {f"c{index}": make(rng) if rng.random() < 0.9 else None for index, (_, make) in enumerate(makers)}
        for _ in range(3000)
    ]

    written = encoded(pa.RecordBatch.from_struct_array(pa.array(values, wire_type(row))), row)

    assert written == [tokens(reference(value, row)) for value in values]


@pytest.mark.parametrize("rows", [1, 7, 150])
def test_wide_rows_of_alike_columns_equal_the_reference(rows):
    rng = random.Random(rows)
    kinds = itertools.product(["STRING", "INT64", "FLOAT64", "BOOL", "BYTES"], [0, 0, 0.3, 0.9, 1] * 2)
    fields = [
        {"name": f"c{index}", "type": name, "mode": "NULLABLE", "nulls": nulls}
        for index, (name, nulls) in enumerate(kinds)
    ]
    rng.shuffle(fields)
    row = {"type": "STRUCT", "mode": "NULLABLE", "nulls": 0, "fields": fields}
    values = [random_value(rng, row) for _ in range(3 + rows)]

    written = encoded(pa.RecordBatch.from_struct_array(pa.array(values, wire_type(row)))[3:], row)

    assert written == [tokens(reference(value, row)) for value in values[3:]]


def test_long_texts_equal_the_reference():
    """Escapes thin and thick, in values that end inside a block, on its edge, and many blocks on."""
    rng = random.Random(0)
    runs = [
        "x" * 300_000,
        "\n" * 140_000,
        "\x01" * 140_000,
        "é" * 40 + '"',
        "plain words " * 9 + "\x1b",
        "\\",
        "",
    ]
    values = ["\t" * (1 << 17), *(rng.choice(runs[3:]) * rng.randrange(2000) for _ in range(60)), *runs * 2]
    values += ["".join(rng.choices(CHARACTERS, k=rng.randrange(9))) for _ in range(40_000)]

    written = encode_values(pa.array(["sliced\noff", *values])[1:])

    assert written.to_pylist() == [json.dumps(value, ensure_ascii=False) for value in values]


@pytest.mark.parametrize("rows", [1, 500])
def test_json_documents_in_a_string_equal_the_reference(rows):
    rng = random.Random(0)
    parts = ['{"a":"b"}', '",', '\n  "', "\\", "\x01", '"', "]"] * 100 + ["é", "😀"]
    documents = ["".join(rng.choices(parts, k=rng.randrange(50, 200))) for _ in range(rows)]

    for values in (documents, [*documents, "", None, *documents, '"']):
        written = encode_values(pa.array(["sliced\noff", *values])[1:])

        assert written.to_pylist() == [
            None if value is None else json.dumps(value, ensure_ascii=False) for value in values
        ]


def test_a_list_under_a_null_struct_keeps_its_items_to_itself():
    lists = pa.array([[1], [2, 3], [], [4]])
    structs = pa.StructArray.from_arrays([lists], ["n"], mask=pa.array([False, True, False, False]))

    assert encode_values(structs).to_pylist() == ['{"n":[1]}', None, '{"n":[]}', '{"n":[4]}']


def test_one_huge_row_of_newlines_takes_a_small_multiple_of_its_size(tmp_path):
    def peak_bytes(size):
        pq.write_table(pa.table({"text": ["\n" * size]}), tmp_path / "row.parquet")
        config = {"protocol": "file", "file_path": str(tmp_path / "row.parquet"), "file_type": "parquet"}
        launcher = [sys.executable, "-I", "-S", benchmarks.launcher.__file__, "usage.json"]
        output = Command(tmp_path, config, "tap-bigquery-files").run(launcher=launcher)
        assert output.column("text") == ["\n" * size]
        return json.loads((tmp_path / "usage.json").read_text())["peak_bytes"]

    assert peak_bytes(20_000_000) - peak_bytes(1) < 12 * 20_000_000


def test_decimals_have_no_exponent_or_padding():
    rng = random.Random(0)
    values = [number(rng, 76, 38) for _ in range(500)]

    lines = encode_lines(pa.record_batch({"n": pa.array(values, pa.decimal256(76, 38))}), suffix="").render()

    assert lines.to_pylist() == [f'{{"n":{digits(value)}}}' for value in values]


def test_a_tiny_decimal_has_no_exponent():
    column = pa.array([decimal.Decimal("1e-9"), decimal.Decimal(5)], pa.decimal128(38, 9))

    lines = encode_lines(pa.record_batch({"n": column}), suffix="").render()

    assert lines.to_pylist() == ['{"n":0.000000001}', '{"n":5.0}']


def test_batches_are_bounded_in_rows_and_bytes():
    small = [pa.record_batch({"text": ["x"] * 300})] * 100
    large = [pa.record_batch({"text": ["x" * 2**20] * 40})]

    batches = list(arrays.rebatch(small + large))

    assert sum(map(len, batches)) == 30_040
    assert [len(batch) for batch in batches] == [19_800, 10_200, *[3] * 13, 1]
    assert all(
        len(batch) <= arrays.BATCH_ROWS and batch.nbytes < 1.1 * arrays.BATCH_BYTES for batch in batches
    )
