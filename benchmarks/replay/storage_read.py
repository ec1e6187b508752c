"""The Storage Read API."""

import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import grpc
from google.cloud.bigquery_storage_v1 import types

from benchmarks.replay.pool import pool_of
from benchmarks.replay.project import Project

_MOST_STREAMS = 16
_CODECS = {"LZ4_FRAME": "lz4", "ZSTD": "zstd"}


class StorageRead:
    def __init__(self, jobs, certificate):
        self._jobs, self._streams = jobs, {}
        handlers = {
            "CreateReadSession": grpc.unary_unary_rpc_method_handler(
                self._create, types.CreateReadSessionRequest.deserialize, types.ReadSession.serialize
            ),
            "ReadRows": grpc.unary_stream_rpc_method_handler(self._read, types.ReadRowsRequest.deserialize),
        }
        service = grpc.method_handlers_generic_handler(
            "google.cloud.bigquery.storage.v1.BigQueryRead", handlers
        )
        self._server = grpc.server(ThreadPoolExecutor(2 * _MOST_STREAMS), [service])
        keys = [(certificate.private_key_pem.bytes(), certificate.cert_chain_pems[0].bytes())]
        self.port = self._server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials(keys))
        self._server.start()

    def _create(self, request, context):
        project_id, dataset, table = request.read_session.table.split("/")[1::2]
        options = request.read_session.read_options
        if options.row_restriction:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, "The replay server filters no rows.")
        project, job = Project.from_id(project_id), self._jobs.get(table)
        rows = project.rows
        pool = job.pool if job else pool_of(dataset)
        selected = {path.partition(".")[0] for path in options.selected_fields}
        offered = job.columns if job else pool.batch.schema.names
        names = [name for name in offered if name in selected or not selected]
        codec = _CODECS.get(options.arrow_serialization_options.buffer_compression.name)
        messages = pool.messages(rows, names, codec, is_sorted=bool(job and job.is_sorted))
        count = min(request.max_stream_count or _MOST_STREAMS, _MOST_STREAMS, len(messages))
        session = uuid.uuid4().hex
        schema = {"serialized_schema": pool.batch.select(names).schema.serialize().to_pybytes()}
        # A stream's first message has the schema too. Serialised messages merge when they are joined.
        head = types.ReadRowsResponse.serialize(types.ReadRowsResponse(arrow_schema=schema))
        messages[:count] = [head + message for message in messages[:count]]
        streams = {
            f"{session}/{number}": _paced(messages[number::count], project.stream_cap)
            for number in range(count)
        }
        self._streams |= streams
        return types.ReadSession(
            name=session,
            streams=[{"name": name} for name in streams],
            arrow_schema=schema,
            estimated_row_count=rows,
            estimated_total_bytes_scanned=rows * pool.row_bytes,
        )

    def _read(self, request, context):
        if request.offset:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, "The replay server resumes no stream.")
        yield from self._streams.pop(request.read_stream)


def _paced(messages, cap):
    """Time in which the client took nothing is lost, and not made up for."""
    for message in messages:
        due = time.monotonic() + (len(message) / (cap * 10**6) if cap else 0)
        yield message
        time.sleep(max(0, due - time.monotonic()))
