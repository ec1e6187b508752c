"""The Storage Read API: sessions, parallel streams, and resuming by row offset."""

import contextlib
import datetime as dt
import functools
import logging
import math
import re
import threading
import time
import urllib.parse
from collections.abc import Generator, Sequence
from typing import Any

import grpc
import grpc.experimental
import pyarrow as pa
from google.api_core import exceptions
from google.cloud import bigquery
from google.cloud.bigquery_storage_v1 import types
from google.cloud.bigquery_storage_v1.services.big_query_read.transports import BigQueryReadGrpcTransport

from tap_bigquery import arrays
from tap_bigquery.bigquery import failures, retries
from tap_bigquery.bigquery.arrow_messages import decode
from tap_bigquery.bigquery.clients import Google
from tap_bigquery.bigquery.conform import conform
from tap_bigquery.concurrency import Watchdog, read_ahead

logger = logging.getLogger(__name__)

# Google sends about 30 MB a second on each stream, and one core can take eight times that.
PARALLEL_STREAMS = 10
_FIRST_CONTACT_SECONDS = 15
_ABOUT_THE_TABLE = re.compile(r"interval|restriction|upsert", re.IGNORECASE)
_CHANNEL_OPTIONS = [
    ("grpc.max_receive_message_length", -1),
    # Left to itself gRPC keeps growing each stream's window, and a slow target would fill them all. It asks for more
    # when half of a window is used, so this one carries at least 30 MB/s over a round trip of 100 ms.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", 6 << 20),
    # The same window holds for a connection as a whole, so channels must not share one.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.http2.max_frame_size", 1 << 20),
    # Each stream has its own thread already, so gRPC need not pass messages through one more.
    (grpc.experimental.ChannelOptions.SingleThreadedUnaryStream, 1),
    ("grpc.max_reconnect_backoff_ms", 5_000),
]


class UnavailableError(Exception):
    """The identity or the network cannot use the API at all."""


class StorageRead:
    """Safe to share between threads."""

    def __init__(self, google: Google) -> None:
        self._google = google
        self._has_answered = False
        self._lock = threading.Lock()
        self._transport = functools.cache(self._connect)
        self.why_unavailable = (
            None if google.storage_read else "api_endpoint is set and storage_read_endpoint is not"
        )

    def open(
        self,
        table: bigquery.TableReference,
        paths: Sequence[str] = (),
        *,
        restriction: str = "",
        snapshot: dt.datetime | None = None,
        streams: int = PARALLEL_STREAMS,
    ) -> types.ReadSession:
        """A session is free until it is read."""
        if self.why_unavailable:
            raise UnavailableError
        path = f"projects/{table.project}/datasets/{table.dataset_id}/tables/{table.table_id}"
        options = {
            "selected_fields": paths,
            "row_restriction": restriction,
            "arrow_serialization_options": {"buffer_compression": "LZ4_FRAME"},
        }
        session = types.ReadSession(table=path, data_format="ARROW", read_options=options)
        if snapshot:
            session.table_modifiers.snapshot_time = snapshot  # type: ignore[assignment]
        parent = f"projects/{self._google.settings.job_project}"
        request = types.CreateReadSessionRequest(
            parent=parent, read_session=session, max_stream_count=streams
        )
        # A firewall that blocks gRPC should cost seconds, since REST can do the job.
        attempts = _Attempts(self._google, None if self._has_answered else _FIRST_CONTACT_SECONDS)
        deadline = {"timeout": self._google.settings.request_timeout_seconds}
        with failures.explained():
            while True:
                try:
                    session = self._transport(0).create_read_session(
                        request, **attempts.options("read_session.table", path) | deadline
                    )
                except Exception as error:  # noqa: BLE001
                    self._recover(error, attempts)
                else:
                    self._has_answered = True
                    session.table = path
                    return session

    def read(self, session: types.ReadSession, fields: pa.Schema) -> Generator[pa.RecordBatch]:
        """Every stream of the session. Rows keep their order only if there is one."""
        if not session.streams:
            return
        watchdog = Watchdog(self._google.settings.request_timeout_seconds)
        # Only the consumer decodes, so that what waits in each stream is still compressed.
        sources = [
            self._read_stream(self._transport(number % PARALLEL_STREAMS), stream.name, watchdog)
            for number, stream in enumerate(session.streams)
        ]
        messages = read_ahead(sources, workers=PARALLEL_STREAMS, cancel=watchdog.stop)
        with failures.explained(), contextlib.closing(messages):
            for batch in arrays.rebatch(decode(session.arrow_schema.serialized_schema, messages)):
                yield conform(batch, fields)

    def _read_stream(
        self, transport: BigQueryReadGrpcTransport, name: str, watchdog: Watchdog
    ) -> Generator[bytes]:
        offset, may_be_done = 0, False
        attempts = _Attempts(self._google)
        while not watchdog.stopped.is_set():
            began_at, progress = offset, 0.0
            try:
                request = types.ReadRowsRequest(read_stream=name, offset=offset)
                # A deadline for the whole call would throw away a window of rows that were paid for.
                call = transport.read_rows(request, **attempts.options("read_stream", name))
                for response in map(types.ReadRowsResponse.pb, watchdog.watch(call)):
                    progress = response.stats.progress.at_response_end
                    if data := response.arrow_record_batch.serialized_record_batch:
                        offset += response.row_count
                        yield data
            except Exception as error:  # noqa: BLE001
                if offset > began_at:
                    attempts = _Attempts(self._google)
                if may_be_done and offset == began_at and _is_past_the_end(error):
                    return
                if not watchdog.stopped.is_set():
                    self._recover(error, attempts)
            else:
                # A stream that ends short of its own progress is asked for more. A filter may explain it too.
                if not (may_be_done := offset > began_at and 0 < progress < 1):
                    return

    def _recover(self, raised: Exception, attempts: "_Attempts") -> None:
        """Return if the call is worth making again."""
        error = exceptions.from_grpc_error(raised) if isinstance(raised, grpc.RpcError) else raised
        if isinstance(raised, TimeoutError):
            error = exceptions.DeadlineExceeded(str(raised))
        text = failures.summary(error)
        if attempts.deserves_new_token(error):
            attempts.renew = True
            return
        if isinstance(error, exceptions.FailedPrecondition) and re.search(
            r"session.* expired", text, re.IGNORECASE
        ):
            raise failures.ExpiredError(text) from error
        if isinstance(error, exceptions.PermissionDenied) and "readsessions" in text:
            raise self._give_up(
                "for a faster and cheaper read, grant roles/bigquery.readSessionUser"
            ) from error
        if isinstance(error, exceptions.PermissionDenied) and "bigquerystorage" in text:
            raise self._give_up(text.rstrip(".")) from error
        if isinstance(error, exceptions.MethodNotImplemented) and not _ABOUT_THE_TABLE.search(text):
            raise self._give_up("the endpoint does not serve the Storage Read API") from error
        try:
            time.sleep(attempts.pause_after(error))
        except exceptions.RetryError:
            if self._has_answered:
                raise
            raise self._give_up(f"the Storage Read API cannot be reached ({text.rstrip('.')})") from error

    def _give_up(self, why: str) -> UnavailableError:
        with self._lock:
            if not self.why_unavailable:
                self.why_unavailable = why
                logger.warning("Reading over REST: %s.", why)
        return UnavailableError(why)

    def _connect(self, _number: int) -> BigQueryReadGrpcTransport:
        """Each of a session's streams has a connection, which the next session uses again."""
        endpoint = self._google.storage_read
        if endpoint is None:
            raise UnavailableError
        if endpoint.is_plaintext:
            channel = grpc.insecure_channel(
                endpoint.host_and_port, [*_CHANNEL_OPTIONS, ("grpc.enable_http_proxy", 0)]
            )
        else:
            channel = grpc.secure_channel(
                endpoint.host_and_port, grpc.ssl_channel_credentials(), _CHANNEL_OPTIONS
            )
        return BigQueryReadGrpcTransport(channel=channel)


def _is_past_the_end(error: Exception) -> bool:
    return isinstance(error, grpc.RpcError) and (
        error.code() == grpc.StatusCode.OUT_OF_RANGE or "offset" in error.details().lower()
    )


def scanned_bytes(session: types.ReadSession) -> int | None:
    """An estimate. None where it is withheld, as under a row access policy: protobuf spells that 0."""
    return session.estimated_total_bytes_scanned or (None if session.streams else 0)


def session_schema(session: types.ReadSession) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(session.arrow_schema.serialized_schema))


class _Attempts(retries.Patience):
    """The tries at one call. The client library's own reader reconnects without limit and in silence."""

    def __init__(self, google: Google, most_seconds: float | None = None) -> None:
        self._google = google
        super().__init__(min(google.settings.retry_seconds, most_seconds or math.inf))
        self.renew = False

    def options(self, routing_field: str, resource: str) -> dict[str, Any]:
        renew, self.renew = self.renew, False
        headers = self._google.authorization(self._google.storage_read, renew=renew)  # type: ignore[arg-type]
        # Google routes a call to the table's region by this header.
        headers["x-goog-request-params"] = urllib.parse.urlencode({routing_field: resource}, safe="/")
        return {"metadata": list(headers.items())}
