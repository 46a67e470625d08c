"""Workflows as the tools of an MCP server."""

import asyncio
import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial
from typing import Any

from mcp import MCPError, types
from mcp.server import Server
from pydantic import ValidationError

from stepward import __version__
from stepward.client import ApiError
from stepward.errors import DefinitionError, InvalidValue
from stepward.integrations.arguments import WRONG_ARGUMENTS, Arguments
from stepward.integrations.tool import WorkflowTool

#: Calls that may wait at once. One that queued would outlast its timeout, and its client would start a second run.
MOST_CALLS = 100


def mount(tools: Sequence[WorkflowTool]) -> Server[Any]:
    by_name, schema = {tool.name: tool for tool in tools}, Arguments.model_json_schema()
    if len(by_name) != len(tools):
        raise DefinitionError("two workflows would be offered under one name: give one a `name`")
    places, threads = asyncio.Semaphore(MOST_CALLS), ThreadPoolExecutor(MOST_CALLS)

    async def list_tools(_context: Any, _request: Any) -> types.ListToolsResult:
        offered = [types.Tool(name=each.name, description=each.description, input_schema=schema) for each in tools]
        return types.ListToolsResult(tools=offered)

    async def call_tool(_context: Any, request: types.CallToolRequestParams) -> types.CallToolResult:
        if request.name not in by_name:
            raise MCPError(types.INVALID_PARAMS, f"there is no such tool; the tools are: {', '.join(by_name)}")
        if places.locked():
            return _error(f"{MOST_CALLS} calls are under way, so nothing was sent: try again later")
        try:
            given = Arguments.model_validate(request.arguments or {})
            call = partial(copy_context().run, by_name[request.name], given.message, given.run_id)
            async with places:
                text = str(await asyncio.get_running_loop().run_in_executor(threads, call))
        except ValidationError:
            return _error(WRONG_ARGUMENTS)
        except (InvalidValue, ApiError) as error:
            return _error(str(error))
        return types.CallToolResult(content=[types.TextContent(text=text)], structured_content=json.loads(text))

    return Server("stepward", version=__version__, on_list_tools=list_tools, on_call_tool=call_tool)


def _error(text: str) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=text)], is_error=True)
