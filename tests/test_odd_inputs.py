"""Whatever is wrong with a config, catalog or state, the tap syncs or names the fault."""

import copy
import decimal
import os
import random

import pytest

from tap_bigquery.errors import TapError
from tap_bigquery.tap import TapBigQuery
from tests.support.command import entry, metadata, parse
from tests.support.in_process import leaves_connections, signal_handlers_restored

TABLE = """
CREATE TABLE $.t (
  id INT64, email STRING, seen DATETIME, items ARRAY<STRUCT<sku STRING>>, updated_at TIMESTAMP,
  PRIMARY KEY (id) NOT ENFORCED);
INSERT INTO $.t VALUES (1, 'a@example.com', DATETIME '2024-01-01', [STRUCT('tea')], TIMESTAMP '2024-01-01')
"""
ODD = [
    *(
        None,
        True,
        False,
        0,
        -1,
        2**70,
        decimal.Decimal("1.5"),
        "",
        " ",
        "id",
        "ID",
        "x y",
        "a=b",
        "\0",
        "é",
        "*",
    ),
    *("__NULL__", "LOG_BASED", "FULL_TABLE", "string", "0001-01-01", "9999-12-31T23:59:59-12:00"),
    *([], [[]], [None], ["id", "id"], [1], {}, {"": None}, {"id": {}}, {"type": "object"}),
]
CASES = int(os.environ.get("ODD_INPUT_CASES", "60"))


def places(value):
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        yield value, key
        yield from places(value[key])


def vary(value, chance):
    holder, key = chance.choice(list(places(value)))
    was, odd = holder[key], copy.deepcopy(chance.choice(ODD))
    if (roll := chance.random()) < 0.75:
        holder[key] = odd
    else:
        del holder[key]
        if roll < 0.9 and isinstance(holder, dict):
            holder[chance.choice([key.upper(), key[:-1], "", "items", "properties"])] = was
    return f"{key!r} ({was!r:.40}), roll {roll:.2f}, {odd!r}"


@leaves_connections
@signal_handlers_restored()
@pytest.mark.parametrize("varied", ["config", "catalog", "state"])
def test_no_input_ends_in_an_unexpected_error(tap, dataset, caplog, capfd, monkeypatch, varied):
    """In this process, since hundreds of commands would take minutes."""
    monkeypatch.chdir(tap.folder)
    dataset.execute(TABLE)
    catalog, stream = tap.discover(), dataset.stream("t")
    metadata(entry(catalog, "t")).update({"replication-key": "updated_at", "key-properties": ["id"]})
    config = {
        "stream_maps": {
            stream: {"email": "md5(email + config['salt'])", "__filter__": "id > 0", "__alias__": "a"},
            "b": {"__source__": "*", "__filter__": "True", "__key_properties__": ["id"], "__else__": None},
        },
        "stream_map_config": {"salt": "s"},
        "stream_options": {"*": {"primary_keys": ["id"], "custom_where_clauses": ["id > 0"]}},
        "batch_config": {
            "encoding": {"format": "parquet"},
            "storage": {"root": "out", "prefix": "p"},
            "batch_size": 5,
        },
        "flattening_enabled": True,
        "flattening_max_depth": 1,
        "flattening_separator": "_",
        "flattening_max_key_length": 30,
        "datetime_zone": "Asia/Tokyo",
        "use_singer_decimal": True,
        "start_date": "2020-01-01",
        "end_date": "2030-01-01",
        "late_row_days": 3,
        "lookback_seconds": 5,
        "max_record_count": None,
        "maximum_bytes_billed": 10**12,
        "emit_activate_version_messages": True,
    }
    good = {"config": config, "catalog": catalog, "state": tap.run(catalog=catalog, **config).state}
    unexpected, refused = [], 0

    for seed in range(CASES):
        given = copy.deepcopy(good)
        change = vary(given[varied], random.Random(seed))
        caplog.clear()
        try:
            TapBigQuery(**given | {"config": tap.config | given["config"]}).run()
        except TapError:
            refused += 1
        except Exception as error:  # noqa: BLE001
            unexpected.append(f"seed {seed}, {change}: {error!r}")
        unexpected += [f"seed {seed}, {change}: {text}" for text in caplog.messages if "Unexpected" in text]
        assert all(parse(line)["type"] for line in capfd.readouterr().out.splitlines())

    assert not unexpected, "\n".join(unexpected)
    assert 0 < refused < CASES
