"""Google's own clients as they come, with gRPC's default channel."""

import argparse
import json
from pathlib import Path

from google.cloud import bigquery
from google.cloud.bigquery_storage_v1 import BigQueryReadClient
from google.oauth2.credentials import Credentials


def credentials(config):
    secrets = {name: config[name] for name in ("client_id", "client_secret", "refresh_token")}
    return Credentials(None, token_uri=config["token_endpoint"], **secrets)


def rest_client(config):
    options = {"api_endpoint": config["api_endpoint"]}
    return bigquery.Client(config["project_id"], credentials(config), client_options=options)


def read_client(config):
    options = {"api_endpoint": config["storage_read_endpoint"].removeprefix("https://")}
    return BigQueryReadClient(credentials=credentials(config), client_options=options)


def config_and_table():
    """For a script: the settings on its command line, and the table of the catalog's first stream."""
    parser = argparse.ArgumentParser()
    for option in ("--config", "--catalog"):
        parser.add_argument(option, type=lambda path: json.loads(Path(path).read_text()))
    given = parser.parse_args()
    dataset = bigquery.DatasetReference(given.config["project_id"], *given.config["filter_schemas"])
    return given.config, dataset.table(given.catalog["streams"][0]["table_name"])
