"""Serves on loopback until stdin closes, and prints its URL.

Its argument is where to write the certificate of its authority, which lasts for this one run.
"""

import bisect
import functools
import os
import ssl
import sys
import urllib.parse

import trustme

from benchmarks.replay.bucket import Bucket
from benchmarks.replay.link import Link
from benchmarks.replay.pool import pool_of
from benchmarks.replay.rest_api import RestApi
from benchmarks.replay.storage_read import StorageRead
from tests.support.http_server import ScriptedHttp


def prepare(request):
    """Serialise now what a route will ask for, so that no timed run waits for it."""
    dataset, rows, route = (request.json[name] for name in ("dataset", "rows", "route"))
    pool = pool_of(dataset, is_difference=route == "difference")
    if route == "rest":
        pool.page(0, 1)
    elif route == "export":
        pool.parquet_files(rows)
    else:
        pool.messages(rows, pool.batch.schema.names, "lz4", is_sorted=route == "query")
    return {}


def begin(request, http, api, jobs):
    """Forget the run before, which LOG_BASED would otherwise find in the job history."""
    api.keeps_waiting = request.json["is_timed"]
    for record in (http.requests, api.described_at, jobs):
        record.clear()
    return {}


def usage(api, jobs):
    """The request rate is of `tables.get`."""
    times = sorted(api.described_at)
    in_a_second = (bisect.bisect_left(times, at + 1) - index for index, at in enumerate(times))
    return {"jobs": len(jobs), "peak_request_rate": max(in_a_second, default=0)}


def main(authority_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(authority_path)
    certificate, tls = authority.issue_cert("127.0.0.1"), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    certificate.configure_cert(tls)
    http, jobs = ScriptedHttp(tls=tls), {}
    api, storage = RestApi(http, jobs, Bucket(http)), StorageRead(jobs, certificate)

    @functools.cache
    def endpoints(round_trip_ms):
        ports = (urllib.parse.urlsplit(http.url).port, storage.port)
        rest, grpc = (f"https://127.0.0.1:{Link(port, round_trip_ms / 1000).port}" for port in ports)
        rest_endpoints = {"api_endpoint": rest, "gcs_endpoint": rest, "token_endpoint": f"{rest}/token"}
        return rest_endpoints | {"storage_read_endpoint": grpc}

    http.on("^POST /token", {"access_token": "replayed", "expires_in": 3600})
    http.on("^POST /replay/endpoints", lambda request: endpoints(request.json["round_trip_ms"]))
    http.on("^POST /replay/prepare", prepare)
    http.on("^POST /replay/usage", lambda _request: usage(api, jobs))
    http.on("^POST /replay/begin", lambda request: begin(request, http, api, jobs))
    print(http.url, flush=True)
    sys.stdin.read()
    os._exit(0)  # gRPC's threads would wait for a stream that nobody reads any more


if __name__ == "__main__":
    main(*sys.argv[1:])
