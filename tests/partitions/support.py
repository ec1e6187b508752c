import io
import json
import re

import pyarrow as pa
import pyarrow.parquet as pq

from tests.support.avro import avro_file

EARLIER = "20200101T000000Z-0123abcd"
THREE_DAYS = {1: "2024-01-01 00:00:00", 2: "2024-01-01 23:59:59.999999", 3: "2024-01-02", 4: "2024-01-03"}


def expire_partitions(servers):
    """After three days, in the table `t`. The emulator forgets the option."""
    servers.api.edit(
        r"GET .*/tables/t$", lambda table: table["timePartitioning"].update(expirationMs="259200000")
    )


def outcomes(output):
    """What each partition's line ends with."""
    lines = [re.fullmatch(r".*\$(\d+) (.*)", line).groups() for line in output.stdout.decode().splitlines()]
    assert len(lines) == len(dict(lines))
    return dict(lines)


def json_rows(day, *ids):
    """As BigQuery writes them, on a day of January 2024."""
    rows = ({"id": str(key), "seen": f"2024-01-{day:02} 12:00:00 UTC"} for key in ids)
    return "".join(f"{json.dumps(row, separators=(',', ':'))}\n" for row in rows).encode()


def earlier_export(day, *ids):
    """One file for each row."""
    return {
        f"202401{day:02}/{EARLIER}-{number:06}-of-{len(ids):06}.json": json_rows(day, key)
        for number, key in enumerate(ids, 1)
    }


def parquet(**columns):
    pq.write_table(pa.table(columns), sink := io.BytesIO())
    return sink.getvalue()


def avro(*rows, **types):
    fields = [{"name": name, "type": kind} for name, kind in {"id": "long", **types}.items()]
    return avro_file({"type": "record", "name": "Root", "fields": fields}, rows)
