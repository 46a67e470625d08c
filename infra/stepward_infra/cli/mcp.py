"""`mcp add` and `mcp check`, for a server's tools; `mcp serve`, for an agent that calls workflows."""

import json
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

import typer

from stepward.errors import StepwardError
from stepward.formats import Json
from stepward.values.hints import suggest
from stepward.values.visible import one_line
from stepward_infra.cli import display
from stepward_infra.cli.connection import Connection, header, parse_json, remote, workflow_names

#: Many clients give up on a call after a minute.
WAIT_SECONDS = 45


@contextmanager
def _reported(as_json: bool) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        display.fail(f"{error.name} is not installed: pip install 'stepward[mcp]'", 2, as_json)
    except (StepwardError, OSError) as error:
        display.fail(error, 2, as_json, lines=False)


def add(
    name: Annotated[str, typer.Argument(help="The tools go in functions/tools/NAME.py.")],
    url: Annotated[str | None, typer.Option(help="The server. By default, the one that the file names.")] = None,
    chosen: Annotated[
        list[str] | None,
        typer.Option("--tool", metavar="NAME", help="Only this tool. By default all, or those chosen before."),
    ] = None,
    prefix: Annotated[str | None, typer.Option(help="Put this before each tool's name.")] = None,
    token_secret: Annotated[
        str | None, typer.Option(metavar="SECRET", help="The secret, in Secrets Manager, that holds a bearer token.")
    ] = None,
    token_env: Annotated[
        str | None, typer.Option(metavar="VARIABLE", help="A variable that holds the token on this machine.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Overwrite your edits, all but @tool's options.")] = False,
    as_json: display.AsJson = False,
) -> None:
    """Write an MCP server's tools as ordinary, typed tools of the project. It exits with 1 if any is left out.

    Example: stepward mcp add billing --url https://billing.example/mcp --token-secret billing/mcp --tool refund
    """
    with _reported(as_json):
        from stepward.mcp import McpServer
        from stepward_infra.mcp.adding import add_tools
        from stepward_infra.mcp.pins import FOLDER

        if url is None and (token_secret or token_env):
            raise StepwardError("--token-secret and --token-env go with --url")
        server = None if url is None else McpServer(url, token_secret=token_secret, token_env=token_env)
        file = add_tools(Path.cwd().resolve(), name, server, chosen or (), prefix, force=force)
        if not file.tools and not file.skipped:
            raise StepwardError(f"{file.server} lists no tools")
    path, tools = f"{FOLDER.as_posix()}/{name}.py", file.tools.values()
    unchecked = {each.info.name: each.unchecked for each in tools if each.unchecked}
    dropped = [info.name for info in file.kept.values() if tools and info not in (each.info for each in tools)]
    if as_json:
        written = {"file": path if tools else None, "tools": [each.info.name for each in tools]}
        display.print_json(written | {"skipped": file.skipped, "unchecked": unchecked, "dropped": dropped})
    elif tools:
        print(f"wrote {path}")
        rows = [(each.info.name, each.info.effect, each.listed["name"]) for each in tools]
        display.print_table(("tool", "effect", "on the server"), rows)
        print("Review its descriptions and effects, then list the tools in a stage.")
    for tool, constraints in unchecked.items():
        display.warn(one_line(f"warning: tool {tool!r}: only the server checks {', '.join(constraints)}"))
    for tool in file.unproven if tools else ():
        fix = 'send its idempotency key again, if it had one, before you make it "idempotent"'
        display.warn(f'warning: tool {tool!r} is "once" again, as its edits are lost: {fix}')
    for tool in dropped:
        display.warn(f"warning: tool {tool!r} is no longer in the file; if it is added again, so are its options")
    for tool, reason in file.skipped.items():
        display.warn(one_line(f"error: tool {tool[:200]!r} was left out: {reason}"))
    raise typer.Exit(1 if file.skipped else 0)


def check(
    names: Annotated[list[str] | None, typer.Argument(metavar="[NAME]...", help="By default, all.")] = None,
    url: Annotated[str | None, typer.Option(help="Ask this address instead, with the same token.")] = None,
    as_json: display.AsJson = False,
) -> None:
    """Report what each MCP server has changed since its tools were added. It exits with 1 if one has drifted.

    Example: stepward mcp check; stepward mcp check billing --url https://staging.billing.example/mcp
    """
    with _reported(as_json):
        from stepward_infra.mcp.pins import added

        known = added(Path.cwd())
        for name in (each for each in names or () if each not in known):
            raise StepwardError(f"no server was added as {name!r}; {suggest(name, known, 'see `stepward mcp add`')}")
        if not known:
            raise StepwardError("no server has been added to a project here; see `stepward mcp add`")
        if url and len(names or known) > 1:
            raise StepwardError("--url is for one server: name it")
        reports = {name: _report(name, url) for name in names or known}
    if as_json:
        display.print_json({"servers": reports})
    for name, report in reports.items():
        if report["error"]:
            display.warn(one_line(f"error: {name}: {report['error']}"))
        elif not as_json:
            print("\n".join(map(one_line, _told(name, report))))
    raise typer.Exit(max(2 if each["error"] else 1 if each["drift"] else 0 for each in reports.values()))


def _report(name: str, url: str | None) -> Json:
    from stepward_infra.mcp.pins import Pins, drift, server_in

    try:
        pins, server = Pins.read(Path.cwd(), name), server_in(Path.cwd(), name)
        listing = replace(server, url=url or server.url).tools()
    except StepwardError as error:
        return {"error": str(error), "drift": [], "new": []}
    assert pins is not None
    new = sorted({each["name"] for each in listing} - {*pins.tools, *pins.others})
    return {"error": None, "drift": [asdict(each) for each in drift(pins, listing)], "new": new}


def _told(name: str, report: Json) -> Iterator[str]:
    for each in report["drift"]:
        change = "is gone" if each["change"] == "removed" else f"has changed its {each['change']}"
        yield f"{name}: {each['tool']!r} {change}"
        yield from (f"    {line}" for line in each["diff"])
    yield f"{name}: to take these changes, run `stepward mcp add {name}`" if report["drift"] else f"{name}: no drift"
    if report["new"]:
        yield f"{name}: the server has new tools, which are not in the project: {', '.join(map(repr, report['new']))}"


@remote
def serve(
    api: Connection,
    workflows: Annotated[list[str], typer.Argument(metavar="WORKFLOW...", autocompletion=workflow_names)],
    describe: Annotated[
        list[str] | None, typer.Option(metavar="WORKFLOW=TEXT", help="Tell the calling agent when to use it.")
    ] = None,
    confirms: Annotated[
        list[str] | None,
        typer.Option(metavar="WORKFLOW", help="Let the calling agent answer its confirmations, asking nobody."),
    ] = None,
    context: Annotated[str | None, typer.Option(metavar="JSON", help="The first state of each run.")] = None,
    timeout: Annotated[
        float, typer.Option(min=0, max=3600, help="Seconds that a call waits for its run.")
    ] = WAIT_SECONDS,
    port: Annotated[
        int | None, typer.Option(help="Serve HTTP on loopback, not stdio. 0 takes any that is free.")
    ] = None,
    access_token: Annotated[
        str | None,
        typer.Option(envvar="STEPWARD_MCP_TOKEN", help="What callers show over HTTP. By default, a new one."),
    ] = None,
) -> None:
    """Offer workflows as MCP tools. The caller can start a run and answer its questions, as you; it can never approve.

    Example: stepward mcp serve support --stack Agents; stepward mcp serve support --port 8002
    """
    from stepward.integrations import as_tool, mcp_server

    descriptions = {each.partition("=")[0]: each.partition("=")[2] for each in describe or ()}
    for name in (each for each in (*descriptions, *(confirms or ())) if each not in workflows):
        raise StepwardError(f"--describe and --confirms name a workflow that is served, and {name!r} is not one")
    state, token = parse_json(context, "--context"), header(access_token, "--access-token")
    if token is not None and not (len(token) >= 16 and token.isascii()):
        raise StepwardError("--access-token takes 16 or more ASCII characters")
    deployed = api.client.request("GET", "/workflows")["workflows"]
    for name in (each for each in workflows if each not in deployed):
        raise StepwardError(f"there is no workflow {name!r}; {suggest(name, deployed, 'see `stepward check`')}")
    server = mcp_server(
        as_tool(
            api.client,
            name,
            name=name.replace("-", "_"),
            description=descriptions.get(name, ""),
            context=state,
            timeout=timeout,
            confirms=name in (confirms or ()),
        )
        for name in dict.fromkeys(workflows)
    )
    from stepward_infra.mcp.serving import over_http, over_stdio

    if port is None:
        return over_stdio(server)
    key = token or secrets.token_urlsafe(24)

    def ready(url: str) -> None:
        shown = "(the token that you gave)" if token else key
        text = f"MCP is at {url}, with the header\n  Authorization: Bearer {shown}\nWhoever has it acts as you."
        found = {"url": url, "api": api.client.url, "token": None if token else key}
        print(json.dumps(found) if api.as_json else text, flush=True)

    return over_http(server, port, key, ready)


commands = typer.Typer(no_args_is_help=True, help="Use an MCP server's tools, or offer workflows as MCP tools.")
for _command in (add, check, serve):
    commands.command()(_command)
