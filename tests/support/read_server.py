"""A loopback Storage Read server that follows a script, and takes its rows from the emulator.

Unlike the emulator, and like BigQuery, it sends small messages with their progress, gives an empty table no
stream, and refuses views and offsets that it has not reached.
"""

from concurrent.futures import ThreadPoolExecutor

import grpc
import pyarrow as pa
import requests
from google.cloud.bigquery_storage_v1 import types

_SERVICE = "google.cloud.bigquery.storage.v1.BigQueryRead"
_OPTIONS = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]
EXPIRED = (
    grpc.StatusCode.FAILED_PRECONDITION,
    "there was an error operating on 'stream': session expired at 2024-01-01T06:00:00+00:00",
)
BROKEN = (grpc.StatusCode.INVALID_ARGUMENT, "the stream cannot go on")
DROPPED = (grpc.StatusCode.UNAVAILABLE, "connection reset")
END = object()
"""For `before_message`: the stream ends here, as if all were well."""
NO_ROLE = (
    grpc.StatusCode.PERMISSION_DENIED,
    "request failed: the user does not have 'bigquery.readsessions.create' permission for 'projects/demo-project'",
)


class ScriptedRead:
    """Hooks return a (status code, message) pair to fail the call, or None to go on."""

    def __init__(self, upstream, api=None):
        self._api = api
        self.sessions, self.reads, self.tokens = [], [], []
        self.rows_per_message = 1000
        self.before_session = lambda _request: None
        self.after_session = lambda _request, _session: None
        self.before_message = lambda _stream, _offset: None
        self.tables = {}
        """Streams of Arrow tables to serve in place of the emulator's, by table name."""
        self._streams = {}
        self._channel = grpc.insecure_channel(upstream.removeprefix("http://"), _OPTIONS)
        handlers = {
            "CreateReadSession": grpc.unary_unary_rpc_method_handler(
                self._create, types.CreateReadSessionRequest.deserialize, types.ReadSession.serialize
            ),
            "ReadRows": grpc.unary_stream_rpc_method_handler(
                self._read, types.ReadRowsRequest.deserialize, types.ReadRowsResponse.serialize
            ),
        }
        self._server = grpc.server(
            ThreadPoolExecutor(16), [grpc.method_handlers_generic_handler(_SERVICE, handlers)]
        )
        self.url = f"http://127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"
        self._server.start()

    def fail_at(self, offset, failure, times=1):
        """Fail a stream when it is about to send the row at `offset`."""
        left = [failure] * times
        self.before_message = lambda _stream, at: left.pop() if at >= offset and left else None

    def _create(self, request, context):
        self.sessions.append(request)
        self.tokens.append(dict(context.invocation_metadata()).get("authorization"))
        if failure := self.before_session(request):
            context.abort(*failure)
        if streams := self.tables.get(request.read_session.table.rpartition("/")[2]):
            named = {f"scripted/{len(self.sessions)}/{index}": table for index, table in enumerate(streams)}
            self._streams |= named
            schema = {"serialized_schema": streams[0].schema.serialize().to_pybytes()}
            session = types.ReadSession(streams=[{"name": name} for name in named], arrow_schema=schema)
        else:
            session = self._from_emulator(request, context)
        self.after_session(request, session)
        return session

    def _is_view(self, table):
        with requests.Session() as session:
            session.trust_env = False
            described = session.get(f"{self._api}/bigquery/v2/{table}", timeout=120).json()
        return described.get("type") in ("VIEW", "MATERIALIZED_VIEW")

    def _from_emulator(self, request, context):
        table = request.read_session.table
        if self._api and "/datasets/_" not in table and self._is_view(table):
            context.abort(
                grpc.StatusCode.INVALID_ARGUMENT, "non-table entities cannot be read with the storage API"
            )
        create = self._channel.unary_unary(
            f"/{_SERVICE}/CreateReadSession",
            types.CreateReadSessionRequest.serialize,
            types.ReadSession.deserialize,
        )
        read = self._channel.unary_stream(
            f"/{_SERVICE}/ReadRows", types.ReadRowsRequest.serialize, types.ReadRowsResponse.deserialize
        )
        try:
            session = create(request)
        except grpc.RpcError as error:
            context.abort(error.code(), error.details())
        schema = pa.ipc.read_schema(pa.py_buffer(session.arrow_schema.serialized_schema))
        for stream in session.streams:  # read now, because a session is a snapshot
            replies = read(types.ReadRowsRequest(read_stream=stream.name))
            batches = [
                pa.ipc.read_record_batch(r.arrow_record_batch.serialized_record_batch, schema)
                for r in replies
            ]
            self._streams[stream.name] = pa.Table.from_batches(batches, schema)
        session.streams = [stream for stream in session.streams if len(self._streams[stream.name])]
        return session

    def _read(self, request, context):
        self.reads.append(request)
        self.tokens.append(dict(context.invocation_metadata()).get("authorization"))
        offset, rows = request.offset, self._streams[request.read_stream]
        if offset > len(rows):
            context.abort(grpc.StatusCode.FAILED_PRECONDITION, f"offset {offset} has not been allocated yet")
        for batch in rows[offset:].to_batches(self.rows_per_message):
            if (failure := self.before_message(request.read_stream, offset)) is END:
                return
            if failure:
                context.abort(*failure)
            offset += len(batch)
            yield types.ReadRowsResponse(
                row_count=len(batch),
                arrow_record_batch={"serialized_record_batch": batch.serialize().to_pybytes()},
                stats={"progress": {"at_response_end": offset / max(len(rows), 1)}},
            )

    def close(self):
        self._server.stop(grace=None)
        self._channel.close()
