"""The file tap beside the SDK's record loop. Run it with `python -m benchmarks.files [small files]`."""

import csv
import io
import json
import sys
import tempfile
from pathlib import Path

_SAMPLE_ROWS = 20_000
# File type: its extension, the tap's rows as a multiple of the sample, and the target ratio.
_CASES = {
    "delimited": ("csv", 50, 20),
    "parquet": ("parquet", 50, 20),
    "jsonl": ("jsonl", 30, 8),
    "avro": ("avro", 10, 2),
}
# CPU-seconds for 100,000 small files: a fifth of what release 1.0.0 takes.
_STATED_FILES, _SMALL_TARGETS = 100_000, {"All new": 35.6, "None new": 3.6}
_AVRO_TYPES = {"int64": "long", "double": "double", "bool": "boolean", "string": "string"}
_METHOD = """## Files

`tap-bigquery-files` with its defaults and no catalog, so discovery is included, on one local file of 12 mixed
columns. The baseline is the SDK's record loop, fed by the `json` module for JSON Lines and by the `csv` module
otherwise; it sends the same three `_sdc_` columns. Both write RECORD messages down a pipe. Rates are rows per
CPU-second of the whole process, less a run on one row. Memory is the peak at a tenth of the rows, then at all.

| File | Rows | Tap | SDK loop | Ratio | Target | Peak MiB at 1x | At 10x |
|---|--:|--:|--:|--:|--:|--:|--:|
"""
_SMALL_METHOD = """

Small files: {count:,} local `.csv` files of five rows, a thousand to a folder, without a catalog. The second run is
given the state of the first. Figures are for 100,000 files, in proportion, with start-up counted once.

| Run | CPU-seconds | Target | State |
|---|--:|--:|--:|
"""


def sample_rows(count):
    return [
        {
            "id": n,
            "customer_id": n * 7919 % 100_003,
            "name": f"Customer {n % 5000}",
            "email": f"user{n}@example.com",
            "country": ("DE", "US", "JP", "BR")[n % 4],
            "amount": n * 37 % 100_000 / 100,
            "ratio": n % 977 / 977,
            "quantity": n % 12,
            "is_paid": n % 3 == 0,
            "ordered_on": f"2024-{n % 12 + 1:02}-{n % 28 + 1:02}",
            "updated_at": f"2024-01-{n % 28 + 1:02}T{n % 24:02}:{n % 60:02}:00Z",
            "note": (None, "leave at the door", 'ring twice, ask for "Zoë"')[n % 3],
        }
        for n in range(count)
    ]


def write_file(path, rows, copies):
    import fastavro
    import pyarrow as pa
    import pyarrow.parquet as pq
    from isal import igzip

    table = pa.Table.from_pylist(rows)
    if path.suffix == ".parquet":
        pq.write_table(pa.concat_tables([table] * copies), path)
    elif path.suffix == ".avro":
        fields = [
            {"name": f.name, "type": ["null", _AVRO_TYPES.get(str(f.type), "string")]} for f in table.schema
        ]
        schema, marker = {"type": "record", "name": "Row", "fields": fields}, b"m" * 16
        with path.open("wb") as file:
            fastavro.writer(file, schema, rows, sync_marker=marker)
        header, _, blocks = path.read_bytes().partition(marker)
        path.write_bytes(header + marker + blocks * copies)
    else:
        header, body = (
            _as_csv(rows) if ".csv" in path.suffixes else ("", "".join(f"{json.dumps(r)}\n" for r in rows))
        )
        with igzip.open(path, "wb", 1) if path.suffix == ".gz" else path.open("wb") as file:
            file.writelines([header.encode(), *[body.encode()] * copies])


def _as_csv(rows):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(row.values() for row in rows)
    return ",".join(rows[0]) + "\n", text.getvalue()


def run_sdk_loop(path):
    from singer_sdk import Stream, Tap

    is_json = path.endswith(".jsonl")
    kinds = (
        ["null", "boolean", "integer", "number", "string", "array", "object"]
        if is_json
        else ["null", "string"]
    )
    properties = {name: {"type": kinds} for name in sample_rows(1)[0]} | {
        "_sdc_file_name": {"type": "string"},
        "_sdc_line_number": {"type": "integer"},
        "_sdc_last_modified": {"type": "string", "format": "date-time"},
    }

    class Rows(Stream):
        def get_records(self, _context):
            with Path(path).open(newline="", encoding="utf-8") as file:
                for number, row in enumerate(map(json.loads, file) if is_json else csv.DictReader(file), 1):
                    row["_sdc_file_name"], row["_sdc_line_number"] = path, number
                    row["_sdc_last_modified"] = "2024-01-01T00:00:00+00:00"
                    yield row

    class Loop(Tap):
        name = "sdk-loop"

        def discover_streams(self):
            return [Rows(self, {"type": "object", "properties": properties}, "file")]

    Loop(config={}).sync_all()


def _measure(folder, name, rows, copies, file_type=None):
    """The tap, or without a `file_type` the SDK's loop."""
    from benchmarks.measure import count_records, measure
    from tests.support.command import SCRIPTS

    path, config = folder / name, folder / "config.json"
    write_file(path, rows, copies)
    config.write_text(json.dumps({"protocol": "file", "file_path": str(path), "file_type": file_type}))
    tap = [SCRIPTS / "tap-bigquery-files", "--config", config]
    usage = measure(
        tap if file_type else [sys.executable, "-P", __file__, "--loop", path], folder, count_records
    )
    path.unlink()
    if usage.rows != len(rows) * copies:
        raise RuntimeError(f"{name} has {len(rows) * copies} rows, but {usage.rows} were sent.")
    return usage


def _small_files(folder, count):
    from benchmarks.figures import verdict
    from benchmarks.measure import measure
    from tests.support.command import SCRIPTS

    config, state, data = folder / "config.json", folder / "state.json", folder / "small"
    config.write_text(json.dumps({"protocol": "file", "file_path": str(data)}))
    tap, content = [SCRIPTS / "tap-bigquery-files", "--config", config], "".join(_as_csv(sample_rows(5)))

    def keep_state(output):
        rows = 0
        for line in io.BufferedReader(output, 1 << 20):
            rows += line.startswith(b'{"type":"RECORD"')
            if line.startswith(b'{"type":"STATE"'):
                state.write_text(json.dumps(json.loads(line)["value"]))
        return rows, 0

    for number in range(count):
        path = data / str(number // 1000) / f"{number}.csv"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content, encoding="utf-8")
        if not number:
            start_up = measure(tap, folder, keep_state).cpu
    runs = [measure(command, folder, keep_state) for command in (tap, [*tap, "--state", state])]
    if [run.rows for run in runs] != [5 * count, 0]:
        raise RuntimeError(f"{count} small files gave {runs[0].rows} rows, and then {runs[1].rows}.")
    scale, table = _STATED_FILES / count, []
    for (name, target), run in zip(_SMALL_TARGETS.items(), runs, strict=True):
        cpu = start_up + (run.cpu - start_up) * scale
        table.append(
            f"| {name} | {cpu:.1f} | {verdict(f'≤ {target}', cpu <= target)} "
            f"| {state.stat().st_size * scale / 10**6:.1f} MB |"
        )
    return _SMALL_METHOD.format(count=count) + "\n".join(table)


def report(small_files=20_000) -> str:
    rows, table = sample_rows(_SAMPLE_ROWS), []
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        baselines = {
            name: _measure(folder, name, rows, 1).without(_measure(folder, name, rows[:1], 1))
            for name in ("rows.csv", "rows.jsonl")
        }
        for file_type, (extension, copies, target) in _CASES.items():
            baseline = baselines["rows.jsonl" if file_type == "jsonl" else "rows.csv"].rows_per_cpu_second
            start_up = _measure(folder, f"rows.{extension}", rows[:1], 1, file_type)
            for suffix in (extension, f"{extension}.gz") if extension in ("csv", "jsonl") else (extension,):
                small, large = (
                    _measure(folder, f"rows.{suffix}", rows, n, file_type) for n in (copies // 10, copies)
                )
                rate = large.without(start_up).rows_per_cpu_second
                table.append(
                    f"| `.{suffix}` | {large.rows:,} | {rate:,.0f} | {baseline:,.0f} | {rate / baseline:.1f}x "
                    f"| {f'{target}x' if suffix == extension else ''} | {small.peak_bytes >> 20} "
                    f"| {large.peak_bytes >> 20} |"
                )
        return _METHOD + "\n".join(table) + _small_files(folder, small_files)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--loop"]:
        run_sdk_loop(sys.argv[2])
    else:
        print(report(*map(int, sys.argv[1:])))
