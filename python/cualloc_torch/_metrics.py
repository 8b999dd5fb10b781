"""Serves a process's metrics on a loopback port, for the launcher's --metrics-port."""

import errno
import os
import socketserver
import sys
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler

from . import metrics

PORT_VARIABLE = "CUALLOC_METRICS_PORT"
LAST_PORT = 65535


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True

    def handle_error(self, request: object, client_address: object) -> None:
        if not isinstance(sys.exc_info()[1], ConnectionError):  # a scraper that hangs up is no news
            super().handle_error(request, client_address)  # type: ignore[arg-type]


class _Handler(BaseHTTPRequestHandler):
    timeout = 30

    def do_GET(self) -> None:
        if self.path.partition("?")[0] != "/metrics":
            self.send_error(HTTPStatus.NOT_FOUND, "the metrics are at /metrics")
            return
        body = metrics().encode()
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        """Keeps requests out of the script's output."""


def serve_if_asked() -> None:
    """Serves from CUDA's first use, so that torchrun itself and data loaders take no port."""
    import torch

    if PORT_VARIABLE in os.environ:
        port = int(os.environ[PORT_VARIABLE])
        torch.cuda._lazy_call(lambda: _serve(port))


def _serve(port: int) -> None:
    rank = os.environ.get("LOCAL_RANK", "")
    server = _listen(port + int(rank) if port and rank.isdecimal() else port)
    os.register_at_fork(after_in_child=server.socket.close)
    threading.Thread(target=server.serve_forever, name="cualloc-metrics", daemon=True).start()
    url = f"http://127.0.0.1:{server.server_address[1]}/metrics"
    sys.stderr.write(f"cualloc: process {os.getpid()} serves its metrics at {url}\n")


def _listen(first: int) -> _Server:
    for port in range(first, LAST_PORT + 1):
        try:
            return _Server(("127.0.0.1", port), _Handler)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise RuntimeError(f"cualloc: cannot serve metrics on port {port}: {error.strerror}") from error
    raise RuntimeError(f"cualloc: cannot serve metrics, since no port from {first} up is free")
