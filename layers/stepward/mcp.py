"""Calls an MCP server from inside a tool, over streamable HTTP. `stepward mcp add` writes such tools."""

import asyncio
import json
import logging
import os
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import KW_ONLY, dataclass
from decimal import Decimal
from typing import Any
from urllib.parse import urlsplit

from pydantic import BaseModel

from stepward.client import is_loopback
from stepward.errors import DefinitionError, InvalidValue, ModelError, ModelUnavailable, StepwardError, ToolError
from stepward.formats import Json
from stepward.limits import RESULT_BYTES
from stepward.models.keys import Secret, is_key
from stepward.tools import running
from stepward.values.plain import plain

try:
    import anyio
    import httpx2
    from mcp import Client, MCPError, types
    from mcp.client.streamable_http import streamable_http_client
except ModuleNotFoundError as error:
    raise DefinitionError(f"{error.name} is not installed: pip install 'stepward[mcp]'") from None

__all__ = ["McpServer", "OutcomeUnknown"]

MAX_TOOLS = 1000
MAX_PAGES = 100
#: For a listing, and for a call that no run makes.
SECONDS = 30
_ERROR_CHARS = 2000

# The SDK logs what it cannot parse, and that may be personal data.
for _logger in ("client", "mcp.client", "mcp.shared"):
    logging.getLogger(_logger).setLevel(logging.CRITICAL)


class OutcomeUnknown(StepwardError):
    """The call was sent, and nothing shows that it had no effect. Let it through, and the tool's `effect` decides."""


@dataclass(frozen=True)
class McpServer:
    """Where a server is, and how far its errors can be trusted. Each call has a connection of its own.

    Args:
        token_secret: The name or the ARN of a secret that holds a bearer token. The construct lets a tool read it if
            the tool's function names this server.
        token_env: A variable that holds the token, for local runs. If it is set, the secret is not read.
        errors_are_safe: Your word that when this server answers a call with an error, nothing has happened.
    """

    url: str
    _: KW_ONLY
    token_secret: str | None = None
    token_env: str | None = None
    errors_are_safe: bool = False

    def __post_init__(self) -> None:
        if not _is_address(self.url):
            raise DefinitionError("an MCP server's address starts with https:// or http://, and holds no password")
        if (self.token_secret or self.token_env) and not (self.url.startswith("https:") or is_loopback(self.url)):
            raise DefinitionError("an MCP server's token would travel in the clear: use an https:// address")
        if self.token_secret is not None and not re.fullmatch(r"[\w/+=.@:-]{1,2048}", self.token_secret, re.ASCII):
            raise DefinitionError("an MCP server's token_secret is the name or the ARN of one secret")
        if self.token_env is not None and not re.fullmatch(r"[A-Za-z_]\w{0,255}", self.token_env, re.ASCII):
            raise DefinitionError("an MCP server's token_env is the name of a variable, and not the token itself")
        if type(self.errors_are_safe) is not bool:
            raise DefinitionError("an MCP server's errors_are_safe is True or False")

    def __str__(self) -> str:
        return f"the MCP server at {urlsplit(self.url).netloc}"  # a path or a query may hold a key

    def call(self, name: str, nullable: Mapping[str, Any] | None = None, /, **arguments: Any) -> Any:
        """Send one call, once. An argument that is None is left out, but one in `nullable` is sent as null.

        Returns the structured result; or else the text; or else, if there is more than text, the blocks of content.

        Raises:
            ToolError: Nothing was sent. Or the server answered with an error, and either the tool only reads or
                `errors_are_safe`.
            OutcomeUnknown: Any other failure.
        """
        tool = running.get()
        # It gives up before its Lambda is stopped, and so can still say whether anything was sent.
        exchange = _Exchange(self, max(tool.timeout - 1, 0.8) if tool else SECONDS)
        given = {key: value for key, value in arguments.items() if value is not None}
        with exchange:
            asyncio.run(exchange.call(name, _as_sent({**(nullable or {}), **given})))
        if not exchange.sent:
            raise ToolError(f"nothing was sent to {self}: {exchange.failure}")
        if (result := exchange.result) is None:
            raise OutcomeUnknown(f"{self} gave no result for {name}: {exchange.failure}")
        if not result.is_error:
            return _returned(result)
        said = exchange.quoted("\n".join(each.text for each in result.content if each.type == "text") or "no reason")
        if self.errors_are_safe or (tool and tool.effect == "read"):
            raise ToolError(said)
        raise OutcomeUnknown(f"{self} answered {name} with an error: {said}")

    def tools(self) -> list[Json]:
        """What the server lists now, in the protocol's JSON. Raises `StepwardError` if it cannot be asked."""
        with _Exchange(self, SECONDS) as exchange:
            asyncio.run(exchange.list_all())
        if exchange.listing is None:
            raise StepwardError(f"{self} did not list its tools: {exchange.failure}")
        return [each.model_dump(mode="json", by_alias=True, exclude_none=True) for each in exchange.listing]


class _Exchange:
    """One connection, and how far it got. Its `with` block notes a failure: one in hanging up spoils no result."""

    def __init__(self, server: McpServer, seconds: float) -> None:
        self._server, self._seconds = server, seconds
        self._token = self._status = self.failure = ""
        #: Where the listing came from, after any redirect.
        self._address: httpx2.URL | None = None
        self.sent = self._has_left = False
        self.result: types.CallToolResult | None = None
        self.listing: list[types.Tool] | None = None

    def __enter__(self) -> "_Exchange":
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> bool:
        if not isinstance(error, Exception):
            return False
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, TimeoutError):
            self.failure = f"it did not answer in {self._seconds:g} seconds"
        else:
            kind = "" if isinstance(error, StepwardError | MCPError) else f"{type(error).__name__}: "
            self.failure = self.quoted(f"{kind}{error}{self._status}".removesuffix(": "))
        return True

    def quoted(self, text: str) -> str:
        return (text.replace(self._token, "(the token)") if self._token else text)[:_ERROR_CHARS]

    async def list_all(self) -> None:
        async with self._connected() as client:
            self.listing = await _listed(client)

    async def call(self, name: str, arguments: Json) -> None:
        async with self._connected() as client:
            # The SDK needs the tool's entry, and would otherwise ask for it after the call has had its effect.
            if name not in (each.name for each in await _listed(client, until=name)):
                raise StepwardError(f"it no longer has a tool {name!r}")
            self.sent = True
            try:
                self.result = await client.session.call_tool(name, arguments)  # `client.call_tool` may send it again
            except MCPError as error:
                # The SDK makes up other codes itself, for a lost connection or a gateway's error page.
                if error.code != types.INVALID_PARAMS:
                    raise
                self.result = types.CallToolResult(content=[types.TextContent(text=error.message)], is_error=True)

    @asynccontextmanager
    async def _connected(self) -> AsyncIterator[Client]:
        with anyio.fail_after(self._seconds):
            self._token = _token(self._server)
            headers = {"Authorization": f"Bearer {self._token}"} if self._token else {}
            async with httpx2.AsyncClient(
                headers=headers, timeout=None, event_hooks={"request": [self._send_once], "response": [self._note]}
            ) as http:
                transport = streamable_http_client(
                    self._server.url, http_client=http, max_sse_event_size=3 * RESULT_BYTES
                )
                async with Client(transport, cache=None) as client:
                    yield client

    async def _send_once(self, request: httpx2.Request) -> None:
        """The SDK follows a redirect by sending the call again, though the server may have carried it out."""
        if self.sent and request.method == "POST" and json.loads(await request.aread()).get("method") == "tools/call":
            if self._has_left:
                raise StepwardError("it redirected the call, which is never sent twice")
            self._has_left, request.url = True, self._address or request.url

    async def _note(self, response: httpx2.Response) -> None:
        """The SDK's errors leave the status out, and it is what tells a wrong token from a wrong address."""
        if response.request.method == "POST":
            self._address = response.request.url if response.is_success else self._address
            self._status = f" (HTTP {response.status_code})" if response.is_error else ""


async def _listed(client: Client, until: str | None = None) -> list[types.Tool]:
    found, cursor = list[types.Tool](), None
    for _ in range(MAX_PAGES):
        page = await client.list_tools(cursor=cursor)
        found, cursor = found + page.tools, page.next_cursor
        if len(found) > MAX_TOOLS:
            break
        if not cursor or any(each.name == until for each in page.tools):
            return found
    raise StepwardError(f"it has more than {MAX_TOOLS:,} tools, or more than {MAX_PAGES} pages of them")


def _token(server: McpServer) -> str:
    if server.token_env and (token := os.environ.get(server.token_env)):
        if not is_key(token):
            raise StepwardError(f"the variable {server.token_env} must hold only the token")
        return token.strip()
    if server.token_secret:
        try:
            return Secret(server.token_secret, f"the secret {server.token_secret}", locally="token_env").fetch()
        except (ModelError, ModelUnavailable) as error:
            raise StepwardError(str(error)) from None
    if server.token_env:
        raise StepwardError(f"the variable {server.token_env} is not set, and there is no token_secret")
    return ""


def _is_address(url: Any) -> bool:
    with suppress(ValueError):
        if isinstance(url, str) and re.fullmatch(r"https?://[!-~]{1,2000}", url):
            parts = urlsplit(url)
            return bool(parts.hostname) and parts.port != 0 and "@" not in parts.netloc
    return False


def _as_sent(value: Any) -> Any:
    """It goes by values alone, as policy and approvers do: a field that is None by default is left out when None."""
    if isinstance(value, BaseModel):
        fields = type(value).model_fields
        kept = (
            (name, item)
            for name, item in value
            if item is not None or name not in fields or fields[name].default is not None
        )
        return {(name in fields and fields[name].alias) or name: _as_sent(item) for name, item in kept}
    if isinstance(value, Mapping):
        return {key: _as_sent(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_sent(item) for item in value]
    if isinstance(value, Decimal):
        # Most servers read a number as a double. What they then pay must be what was allowed.
        if not value.is_finite() or Decimal(repr(float(value))) != value:
            raise InvalidValue("a number has more digits than JSON carries exactly; use 15 at most")
        return int(value) if value == value.to_integral_value() else float(value)
    return plain(value)


def _returned(result: types.CallToolResult) -> Any:
    if result.structured_content is not None:
        return result.structured_content
    texts = [each.text for each in result.content if each.type == "text"]
    if len(texts) == len(result.content):
        return "\n".join(texts)
    return [each.model_dump(mode="json", by_alias=True, exclude_none=True) for each in result.content]
