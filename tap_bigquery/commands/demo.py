"""`tap-bigquery-demo`: the real command against a small shop in a local emulator."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import click

from tap_bigquery import errors
from tap_bigquery.commands import emulators

_SHOP = """
CREATE SCHEMA shop;
CREATE TABLE shop.customers (id INT64, name STRING, updated_at TIMESTAMP, PRIMARY KEY (id) NOT ENFORCED);
INSERT INTO shop.customers VALUES
  (1, 'Corner Café', TIMESTAMP '2024-03-01 09:00:00'),
  (2, 'Harbour Books', TIMESTAMP '2024-03-02 14:30:00'),
  (3, 'Mill Lane Bakery', NULL);
CREATE TABLE shop.orders (
  id INT64, customer_id INT64, status STRING,
  items ARRAY<STRUCT<sku STRING, quantity INT64, price NUMERIC>>,
  updated_at TIMESTAMP, PRIMARY KEY (id) NOT ENFORCED);
INSERT INTO shop.orders VALUES
  (101, 1, 'shipped', [STRUCT('BEANS-1KG', 4, NUMERIC '18.50'), STRUCT('FILTER-100', 2, NUMERIC '3.20')],
   TIMESTAMP '2024-03-04 08:15:00'),
  (102, 3, 'packed', [STRUCT('COCOA-500G', 6, NUMERIC '7.95')], TIMESTAMP '2024-03-04 09:40:00'),
  (103, 2, 'new', [STRUCT('TEA-250G', 1, NUMERIC '6.00')], TIMESTAMP '2024-03-04 10:00:00');
CREATE VIEW shop.orders_by_status AS SELECT status, COUNT(*) AS orders FROM shop.orders GROUP BY status;
"""
_CHANGES = """
DELETE FROM shop.customers WHERE id = 2;
UPDATE shop.orders SET status = 'shipped', updated_at = TIMESTAMP '2024-03-04 11:05:00' WHERE id = 102;
INSERT INTO shop.orders VALUES
  (104, 1, 'new', [STRUCT('MUG', 12, NUMERIC '4.75')], TIMESTAMP '2024-03-04 09:58:00');
"""


@click.command()
def main() -> None:
    """Discover and sync a small shop in a local BigQuery emulator. Needs no Google account."""
    with errors.exit_on_failure(), tempfile.TemporaryDirectory() as name:
        click.echo("Starting the emulators on 127.0.0.1 and loading a shop ...")
        with emulators.running() as servers:
            servers.execute(_SHOP)
            _show(servers, Path(name))


def _show(servers: emulators.Emulators, folder: Path) -> None:
    (folder / "config.json").write_text(json.dumps(servers.config | {"filter_schemas": ["shop"]}))
    catalog = json.loads(_tap(folder, "Discovery, and then LOG_BASED chosen for the customers", "--discover"))
    for stream in catalog["streams"]:
        if stream["stream"] == "shop-customers":
            stream["replication_method"] = "LOG_BASED"
            del stream["replication_key"]
        click.echo(
            f"  {stream['stream']:<22} {stream['replication_method']:<12} {stream.get('replication_key', '')}"
        )
        for item in stream["metadata"]:
            item["metadata"]["selected"] = True
    (folder / "catalog.json").write_text(json.dumps(catalog))
    _sync(folder, "First sync")
    servers.execute(_CHANGES)
    _sync(
        folder,
        "Customer 2 is erased, order 102 ships, and order 104 lands late, stamped before the bookmark",
        "--state",
        "state.json",
    )
    _sync(folder, "Nothing changes: only the FULL_TABLE view is sent", "--state", "state.json")


def _sync(folder: Path, title: str, *arguments: str) -> None:
    messages: list[dict[str, Any]] = [
        json.loads(line) for line in _tap(folder, title, "--catalog", "catalog.json", *arguments).splitlines()
    ]
    for message in messages:
        if message["type"] == "RECORD":
            row = {name: value for name, value in message["record"].items() if value is not None}
            record = json.dumps(row, ensure_ascii=False)
            click.echo(f"  {message['stream']:<22} {record if len(record) <= 92 else record[:89] + '...'}")
    state = [message["value"] for message in messages if message["type"] == "STATE"][-1]
    (folder / "state.json").write_text(json.dumps(state))
    click.echo(f"  bookmark of shop-orders: {state['bookmarks']['shop-orders']['replication_key_value']}")


def _tap(folder: Path, title: str, *arguments: str) -> str:
    arguments = ("--config", "config.json", *arguments)
    click.secho(f"\n{title}", bold=True)
    click.echo(f"$ tap-bigquery {' '.join(arguments)}")
    command = [sys.executable, "-m", "tap_bigquery", *arguments]
    run = subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8", check=False)
    if run.returncode:
        raise errors.TapError(f"The tap failed: {run.stderr}")
    return run.stdout
