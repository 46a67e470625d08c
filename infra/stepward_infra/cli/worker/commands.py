"""A runbook's commands: `goto`, `prompt` and `checks` for its worker, and `schema` for its author."""

import json
import shlex
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from stepward.client import is_loopback
from stepward.errors import StepwardError
from stepward.formats import View
from stepward.journal.facts import Fact
from stepward.ledger import facts_of, flattened
from stepward.values.visible import safe
from stepward_infra.cli import display, node_text
from stepward_infra.cli.connection import Connection, Wait, remote
from stepward_infra.cli.operate import Acknowledge
from stepward_infra.cli.runs import RunId
from stepward_infra.cli.worker.acting import Worker

AllowCommands = Annotated[
    bool, typer.Option("--allow-commands", help="Let the runbook run commands and read files on this machine.")
]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Confirm the checklists without being asked.")]
#: A move that the run's state does not allow has the exit code of a blocked one.
_remote = partial(remote, on_conflict=3)


def _at_node(api: Connection, run_id: str) -> View:
    run = api.client.wait(run_id)
    if "node" not in run:
        raise StepwardError(f"{run['workflow']} is not a runbook")
    return run


@_remote
def goto(
    api: Connection,
    run_id: RunId,
    stage: str,
    allow_commands: AllowCommands = False,
    yes: Yes = False,
    note: Annotated[str, typer.Option(help="What you did, for reviewers and approvers.")] = "",
    force: Annotated[bool, typer.Option("--force", help="In a runbook, move as an operator: no check runs.")] = False,
    acknowledge: Acknowledge = None,
    wait: Wait = True,
) -> None:
    """Move a run along a declared edge: in a runbook as its worker, through the checks; otherwise as an operator.

    Example: stepward goto RUN verify --allow-commands
    """
    run = api.client.get(run_id)
    if force or "node" not in run:
        api.finish(api.client.goto(run_id, stage, force=force, note=note, acknowledge=acknowledge or ()), wait)
    if run["status"] == "running" and not run["node"]["move"]:
        run = api.client.wait(run_id)
    worker, start, move = Worker(api, run, allow_commands, yes), run["stage"], run["node"]["move"]
    if run["node"]["awaiting"] and (not move or move["to"] == stage):  # what an earlier command left unfinished
        worker.follow(run)
        if move or worker.run["node"]["awaiting"] or worker.run["stage"] != start:
            worker.finish()
    if worker.run["paused_for"] == "worker" and not move:
        worker.require_consent([c for way in worker.run["node"]["exits"] if way["to"] == stage for c in way["checks"]])
    run = api.client.goto(run_id, stage, note=note, confirm=True, at=start)
    if not wait:
        api.finish(run, wait)
    worker.follow(run)
    worker.finish()


@_remote
def prompt(
    api: Connection,
    run_id: Annotated[
        str | None, typer.Argument(metavar="RUN", help="By default, the only run that waits for a worker.")
    ] = None,
) -> None:
    """Print all that a runbook's worker needs to go on, after it has lost its context.

    Example: stepward prompt RUN
    """
    run = _at_node(api, run_id or _only_waiting(api))
    facts = list(flattened(fact for record in api.client.events(run["run_id"]) for fact in facts_of(record)))
    on_dev = is_loopback(api.client.url)
    options = f" --url {shlex.quote(api.client.url)}" + f" --as {shlex.quote(run['principal'])}" * on_dev
    options += f" --tenant {shlex.quote(run['tenant'])}" if "tenant" in run else ""
    lines = [
        f"You are the worker of run {run['run_id']}, of the runbook {run['workflow']}. It is {display.status_of(run)}.",
        "Do the current phase's work, and no other. Only `stepward goto` ends a phase: it exits with 3 if a check",
        "blocks the move, and says why. Pass --yes only if each checklist item is true. Say what you did in --note.",
    ]
    lines += [f"\nThe task:\n    {safe(fact['text'])}" for fact in facts if fact["type"] == "message"][:1]
    if run["state"]:
        lines.append(f"\nState: {safe(json.dumps(run['state'], ensure_ascii=False))}")
    if steps := _steps_so_far(facts):
        lines += ["\nSo far:", *steps]
    if run["error"]:
        lines.append(f"\nError ({run['error']['code']}): {safe(run['error']['message'])}")
    text = "\n".join([*lines, *node_text.node_lines(run, options)])
    if api.as_json:
        return display.print_json({"run_id": run["run_id"], "prompt": text, "node": run["node"]})
    return print(text)


def _only_waiting(api: Connection) -> str:
    waiting = [run["run_id"] for run in api.client.runs(status="paused") if run["paused_for"] == "worker"]
    if len(waiting) != 1:
        raise StepwardError(f"name one of {', '.join(waiting[:20])}" if waiting else "no run waits for a worker")
    return str(waiting[0])


def _steps_so_far(facts: list[Fact]) -> list[str]:
    steps, note = [], ""
    for fact in facts:
        if fact["type"] == "move_requested":
            note = fact["note"]
        elif fact["type"] == "moved":
            how = " (forced)" if fact.get("goto") else "" if fact["edge"] == "to" else f" ({fact['edge']})"
            steps.append(f"  {fact['from']} -> {fact['to']}{how}{note and ': ' + safe(note, width=500)}")
            note = ""
    return steps[-20:]


@_remote
def add(
    api: Connection,
    run_id: RunId,
    file: Annotated[Path | None, typer.Argument(help="JSON or YAML: a check, a list, or {basis, checks}.")] = None,
) -> None:
    """Add checks of your own to every exit of this visit. They cannot be taken back.

    Example: stepward checks add RUN checks.json
    """
    from stepward_infra.documents import read_document

    named = (_at_node(api, run_id)["node"]["dynamic"] or {}).get("path", "current_entry")
    if file is None and named == "current_entry":
        raise StepwardError("name the file that holds the checks")
    data: Any = read_document(file or Path(named)).data
    whole = isinstance(data, dict) and "checks" in data
    body = data if whole else {"checks": data if isinstance(data, list) else [data]}
    api.show(api.client.request("POST", f"/runs/{run_id}/checks", body))


@_remote
def run(api: Connection, run_id: RunId, allow_commands: AllowCommands = False, yes: Yes = False) -> None:
    """Carry out what the run waits for from you: a node's in_hook, or the rest of an interrupted move.

    Example: stepward checks run RUN --allow-commands
    """
    worker = Worker(api, _at_node(api, run_id), allow_commands, yes)
    worker.follow(worker.run)
    worker.finish()


@_remote
def abandon(api: Connection, run_id: RunId) -> None:
    """Give up a move that waits for your report or for a sign-off. It counts as an attempt.

    Example: stepward checks abandon RUN
    """
    api.client.abandon(run_id)
    api.show(api.client.wait(run_id))


checks = typer.Typer(no_args_is_help=True, help="Add, carry out or give up a runbook's checks, as its worker.")
for _command in (add, run, abandon):
    checks.command()(_command)


def schema(as_json: Annotated[bool, typer.Option("--json", help="It is JSON either way.")] = False) -> None:
    """Print the JSON Schema of runbooks, for an editor.

    Example: stepward schema > runbook.schema.json
    """
    from stepward_infra.compiler.runbook.keys import schema_text

    print(schema_text(), end="")
