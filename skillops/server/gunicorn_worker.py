"""A gunicorn worker that also serves gRPC on the web port, and a logger that writes to the common log.

gunicorn's threaded worker speaks HTTP/2, but gives a connection one of its few threads for as long as it
lasts, so four idle exporters would block a process. Here each HTTP/2 connection waits on a thread of its own,
and only its requests use the pool.
"""

import socket
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from gunicorn import glogging
from gunicorn.http2.connection import HTTP2ServerConnection
from gunicorn.workers import gthread
from h2.settings import SettingCodes

from skillops.operations import counters

# The flow-control window. With the default, a sender waits for a round trip after every 64 KiB. Each waiting
# stream may buffer one window.
WINDOW_BYTES = 256 * 1024
_IS_HTTP2 = object()  # what `handle` returns for a connection that must move to a thread of its own


class Worker(gthread.ThreadWorker):
    def run(self) -> None:
        self.http2_threads = ThreadPoolExecutor(self.worker_connections, "http2")
        self.http2_connections: set[Any] = set()
        with counters.flushing():  # saves the request counts for Prometheus every few seconds
            super().run()

    def handle(self, conn: Any) -> Any:
        if not conn.initialized:
            if not conn.wait_for_data(gthread.DEFAULT_WORKER_DATA_TIMEOUT):
                return gthread._DEFER  # back to gunicorn's poller, until the client sends something
            conn.sock.setblocking(True)
            with suppress(OSError):
                # HTTP/2's connection preface starts with a method that HTTP/1 reserves for it.
                if conn.sock.recv(4, socket.MSG_PEEK | socket.MSG_WAITALL) == b"PRI ":
                    return _IS_HTTP2
        return super().handle(conn)

    def finish_request(self, conn: Any, fs: Future) -> None:
        if not fs.cancelled() and not fs.exception() and fs.result() is _IS_HTTP2:
            conn.parser = HTTP2ServerConnection(self.cfg, conn.sock, conn.client)
            self.http2_connections.add(conn)
            serving = self.http2_threads.submit(self._serve_http2, conn)
            serving.add_done_callback(lambda _: self.method_queue.defer(self._remove_http2_connection, conn))
        else:
            super().finish_request(conn, fs)

    def _remove_http2_connection(self, conn: Any) -> None:
        self.http2_connections.remove(conn)
        self.nr_conns -= 1

    def _serve_http2(self, conn: Any) -> None:
        try:
            self._start_http2(conn)
            self.handle_http2(conn)
        finally:
            conn.close(graceful=True)  # here, since waiting for the peer would hold up the main loop

    def _start_http2(self, conn: Any) -> None:
        conn.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        conn.parser.initiate_connection()
        # gunicorn's own options for these are undone by the defaults that it sends after them.
        sizes = {SettingCodes.INITIAL_WINDOW_SIZE: WINDOW_BYTES, SettingCodes.MAX_FRAME_SIZE: WINDOW_BYTES}
        conn.parser.h2_conn.update_settings(sizes)
        conn.parser.h2_conn.increment_flow_control_window(4 * WINDOW_BYTES)

    def handle_http2_request(self, req: Any, conn: Any, h2_conn: Any) -> None:
        # Go's gRPC client pings after each response, and at high rates gunicorn would take that for a flood.
        h2_conn._control_times.clear()
        # A process stops accepting at its connection limit. Past half that limit, close idle connections.
        if len(self.http2_connections) > self.worker_connections // 2 and not h2_conn.draining:
            h2_conn.draining, h2_conn.peer_last_stream_id = True, max(h2_conn.streams, default=0)
        self.tpool.submit(super().handle_http2_request, req, conn, h2_conn).result()

    def handle_exit(self, sig: int, frame: object) -> None:
        super().handle_exit(sig, frame)
        # Wake the idle connections so that they close. A busy one closes after its request.
        for conn in list(self.http2_connections):
            if not conn.parser.streams:
                with suppress(OSError):
                    conn.sock.shutdown(socket.SHUT_RD)


class Logger(glogging.Logger):
    def setup(self, cfg: Any) -> None:
        super().setup(cfg)
        self.error_log.handlers.clear()
        self.error_log.propagate = True
