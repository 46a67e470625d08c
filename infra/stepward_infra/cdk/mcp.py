"""What a tool that calls an MCP server needs on AWS."""

import inspect
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from stepward.client import is_loopback
from stepward.tools import Tool
from stepward_infra.cdk.models import reading_secret
from stepward_infra.cdk.rights import Place, Statement

if TYPE_CHECKING:
    from stepward.mcp import McpServer


def servers_of(tool: Tool[..., Any]) -> "list[McpServer]":
    """Those that its function names. A project with none has not imported the module, and may lack the SDK."""
    module, function = sys.modules.get("stepward.mcp"), inspect.unwrap(tool.function)
    if module is None or not inspect.isfunction(function):
        return []
    return [each for each in inspect.getclosurevars(function).globals.values() if isinstance(each, module.McpServer)]


def token_rights(servers: "list[McpServer]", place: Place) -> list[Statement]:
    return [
        reading_secret(name, place) for name in sorted({each.token_secret for each in servers if each.token_secret})
    ]


def server_warnings(servers: "list[McpServer]") -> Iterator[str]:
    """What would deploy, and then fail at its first call."""
    for server in servers:
        if is_loopback(server.url):
            yield f"{server} is on this machine, where a Lambda cannot reach it; give McpServer its deployed address"
        if server.token_env and not server.token_secret:
            yield f"{server} has only token_env, and that variable is not deployed; add token_secret"
