"""A singer-sdk SQL tap on sqlalchemy-bigquery: the SDK's loop, a record at a time.

Rows come by Storage Read if the config has its endpoint, and otherwise in REST pages. Its first argument
is `default`, or `tuned` for the SDK's msgspec writer and no conforming of types.
"""

import sys

import sqlalchemy as sa
from singer_sdk.contrib.msgspec import MsgSpecWriter
from singer_sdk.helpers.conform import TypeConformanceLevel
from singer_sdk.sql import SQLConnector, SQLStream, SQLTap

from benchmarks.baselines import clients


class Connector(SQLConnector):
    def create_engine(self):
        # Left to itself the DB-API makes a Storage Read client, which knows no custom endpoint.
        arguments = {"client": clients.rest_client(self.config), "prefer_bqstorage_client": False}
        url = f"bigquery://{self.config['project_id']}?user_supplied_client=true"
        return sa.create_engine(url, connect_args=arguments)


class Stream(SQLStream):
    connector_class = Connector

    def get_records(self, context):
        if "storage_read_endpoint" not in self.config:
            yield from super().get_records(context)
            return
        client = clients.rest_client(self.config)
        if self.replication_key:
            query = self.build_query(context=context).compile(self.connector._engine)  # noqa: SLF001
            rows = client.query(str(query)).result()
        else:
            rows = client.list_rows(str(self.fully_qualified_name).replace("`", ""))
        # One stream feeds this loop many times over.
        for batch in rows.to_arrow_iterable(clients.read_client(self.config), max_stream_count=1):
            yield from batch.to_pylist()


class Tap(SQLTap):
    name = "sdk-tap"
    package_name = "singer-sdk"
    default_stream_class = Stream


if __name__ == "__main__":
    if sys.argv.pop(1) == "tuned":
        Tap.message_writer_class = MsgSpecWriter
        Stream.TYPE_CONFORMANCE_LEVEL = TypeConformanceLevel.NONE
    Tap.cli()
