"""`run` and `dev`: the project on the local cloud."""

import json
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stepward.errors import StepwardError
from stepward.values.visible import one_line
from stepward_infra.cli import display
from stepward_infra.cli.connection import DEV_FILE, DEV_PORT, BusinessKey, Files, parse_files, parse_json
from stepward_infra.cli.edits import Edits

if TYPE_CHECKING:
    from stepward.hooks import HookEvent
    from stepward_infra.local.cloud import LocalCloud
    from stepward_infra.local.run import LocalRun
    from stepward_infra.local.scenario import Scenario


AwsProfile = Annotated[
    str | None, typer.Option(metavar="NAME", help="Call Bedrock as this profile. Only the model gets its credentials.")
]
_ANNOUNCED = {"approval_requested": "", "approval_reminder": "reminder: ", "approval_escalated": "escalation: "}


@contextmanager
def reporting(as_json: bool) -> Iterator[None]:
    """What is wrong with the project or the scenario is one message and an exit code, never a traceback."""
    try:
        yield
    except StepwardError as error:
        display.fail(error, 1 if getattr(error, "only_proofs", False) else 2, as_json)
    except (OSError, TimeoutError) as error:
        display.fail(error, 1 if isinstance(error, TimeoutError) else 2, as_json)


@contextmanager
def open_cloud(**options: Any) -> Iterator["LocalCloud"]:
    from stepward_infra.local.cloud import LocalCloud

    with LocalCloud(".", **options) as cloud:
        cloud.time.heeds_throttling = True
        for path in cloud.deployment.compiled.write():
            display.warn(f"compiled {path.relative_to(cloud.root)}")
        yield cloud


def run(
    target: Annotated[str, typer.Argument(metavar="SCENARIO|WORKFLOW", help="A scenario file, or a workflow's name.")],
    message: Annotated[str | None, typer.Option("--message", "-m", help="The user's first message.")] = None,
    context: Annotated[str | None, typer.Option(metavar="JSON", help="The first state.")] = None,
    record: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write the ledger, requests, logs and items.")
    ] = None,
    as_json: display.AsJson = False,
    aws_profile: AwsProfile = None,
    business_key: BusinessKey = None,
    files: Files = None,
    tenant: Annotated[str | None, typer.Option(metavar="NAME", help="Whose run it is.")] = None,
) -> None:
    """Do one run on the local cloud. At a terminal, it asks for what the scenario leaves out.

    Example: stepward run events/scenarios/refund.yaml; stepward run support -m "Where is order A-1001?"
    """
    with reporting(as_json):
        given = {"message": message, "context": parse_json(context, "--context"), "key": business_key}
        scenario = _scenario(target, {**given, "tenant": tenant, "files": parse_files(files) or None})
        with open_cloud(aws_profile=aws_profile) as cloud:
            local = cloud.start(scenario)
            with progress(cloud, local.run_id, enabled=not as_json) as catch_up:
                local.play()
                while local.status == "paused" and sys.stdin.isatty() and not as_json:
                    catch_up()
                    if not _ask(local):
                        break
                    local.play()
                if record:
                    from stepward_infra.local import recording

                    recording.record(cloud, local, record)
            for refusal in local.refusals:
                display.warn(f"a vote of the scenario was refused: {refusal}")
            view, usage, unmet = local.view, local.usage, local.unmet
    if as_json:
        display.print_json({**view, "usage": usage})
    else:
        display.print_run(view, conversation=False, hints=False)
        print("  usage: " + ", ".join(f"{count} {name.replace('_', ' ')}" for name, count in usage.items()))
    for line in unmet:
        display.warn(one_line(line))
    if scenario.expect:
        raise typer.Exit(1 if unmet else 0)
    display.exit_for(view)


def _scenario(target: str, overrides: dict[str, Any]) -> "Scenario":
    from stepward_infra.local.scenario import load_scenario

    given = {name: value for name, value in overrides.items() if value is not None}
    if Path(target).is_file() or not target.replace("-", "_").isidentifier():
        return load_scenario(target).model_copy(update=given)
    return load_scenario({"workflow": target, **given})


@contextmanager
def progress(cloud: "LocalCloud", run_id: str, *, enabled: bool = True) -> Iterator[Any]:
    """Print the timeline as it grows. Gives a function that prints what is still to be shown."""
    from stepward.storage.journal import Journal
    from stepward_infra.timeline import timeline

    done, lock, seen = threading.Event(), threading.Lock(), [-1]

    def catch_up() -> None:
        with lock:
            records = list(Journal(cloud.aws).records(run_id, seen[0])) if enabled else []
            seen[0] += len(records)
            for entry in timeline(records):
                display.print_entry(entry)

    def follow() -> None:
        with suppress(BrokenPipeError):  # the main thread meets it too, and ends quietly
            while enabled and not done.wait(0.25):
                catch_up()

    thread = threading.Thread(target=follow, daemon=True)
    thread.start()
    try:
        yield catch_up
    finally:
        done.set()
        thread.join()
    catch_up()


def _ask(local: "LocalRun") -> bool:
    """Have the person at the terminal play their part. Returns False where they cannot, or will not."""
    try:
        if local.paused_for == "reply":
            local.send(typer.prompt("you"))
        elif local.paused_for == "approval":
            (
                local.approve
                if typer.confirm(display.describe_approval(local.pending_approvals[0]), default=None)
                else local.deny
            )()
        elif local.paused_for == "signal":
            name = local.activity["signal"]
            local.signal(
                name, parse_json(typer.prompt(f"the data of the signal {one_line(name)}, as JSON"), "a signal")
            )
        elif local.paused_for == "outcome_unknown":
            local.resolve(typer.confirm("The tool crashed. Did the call happen?", default=None))
        elif local.paused_for == "breakpoint" and typer.confirm(f"Go on into {local.stage}?", default=True):
            local.resume()
        else:
            return False
    except typer.Abort:
        return False
    except StepwardError as error:
        display.warn(error)
    return True


def dev(
    port: Annotated[int, typer.Option(help="0 takes any that is free.")] = DEV_PORT,
    scenario: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Script the model and tools of every run.")
    ] = None,
    as_json: display.AsJson = False,
    aws_profile: AwsProfile = None,
) -> None:
    """Serve the local cloud's API and the web console on loopback, until interrupted. Its runs last as long as it does.

    Edited files are deployed as they are saved. Open runs finish on the files that they began with.

    Example: stepward dev --scenario events/scenarios/refund.yaml
    """
    from stepward_infra.console.server import Console
    from stepward_infra.loopback import LoopbackServer, until_stopped
    from stepward_infra.reports.prices import load_prices

    def announce(event: "HookEvent") -> None:
        if event.name not in _ANNOUNCED:
            return
        link = f"\n  callback: {event.callback_url}" if event.callback_url else ""
        asked = _ANNOUNCED[event.name] + display.describe_approval(event.approval)
        line = f"{asked}\n  stepward approve {event.approval.approval_id}{link}"
        data = {
            "event": event.name,
            "run_id": event.run_id,
            "approval": event.approval,
            "callback_url": event.callback_url,
        }
        print(json.dumps(data) if as_json else line, file=stdout, flush=True)

    stdout, edits = sys.stdout, Edits(Path(), *([scenario] if scenario else []))
    with (
        reporting(as_json),
        LoopbackServer(port) as server,
        open_cloud(skip_sleeps=False, aws_profile=aws_profile, api_url=server.url) as cloud,
    ):
        cloud.world.default = cloud.scenario(scenario) if scenario else None
        cloud.world.listeners.append(announce)
        api = cloud.uploads.served(cloud.http, server.url)
        server.serve(Console(cloud.client(), load_prices(cloud.root), dev=True, otherwise=api))
        with _address_file(server.url), until_stopped():
            workflows = sorted(cloud.deployment.compiled.manifests)
            ready = {"url": server.url, "workflows": workflows}
            line = f"Serving {', '.join(workflows)} at {server.url}\nOpen that address in a browser for the console."
            print(json.dumps(ready) if as_json else line, flush=True)
            for files in edits:
                _reload(cloud, scenario, files, as_json)


def _reload(cloud: "LocalCloud", scenario: Path | None, files: list[str], as_json: bool) -> None:
    """It writes no ASL, and no lock: that would keep the name of an invariant that was only half typed."""
    try:
        workflows = sorted(cloud.deploy().manifests)
        cloud.world.default = cloud.scenario(scenario) if scenario else None
    except Exception as error:
        problem = str(error) if isinstance(error, StepwardError) else f"{type(error).__name__}: {error}"
        if as_json:
            display.print_json({"event": "reload_failed", "files": files, "error": problem}, indent=None)
        return display.warn(f"error: {problem}\nStill serving what last worked. Save a file to try again.")
    if as_json:
        return display.print_json({"event": "reloaded", "files": files, "workflows": workflows}, indent=None)
    return print(one_line(f"Reloaded {', '.join(files)}. Serving {', '.join(workflows)}"), flush=True)


@contextmanager
def _address_file(url: str) -> Iterator[None]:
    """Lets the other commands find this server."""
    with suppress(OSError):
        DEV_FILE.parent.mkdir(exist_ok=True)
        DEV_FILE.write_text(json.dumps({"url": url}))
    try:
        yield
    finally:
        with suppress(OSError):
            if url in DEV_FILE.read_text():
                DEV_FILE.unlink()
