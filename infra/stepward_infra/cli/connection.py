"""Finding the API, and the options of every command that talks to it."""

import inspect
import json
import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, wraps
from pathlib import Path
from typing import Annotated, Any, NoReturn
from urllib.parse import urlsplit

import typer

from stepward.client import ApiError, Client, is_loopback
from stepward.errors import StepwardError
from stepward.formats import View
from stepward.values.jsontext import TooDeep, read_json
from stepward_infra.cli import display

DEV_PORT = 8000
#: Where a running `stepward dev` leaves its address.
DEV_FILE = Path(".stepward/dev.json")
_PANEL = "Connection"

Url = Annotated[
    str | None, typer.Option(envvar="STEPWARD_URL", rich_help_panel=_PANEL, help="The API. By default, `stepward dev`.")
]
Stack = Annotated[
    str | None,
    typer.Option(envvar="STEPWARD_STACK", rich_help_panel=_PANEL, help="Find the API in this stack's outputs."),
]
Token = Annotated[
    str | None,
    typer.Option(envvar="STEPWARD_TOKEN", rich_help_panel=_PANEL, help="A JWT. By default, requests are signed."),
]
As = Annotated[
    str | None, typer.Option("--as", metavar="NAME", rich_help_panel=_PANEL, help="Who to act as, on `stepward dev`.")
]
Tenant = Annotated[
    str | None,
    typer.Option(envvar="STEPWARD_TENANT", metavar="NAME", rich_help_panel=_PANEL, help="The tenant to act within."),
]
Wait = Annotated[bool, typer.Option(help="Wait until the run pauses or ends.")]
Files = Annotated[
    list[str] | None,
    typer.Option("--file", metavar="PATH", help="A PDF or an image to upload, or s3://BUCKET/KEY."),
]
BusinessKey = Annotated[
    str | None, typer.Option(metavar="KEY", help="Such as an invoice's number: a workflow has one run for each.")
]


@dataclass(frozen=True)
class Connection:
    url: str | None
    stack: str | None
    token: str | None
    principal: str | None
    as_json: bool
    tenant: str | None = None

    @cached_property
    def client(self) -> Client:
        """Made on first use: `trace --file` needs no network, whatever the environment names."""
        return connect(self.url, self.stack, self.token, self.principal, self.tenant)

    def finish(self, run: View, wait: bool = True) -> NoReturn:
        """Show a run, once it has paused or ended if `wait`, and exit with the code for its status."""
        live = wait and run["status"] == "running" and not self.as_json and sys.stdout.isatty()
        try:
            if live:
                run = self._follow(run)
            while wait and run["status"] == "running":
                run = self.client.wait(run["run_id"])
        except (KeyboardInterrupt, StepwardError):
            display.warn(f"the run goes on: stepward show {run['run_id']} --wait")
            raise
        self.show(run, conversation=not live)
        display.exit_for(run)

    def show(self, run: View, *, conversation: bool = True) -> None:
        if self.as_json:
            display.print_json(run)
        else:
            display.print_run(run, conversation=conversation)

    def _follow(self, run: View) -> View:
        from stepward_infra.timeline import timeline

        seen = run["seq"] - 1
        while True:
            records = list(self.client.events(run["run_id"], seen))
            seen += len(records)
            for entry in timeline(records):
                display.print_entry(entry)
            if run["status"] != "running":
                return run
            run = self.client.get(run["run_id"], wait=0.5)


def connect(
    url: str | None, stack: str | None, token: str | None, principal: str | None, tenant: str | None = None
) -> Client:
    if url and stack:  # an option beats the other's environment variable
        inherited = url == os.environ.get("STEPWARD_URL"), stack == os.environ.get("STEPWARD_STACK")
        if inherited[0] == inherited[1]:
            raise StepwardError("give --url (STEPWARD_URL) or --stack (STEPWARD_STACK), not both")
        url = None if inherited[0] else url
    if stack and not url:
        from stepward_infra.deployments import api_url  # boto3 is slow to import

        url = api_url(stack)
    url = checked_url(url or _dev_url(), "--url")
    if principal and not is_loopback(url):
        raise StepwardError("--as is for `stepward dev`: a deployed API knows you by your credentials")
    return Client(url, token=header(token, "--token"), principal=header(principal, "--as"), tenant=tenant)


def checked_url(url: str, option: str) -> str:
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and re.fullmatch(r"[!-~]+", url):
            return url
    raise StepwardError(f"{option} takes an address that starts with http:// or https://, and {url!r} is not one")


def header(value: str | None, option: str) -> str | None:
    """An option that travels in an HTTP header. The error never quotes it, as it may be a secret."""
    if value and not re.fullmatch(r"[ -~\xa1-\xff]+", value := value.strip()):
        raise StepwardError(f"{option} may hold only printable Latin-1 characters")
    return value


def remote(command: Callable[..., None], *, on_conflict: int = 1) -> Callable[..., None]:
    """Replace a command's first parameter, a `Connection`, with the options that make one, and report API errors.

    `on_conflict` is the exit code for a request that the run's state does not allow.
    """

    def options(
        url: Url = None,
        stack: Stack = None,
        token: Token = None,
        principal: As = None,
        tenant: Tenant = None,
        as_json: display.AsJson = False,
    ) -> None: ...

    @wraps(command)
    def run(
        *,
        url: str | None,
        stack: str | None,
        token: str | None,
        principal: str | None,
        tenant: str | None,
        as_json: bool,
        **own: Any,
    ) -> None:
        try:
            command(Connection(url, stack, token, principal, as_json, tenant), **own)
        except ApiError as error:
            if error.status == 0 and not (url or stack):
                error.args = (f"{error}: start `stepward dev`, or pass --url or --stack",)
            code = on_conflict if error.status == 409 else 2 if error.status in (400, 404, 413, 422) else 1
            display.fail(error, code, as_json, lines=False)
        except StepwardError as error:
            display.fail(error, 2, as_json)

    parameters = [
        *list(inspect.signature(command).parameters.values())[1:],
        *inspect.signature(options).parameters.values(),
    ]
    run.__signature__ = inspect.Signature([each.replace(kind=each.KEYWORD_ONLY) for each in parameters])  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run


def parse_json(text: str | None, option: str, *, mapping: bool = True) -> Any:
    """An option's JSON, given as text or as @file."""
    if text is None:
        return None
    try:
        source = Path(text[1:]).read_bytes() if text.startswith("@") else text
        value = read_json(source, numbers="rounded", allow_deep=True)
    except (OSError, ValueError, TooDeep) as error:
        raise StepwardError(f"{option} takes JSON, or @file: {error}") from None
    if mapping and not isinstance(value, dict):
        raise StepwardError(f"""{option} takes a JSON object, such as '{{"amount": "50"}}'""")
    return value


def parse_files(given: list[str] | None) -> list[str | dict[str, str]]:
    def source(text: str) -> str | dict[str, str]:
        if not text.startswith("s3://"):
            return text
        bucket, _, key = text.removeprefix("s3://").partition("/")
        if not (bucket and key):
            raise StepwardError(f"--file takes a path or s3://BUCKET/KEY, and {text!r} is neither")
        return {"bucket": bucket, "key": key}

    return [source(each) for each in given or ()]


def workflow_names(incomplete: str) -> list[str]:
    """For shell completion: the project's compiled workflows."""
    names = (file.name.partition(".")[0] for file in Path("state_machines").glob("*.asl.json"))
    return sorted({name for name in names if name.startswith(incomplete)})


def _dev_url() -> str:
    for folder in (Path.cwd(), *Path.cwd().parents):
        with suppress(OSError, ValueError, KeyError):
            return str(json.loads((folder / DEV_FILE).read_text())["url"])
    return f"http://127.0.0.1:{DEV_PORT}"
