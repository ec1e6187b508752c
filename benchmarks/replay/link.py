"""A network's delay, on loopback."""

import contextlib
import queue
import socket
import threading
import time

_CHUNK_BYTES = 256 << 10


class Link:
    """Passes connections on to a port, and holds each byte for half a round trip in either direction.

    It takes whatever is sent, so only the peers' own flow control limits what is in flight.
    """

    def __init__(self, upstream_port, round_trip_seconds):
        self._upstream, self._round_trip = ("127.0.0.1", upstream_port), round_trip_seconds
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=128)
        self.port = self._listener.getsockname()[1]
        self.connections = 0
        _start(self._accept)

    def close(self):
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                self.connections += 1
                _start(self._connect, client)

    def _connect(self, client):
        time.sleep(self._round_trip)  # TCP's handshake
        with client, socket.create_connection(self._upstream) as server:
            replies = _start(self._carry, server, client)
            self._carry(client, server)
            replies.join()

    def _carry(self, sender, receiver):
        receiver.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        in_flight = queue.SimpleQueue()
        delivery = _start(_deliver, in_flight, receiver)
        with contextlib.suppress(OSError):
            while chunk := sender.recv(_CHUNK_BYTES):
                in_flight.put((time.monotonic() + self._round_trip / 2, chunk))
        in_flight.put(None)
        delivery.join()


def _deliver(in_flight, receiver):
    with contextlib.suppress(OSError):
        for due, chunk in iter(in_flight.get, None):
            if (wait := due - time.monotonic()) > 0:
                time.sleep(wait)
            receiver.sendall(chunk)
        receiver.shutdown(socket.SHUT_WR)


def _start(work, *arguments):
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread
