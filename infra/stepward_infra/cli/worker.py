"""A runbook's commands: `goto`, `prompt` and `checks` for its worker, and `schema` for its author."""

import json
import shlex
import sys
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn
from urllib.parse import urlsplit

import typer

from stepward.errors import Refusal, StepwardError
from stepward_infra.cli import display, worker_text
from stepward_infra.cli.connection import Connection, Wait, remote
from stepward_infra.cli.operate import Acknowledge
from stepward_infra.cli.runs import RunId

if TYPE_CHECKING:
    from stepward.formats import Json

AllowCommands = Annotated[
    bool, typer.Option("--allow-commands", help="Let the runbook run commands and read files on this machine.")
]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Confirm the checklists without being asked.")]


class _Errand:
    """One command's dealings with a run: it reports on each check that is the worker's, and tells what came of it."""

    def __init__(self, api: Connection, run: "Json", allow_commands: bool, yes: bool) -> None:
        self.api, self.run, self.allow_commands, self.yes = api, run, allow_commands, yes
        self.results: list[Json] = []
        self.ended: Json | None = None
        self._seen = run["seq"]
        self._can_ask = sys.stdin.isatty() and not api.as_json

    def require_consent(self, checks: list["Json"]) -> None:
        """Before the move is asked for, so that a missing option costs no attempt."""
        commands = [] if self.allow_commands else [check for check in checks if check["evidence"] == "reported"]
        claims = [] if self.yes else [check for check in checks if check["confirm"]]
        if not commands and all(map(self._confirmed, claims)):
            return
        listed = "".join(f"\n  {worker_text.check_line(check)}" for check in (*commands, *claims))
        message = f"nothing was done: if you agree to these, pass{worker_text.flags_for([*commands, *claims])}{listed}"
        display.fail(Refusal(409, "consent_needed", message), 3, self.api.as_json)

    def _confirmed(self, check: "Json") -> bool:
        items = check.get("items") or [check["text"]]
        return self.yes or (self._can_ask and all(typer.confirm(display.safe(item), err=True) for item in items))

    def follow(self, run: "Json") -> None:
        """Go on until the run waits for something that this command may not do, or for nothing."""
        from stepward_infra.cli.worker_machine import carry_out

        while True:
            while run["status"] == "running":
                run = self.api.client.wait(run["run_id"])
            self._catch_up(run)
            check = run["node"]["awaiting"]
            if check is None or (self.ended and run["node"]["move"]):  # any later move is someone else's
                return
            if not (self._confirmed(check) if check["confirm"] else self.allow_commands):
                return
            self._require_worker()
            passed, detail = (True, "") if check["confirm"] else carry_out(check, run)
            run = self.api.client.report(run["run_id"], check["ask"], passed=passed, detail=detail)

    def _require_worker(self) -> None:
        """A worker can add commands, which must not run on anyone else's machine. An empty report shows who we are."""
        from stepward.client import ApiError

        try:
            self.api.client.report(self.run["run_id"], "", passed=False)
        except ApiError as error:
            if error.code != "not_awaited":
                raise

    def _catch_up(self, run: "Json") -> None:
        from stepward.ledger import facts_of

        records = list(islice(self.api.client.events(run["run_id"], self._seen), run["seq"] - self._seen))
        self.run, self._seen = run, run["seq"]
        for fact in (fact for record in records for fact in facts_of(record)):
            if fact["type"] == "checked":
                self.results.append({key: value for key, value in fact.items() if key != "type"})
                self._say(worker_text.result_line(fact))
            elif fact["type"] == "move_ended" and not self.ended:
                self.ended = fact
                self._say(f"{'moved' if fact['passed'] else 'BLOCKED'}  {fact['from']} -> {fact['to']}")
            elif fact["type"] == "moved" and fact["edge"] != "to":
                self._say(f"took {fact['edge']} to {fact['to']}")

    def _say(self, line: str) -> None:
        if not self.api.as_json:
            print(line, flush=True)

    def finish(self) -> NoReturn:
        run, blocked = self.run, bool(self.ended and not self.ended["passed"])
        if self.api.as_json:
            display.print_json({**run, "moved": bool(self.ended) and not blocked, "checks": self.results})
        else:
            print()
            display.print_run(run, conversation=False)
        if run["status"] not in ("paused", "completed"):
            raise typer.Exit(1)
        if blocked or run["paused_for"] not in (None, "worker") or run["node"]["awaiting"]:
            raise typer.Exit(3)
        raise typer.Exit(int(any(each["blocking"] and not each["passed"] for each in self.results)))


def _at_node(api: Connection, run_id: str) -> "Json":
    run = api.client.wait(run_id)
    if "node" not in run:
        raise StepwardError(f"{run['workflow']} is not a runbook")
    return run


@remote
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
    errand, start, move = _Errand(api, run, allow_commands, yes), run["stage"], run["node"]["move"]
    if run["node"]["awaiting"] and (not move or move["to"] == stage):  # what an earlier command left unfinished
        errand.follow(run)
        if move or errand.run["node"]["awaiting"] or errand.run["stage"] != start:
            errand.finish()
    if errand.run["paused_for"] == "worker" and not move:
        errand.require_consent([c for way in errand.run["node"]["exits"] if way["to"] == stage for c in way["checks"]])
    run = api.client.goto(run_id, stage, note=note, confirm=True, at=start)
    if not wait:
        api.finish(run, wait)
    errand.follow(run)
    errand.finish()


@remote
def prompt(
    api: Connection,
    run_id: Annotated[
        str | None, typer.Argument(metavar="RUN", help="By default, the only run that waits for a worker.")
    ] = None,
) -> None:
    """Print all that a runbook's worker needs to go on, after it has lost its context.

    Example: stepward prompt RUN
    """
    from stepward.ledger import facts_of, flattened

    run = _at_node(api, run_id or _only_waiting(api))
    facts = list(flattened(fact for record in api.client.events(run["run_id"]) for fact in facts_of(record)))
    on_dev = urlsplit(api.client.url).hostname in ("127.0.0.1", "localhost", "::1")
    options = f" --url {shlex.quote(api.client.url)}" + f" --as {shlex.quote(run['principal'])}" * on_dev
    lines = [
        f"You are the worker of run {run['run_id']}, of the runbook {run['workflow']}. It is {display.status_of(run)}.",
        "Do the current phase's work, and no other. Only `stepward goto` ends a phase: it exits with 3 if a check",
        "blocks the move, and says why. Pass --yes only if each checklist item is true. Say what you did in --note.",
    ]
    lines += [f"\nThe task:\n    {display.safe(fact['text'])}" for fact in facts if fact["type"] == "message"][:1]
    if run["state"]:
        lines.append(f"\nState: {display.safe(json.dumps(run['state'], ensure_ascii=False))}")
    if steps := _steps_so_far(facts):
        lines += ["\nSo far:", *steps]
    if run["error"]:
        lines.append(f"\nError ({run['error']['code']}): {display.safe(run['error']['message'])}")
    text = "\n".join([*lines, *worker_text.node_lines(run, options)])
    if api.as_json:
        return display.print_json({"run_id": run["run_id"], "prompt": text, "node": run["node"]})
    return print(text)


def _only_waiting(api: Connection) -> str:
    waiting = [run["run_id"] for run in api.client.runs(status="paused") if run["paused_for"] == "worker"]
    if len(waiting) != 1:
        raise StepwardError(f"name one of {', '.join(waiting[:20])}" if waiting else "no run waits for a worker")
    return str(waiting[0])


def _steps_so_far(facts: list["Json"]) -> list[str]:
    steps, note = [], ""
    for fact in facts:
        if fact["type"] == "move_requested":
            note = fact["note"]
        elif fact["type"] == "moved":
            how = " (forced)" if fact.get("goto") else "" if fact["edge"] == "to" else f" ({fact['edge']})"
            steps.append(f"  {fact['from']} -> {fact['to']}{how}{note and ': ' + display.safe(note, width=500)}")
            note = ""
    return steps[-20:]


@remote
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


@remote
def run(api: Connection, run_id: RunId, allow_commands: AllowCommands = False, yes: Yes = False) -> None:
    """Carry out what the run waits for from you: a node's in_hook, or the rest of an interrupted move.

    Example: stepward checks run RUN --allow-commands
    """
    errand = _Errand(api, _at_node(api, run_id), allow_commands, yes)
    errand.follow(errand.run)
    errand.finish()


@remote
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
