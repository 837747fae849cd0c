"""What gunicorn is given to serve gRPC on the web port, and to write to the common log.

Its threaded worker speaks HTTP/2, but keeps one of its few threads for as long as a connection lasts, so
four idle exporters would stop a process. Here a connection waits on a thread of its own, and only its
requests take turns in the pool.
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

# With HTTP/2's default of 64 KiB a sender stops that often for a round trip. Each waiting stream holds one.
WINDOW_BYTES = 256 * 1024
_HTTP2 = object()


class Worker(gthread.ThreadWorker):
    def run(self) -> None:
        self.http2_threads = ThreadPoolExecutor(self.worker_connections, "http2")
        self.http2_connections: set[Any] = set()
        with counters.flushing():
            super().run()

    def handle(self, conn: Any) -> Any:
        if not conn.initialized:
            if not conn.wait_for_data(gthread.DEFAULT_WORKER_DATA_TIMEOUT):
                return gthread._DEFER
            conn.sock.setblocking(True)
            with suppress(OSError):
                # HTTP/2 opens with this word, which no other request may.
                if conn.sock.recv(4, socket.MSG_PEEK | socket.MSG_WAITALL) == b"PRI ":
                    return _HTTP2
        return super().handle(conn)

    def finish_request(self, conn: Any, fs: Future) -> None:
        if not fs.cancelled() and not fs.exception() and fs.result() is _HTTP2:
            conn.parser = HTTP2ServerConnection(self.cfg, conn.sock, conn.client)
            self.http2_connections.add(conn)
            ended = self.http2_threads.submit(self._converse, conn)
            ended.add_done_callback(lambda _: self.method_queue.defer(self._forget, conn))
        else:
            super().finish_request(conn, fs)

    def _forget(self, conn: Any) -> None:
        self.http2_connections.remove(conn)
        self.nr_conns -= 1

    def _converse(self, conn: Any) -> None:
        try:
            self._greet(conn)
            self.handle_http2(conn)
        finally:
            conn.close(graceful=True)  # here, since waiting for the peer would hold up the main loop

    def _greet(self, conn: Any) -> None:
        conn.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        conn.parser.initiate_connection()
        # gunicorn's own options for these are undone by the defaults that it sends after them.
        sizes = {SettingCodes.INITIAL_WINDOW_SIZE: WINDOW_BYTES, SettingCodes.MAX_FRAME_SIZE: WINDOW_BYTES}
        conn.parser.h2_conn.update_settings(sizes)
        conn.parser.h2_conn.increment_flow_control_window(4 * WINDOW_BYTES)

    def handle_http2_request(self, req: Any, conn: Any, h2_conn: Any) -> None:
        # Go's gRPC pings after each answer to measure the link, which at speed would pass for a flood.
        h2_conn._control_times.clear()
        # A process stops accepting at its limit, so past half of it a connection ends with its requests.
        if len(self.http2_connections) > self.worker_connections // 2 and not h2_conn.draining:
            h2_conn.draining, h2_conn.peer_last_stream_id = True, max(h2_conn.streams, default=0)
        self.tpool.submit(super().handle_http2_request, req, conn, h2_conn).result()

    def handle_exit(self, sig: int, frame: object) -> None:
        super().handle_exit(sig, frame)
        # Wakes the idle ones; a busy one leaves after its request.
        for conn in list(self.http2_connections):
            if not conn.parser.streams:
                with suppress(OSError):
                    conn.sock.shutdown(socket.SHUT_RD)


class Logger(glogging.Logger):
    def setup(self, cfg: Any) -> None:
        super().setup(cfg)
        self.error_log.handlers.clear()
        self.error_log.propagate = True
