"""The two transports of `stepward mcp serve`."""

import asyncio
import hmac
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import uvicorn
from mcp.server import Server
from mcp.server.stdio import stdio_server
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import Receive, Scope, Send

from stepward.errors import StepwardError


def over_stdio(server: Server[Any]) -> None:
    """Until the client hangs up."""

    async def serve() -> None:
        async with stdio_server() as (reading, writing):
            await server.run(reading, writing, server.create_initialization_options())

    with suppress(KeyboardInterrupt):
        asyncio.run(serve())


def over_http(server: Server[Any], port: int, token: str, ready: Callable[[str], None]) -> None:
    """On loopback, until interrupted. A caller acts as the user, so it must show `token`. `ready` is told the URL."""
    try:
        listening = socket.create_server(("127.0.0.1", port))
    except (OSError, OverflowError) as error:
        reason = getattr(error, "strerror", None) or error
        raise StepwardError(f"cannot listen on port {port} ({reason}): choose another with --port") from None
    app = server.streamable_http_app(stateless_http=True, json_response=True)  # it refuses other hosts and origins

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        shown = Headers(scope=scope).get("authorization", "") if scope["type"] != "lifespan" else None
        if shown is None or hmac.compare_digest(shown.encode(), f"Bearer {token}".encode()):
            await app(scope, receive, send)
        else:
            refusal = PlainTextResponse("send the token of `stepward mcp serve`", 401, {"WWW-Authenticate": "Bearer"})
            await refusal(scope, receive, send)

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with listening, suppress(KeyboardInterrupt):
        ready(f"http://127.0.0.1:{listening.getsockname()[1]}/mcp")
        uvicorn.Server(uvicorn.Config(guarded, log_level="warning", ws="none", timeout_graceful_shutdown=2)).run(
            [listening]
        )
