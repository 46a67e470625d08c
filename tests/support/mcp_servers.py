"""MCP servers on loopback: any of the official SDK's, and the protocol's reference server."""

import os
import shutil
import socket
import subprocess
import threading
from contextlib import chdir, contextmanager

import pytest
import uvicorn
from mcp import types
from mcp.server import Server
from typer.testing import CliRunner

from stepward_infra.cli.main import app
from support.projects import REPO, until

_EVERYTHING = REPO / "node_modules/@modelcontextprotocol/server-everything/dist/transports/streamableHttp.js"
#: As published it listens on every interface, so this keeps it to a free port of loopback.
_ON_LOOPBACK = """
const { Server } = require("node:net"), listen = Server.prototype.listen;
Server.prototype.listen = function () {
  return listen.call(this, 0, "127.0.0.1", () => process.stdout.write(`${this.address().port}\\n`));
};
console.log = () => {};
import(process.argv[1]);
"""


@contextmanager
def serving(asgi):
    """Yields the address of an ASGI app."""
    server = uvicorn.Server(uvicorn.Config(asgi, log_level="critical", ws="none", timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listening:
        thread = threading.Thread(target=server.run, args=([listening],), daemon=True)
        thread.start()
        try:
            until(lambda: server.started)
            yield f"http://127.0.0.1:{listening.getsockname()[1]}/mcp"
        finally:
            server.should_exit = True
            thread.join()


class Listing:
    """Lists whatever is in `tools`, two to a page, and notes each call's name and arguments."""

    def __init__(self):
        self.tools, self.calls = [], []
        self.app = Server("listing", on_list_tools=self._list, on_call_tool=self._call).streamable_http_app()

    async def _list(self, _context, request):
        start = int(request.cursor or 0) if request else 0
        page = [types.Tool.model_validate(each) for each in self.tools[start : start + 2]]
        return types.ListToolsResult(tools=page, next_cursor=str(start + 2) if self.tools[start + 2 :] else None)

    async def _call(self, _context, request):
        self.calls.append((request.name, request.arguments))
        return types.CallToolResult(content=[types.TextContent(text="done")])


@contextmanager
def everything():
    """Yields the address of `@modelcontextprotocol/server-everything`."""
    if not (shutil.which("node") and _EVERYTHING.exists()):
        pytest.skip("needs Node.js and `npm ci`")
    command, bare = ["node", "-e", _ON_LOOPBACK, _EVERYTHING.as_uri()], {"PATH": os.environ["PATH"]}
    with subprocess.Popen(command, env=bare, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        try:
            yield f"http://127.0.0.1:{int(process.stdout.readline())}/mcp"
        finally:
            process.terminate()


def stepward(root, *args, code=0):
    """Runs a command in this process, in `root`."""
    with chdir(root):
        result = CliRunner().invoke(app, args, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))
