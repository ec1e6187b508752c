"""A loopback HTTP server that follows a script, and passes everything else to a real server."""

import json
import re
import socket
import sys
import threading
import urllib.parse
from collections.abc import Callable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import requests

DROP = object()
"""A reply that closes the connection without a word."""


@dataclass
class Reply:
    body: dict | bytes
    status: int = 200
    headers: dict = field(default_factory=dict)
    send: Callable = lambda content, write: write(content)
    """Writes the body. If it writes too little, the connection is closed."""


def refusal(status, reason, message):
    """An error in the form that Google's REST APIs use."""
    details = {"code": status, "message": message, "errors": [{"reason": reason, "message": message}]}
    return Reply({"error": details}, status)


def failed_job(reason, message):
    """A reply to `jobs.insert`. BigQuery accepts such a job, and gives its failure in the job's status."""

    def reply(request):
        if request.json["configuration"].get("dryRun"):
            return None
        error = {"reason": reason, "message": message}
        return request.json | {"status": {"state": "DONE", "errorResult": error, "errors": [error]}}

    return reply


@dataclass
class Request:
    method: str
    target: str
    headers: dict
    body: bytes
    upstream: str | None

    @property
    def path(self):
        return urllib.parse.unquote(urllib.parse.urlsplit(self.target).path)

    @property
    def query(self):
        return dict(urllib.parse.parse_qsl(urllib.parse.urlsplit(self.target).query))

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def form(self):
        return dict(urllib.parse.parse_qsl(self.body.decode()))

    def forward(self, body=None):
        """The real server's reply, to this request or to one with another JSON body."""
        if self.upstream is None:
            return refusal(404, "notFound", f"Not found: {self.path}")
        headers = {
            name: value
            for name, value in self.headers.items()
            if name in ("content-type", "range", "content-range")
        }
        with requests.Session() as session:
            session.trust_env = False
            data = self.body if body is None else json.dumps(body)
            reply = session.request(
                self.method, self.upstream + self.target, data=data, headers=headers, timeout=120
            )
        kept = {
            name: value
            for name, value in reply.headers.items()
            if name.lower() in ("location", "content-range", "range")
        }
        is_json = (
            "json" in reply.headers.get("content-type", "")
            and reply.content
            and "alt=media" not in self.target
        )
        return Reply(reply.json() if is_json else reply.content, reply.status_code, kept)


class ScriptedHttp:
    def __init__(self, upstream=None, tls=None):
        self.requests = []
        self._rules = []
        self._lock = threading.Lock()
        script = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def answer(self):
                body = self.rfile.read(int(self.headers.get("content-length") or 0))
                headers = {name.lower(): value for name, value in self.headers.items()}
                reply = script.reply_to(Request(self.command, self.path, headers, body, upstream))
                if reply is DROP:
                    self.connection.shutdown(socket.SHUT_RDWR)
                    self.close_connection = True
                    return
                is_json = not isinstance(reply.body, bytes)
                content = json.dumps(reply.body).encode() if is_json else reply.body
                self.send_response_only(reply.status)
                kind = "application/json" if is_json else "application/octet-stream"
                for name, value in {
                    "Date": self.date_time_string(),
                    "Content-Type": kind,
                    "Content-Length": len(content),
                    **reply.headers,
                }.items():
                    self.send_header(name, value)
                self.end_headers()
                written = []
                reply.send(content, lambda part: written.append(self.wfile.write(part)))
                self.close_connection |= sum(written) < len(content)

            do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = answer  # noqa: N815

            def log_message(self, *_):
                pass

        self._server = _Server(("127.0.0.1", 0), Handler)
        self._server.tls = tls
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def drop_handshakes(self, count):
        self._server.dropped_handshakes = count

    def on(self, pattern, reply, times=None):
        """Answer requests whose "METHOD /path" matches. Later rules come first.

        `reply` is a Reply, a JSON body, DROP, or a function of the request that gives one, or None to pass.
        """
        self._rules.insert(0, [re.compile(pattern), reply, times])

    def edit(self, pattern, change):
        """Let `change` alter the JSON of the real server's successful replies."""

        def edited(request):
            reply = request.forward()
            if reply.status == 200:
                change(reply.body)
            return reply

        self.on(pattern, edited)

    def reset(self):
        self._rules.clear()
        self.requests.clear()

    def seen(self, pattern):
        return [
            request for request in self.requests if re.search(pattern, f"{request.method} {request.path}")
        ]

    def reply_to(self, request):
        self.requests.append(request)
        for rule in list(self._rules):
            pattern, reply, _ = rule
            with self._lock:
                if rule[2] == 0 or not pattern.search(f"{request.method} {request.path}"):
                    continue
                rule[2] = rule[2] and rule[2] - 1
            if (reply := reply(request) if callable(reply) else reply) is not None:
                return Reply(reply) if isinstance(reply, dict | bytes) else reply
        return request.forward()

    def close(self):
        self._server.shutdown()
        self._server.server_close()


class _Server(ThreadingHTTPServer):
    request_queue_size = 128
    block_on_close = False
    dropped_handshakes = 0

    def get_request(self):
        connection, address = super().get_request()
        if self.dropped_handshakes:
            self.dropped_handshakes -= 1
            with connection:
                connection.recv(1 << 16)
            raise ConnectionAbortedError
        return self.tls.wrap_socket(connection, server_side=True) if self.tls else connection, address

    def handle_error(self, request, client_address):
        """A client that hangs up is part of many tests."""
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)
