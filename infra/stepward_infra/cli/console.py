"""`console`: the web console on loopback, for an API that runs elsewhere."""

import json
import secrets
from pathlib import Path
from typing import Annotated

import typer

from stepward.client import is_loopback
from stepward_infra.cli.connection import Connection, remote

CONSOLE_PORT = 8001


@remote
def console(
    api: Connection, port: Annotated[int, typer.Option(help="0 takes any that is free.")] = CONSOLE_PORT
) -> None:
    """Serve the web console on loopback, until interrupted. It calls the API with your credentials.

    Example: stepward console --stack Agents
    """
    from stepward_infra.console.server import Console
    from stepward_infra.loopback import LoopbackServer, until_stopped
    from stepward_infra.reports.prices import load_prices

    prices, key = load_prices(Path.cwd()), secrets.token_urlsafe(24)
    with LoopbackServer(port) as server:
        api.client.request("GET", "/runs", query={"limit": 1})  # fails now on a wrong address or credential
        dev = is_loopback(api.client.url) and not api.token
        server.serve(Console(api.client, prices, dev=dev, principal=api.principal or "", key=key))
        link = f"{server.url}/#key={key}"
        ready = f"The console for {api.client.url} is at\n  {link}\nWhoever has this link acts as you."
        with until_stopped():
            print(json.dumps({"url": link, "api": api.client.url}) if api.as_json else ready, flush=True)
