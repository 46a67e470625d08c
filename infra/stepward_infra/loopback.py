"""An HTTP server on 127.0.0.1 that answers only requests meant for it, so that no web page can use it."""

import json
import signal
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

from stepward.errors import StepwardError

#: (status, headers, body)
Answer = tuple[int, dict[str, str], bytes]
#: Takes the method, the path with its query, the headers and the body.
App = Callable[[str, str, dict[str, str], bytes], Answer]

_MAX_BODY = 10 * 1024 * 1024  # as API Gateway's


def problem(status: int, code: str, detail: str) -> Answer:
    body = {
        "type": f"urn:stepward:{code}",
        "title": code.replace("_", " "),
        "status": status,
        "code": code,
        "detail": detail,
    }
    return status, {"Content-Type": "application/problem+json"}, json.dumps(body).encode()


@contextmanager
def until_stopped() -> Iterator[None]:
    """Leaving the block waits for Ctrl-C or SIGTERM. Either is safe from the block's first line."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        yield
        threading.Event().wait()


class LoopbackServer(ThreadingHTTPServer):
    """The port is bound at once, so that `url` is known before `serve` is given what to serve."""

    request_queue_size = 128
    app: App

    def __init__(self, port: int) -> None:
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except (OSError, OverflowError) as error:
            reason = getattr(error, "strerror", None) or error
            raise StepwardError(f"cannot listen on port {port} ({reason}): choose another with --port") from None
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.hosts = {f"{name}:{self.server_port}" for name in ("127.0.0.1", "localhost")}
        self._thread = threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True)

    def serve(self, app: App) -> Self:
        self.app = app
        self._thread.start()
        return self

    def __exit__(self, *_error: object) -> None:
        if self._thread.is_alive():
            self.shutdown()
        self.server_close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Silent: the base class prints a traceback whenever a client hangs up."""


class _Handler(BaseHTTPRequestHandler):
    server: LoopbackServer

    def _answer(self) -> Answer:
        origin, length = self.headers.get("Origin"), self.headers.get("Content-Length", "0")
        if self.headers.get("Host", "").lower() not in self.server.hosts:
            return problem(403, "foreign_host", f"this server answers only as {self.server.url}")
        if origin is not None and origin.removeprefix("http://") not in self.server.hosts:
            return problem(403, "foreign_origin", "this server takes no requests from other sites")
        if "Transfer-Encoding" in self.headers or not length.isdecimal():
            return problem(411, "length_required", "send the body with a Content-Length")
        if int(length) > _MAX_BODY:
            return problem(413, "too_large", f"the body is larger than {_MAX_BODY} bytes")
        body = self.rfile.read(int(length))
        try:
            return self.server.app(self.command, self.path, dict(self.headers.items()), body)
        except Exception as error:
            traceback.print_exc()
            return problem(500, "internal", f"the server raised {type(error).__name__}: its terminal says where")

    def _handle(self) -> None:
        status, headers, body = self._answer()
        self.send_response(status)
        for name, value in {**headers, "Content-Length": str(len(body))}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_GET = do_HEAD = do_POST = do_PATCH = do_PUT = do_DELETE = _handle

    def log_message(self, format: str, *args: Any) -> None:
        """Silent: a path may hold a callback token."""
