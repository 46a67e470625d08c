"""Commands that start runs, read them, reply to them, signal them and decide their approvals."""

import json
import sys
from itertools import islice
from typing import Annotated

import typer

from stepward.client import ApiError
from stepward.errors import StepwardError
from stepward.formats import Json, View
from stepward.journal.facts import Pause
from stepward.journal.state import RunStatus
from stepward.values.hints import closest
from stepward.values.visible import one_line
from stepward_infra.cli import display
from stepward_infra.cli.connection import (
    BusinessKey,
    Connection,
    Files,
    Wait,
    header,
    parse_files,
    parse_json,
    remote,
    workflow_names,
)

RunId = Annotated[str, typer.Argument(metavar="RUN", help="The run's id.")]
Approval = Annotated[
    str, typer.Argument(help="Its id, from `stepward approvals`. A run's id means whichever call is open now.")
]
Key = Annotated[str | None, typer.Option("--key", help="An idempotency key: repeating the command changes nothing.")]
Comment = Annotated[str | None, typer.Option(help="Kept in the ledger.")]


@remote
def start(
    api: Connection,
    workflow: Annotated[str, typer.Argument(help="Its name.", autocompletion=workflow_names)],
    message: Annotated[str | None, typer.Option("--message", "-m", help="The user's first message.")] = None,
    context: Annotated[str | None, typer.Option(metavar="JSON", help="The first state.")] = None,
    before: Annotated[list[str] | None, typer.Option(metavar="STAGE", help="A breakpoint.")] = None,
    key: Key = None,
    wait: Wait = True,
    business_key: BusinessKey = None,
    files: Files = None,
) -> None:
    """Start a run.

    Example: stepward start support -m "Refund order A-1001";
    stepward start payables --business-key INV-7 --file invoice.pdf
    """
    state, key = parse_json(context, "--context"), header(key, "--key")
    options: Json = {"context": state, "breakpoints": before or (), "key": business_key, "files": parse_files(files)}
    api.finish(api.client.start(workflow, message, idempotency_key=key, **options), wait)


@remote
def runs(
    api: Connection,
    workflow: Annotated[
        str | None, typer.Option(help="Only runs of this workflow.", autocompletion=workflow_names)
    ] = None,
    status: Annotated[RunStatus | None, typer.Option(metavar="STATUS", help="Only runs with this status.")] = None,
    paused_for: Annotated[Pause | None, typer.Option(metavar="REASON", help="Only runs that wait for this.")] = None,
    limit: Annotated[int, typer.Option(min=1, help="The most to list.")] = 50,
    business_key: BusinessKey = None,
    owner: Annotated[
        str | None, typer.Option("--principal", metavar="NAME", help="Only this principal's runs.")
    ] = None,
) -> None:
    """List runs, newest first.

    Example: stepward runs --paused-for outcome_unknown; stepward runs --workflow payables --business-key INV-7
    """
    if business_key is not None and workflow is None:
        raise StepwardError("--business-key needs --workflow: each workflow has its own keys")
    listed = api.client.runs(workflow=workflow, status=status, paused_for=paused_for, key=business_key, principal=owner)
    found = list(islice(listed, limit))
    if workflow is not None and not found:
        _require_workflow(api, workflow)
    if api.as_json:
        return display.print_json({"runs": found})
    keyed = [name for name in ("key", "tenant") if any(name in run for run in found)]
    rows = (
        (
            r["run_id"],
            r["workflow"],
            display.status_of(r),
            r["stage"],
            r["principal"],
            display.when(r["created_at"]),
            *(r.get(name, "") for name in keyed),
        )
        for r in found
    )
    columns = ("run", "workflow", "status", "stage", "for", "started (UTC)", *keyed)
    return display.print_table(columns, rows, empty="No runs.")


@remote
def show(
    api: Connection,
    run_id: RunId,
    at: Annotated[int | None, typer.Option(metavar="SEQ", help="Show it as of this record.")] = None,
    wait: Wait = False,
) -> None:
    """Show a run.

    Example: stepward show RUN --at 4
    """
    if wait and at is not None:
        raise StepwardError("give --at or --wait, not both")
    api.finish(api.client.get(run_id, at=at), wait)


@remote
def send(
    api: Connection,
    run_id: RunId,
    text: Annotated[str | None, typer.Argument(help="The reply.")] = None,
    message: Annotated[str | None, typer.Option("--message", "-m", help="The reply, as an option.")] = None,
    key: Key = None,
    wait: Wait = True,
    files: Files = None,
    answering: Annotated[
        int | None, typer.Option(metavar="SEQ", help="Refuse it if a question has been asked since this record.")
    ] = None,
) -> None:
    """Reply to a run that is waiting for the user.

    Example: stepward send RUN "It is order A-1001"; stepward send RUN --file receipt.png
    """
    given = [each for each in (text, message) if each is not None]
    if len(given) > 1 or not (given or files):
        raise StepwardError("give the reply once: after the run's id, or with -m")
    options: Json = {"idempotency_key": header(key, "--key"), "files": parse_files(files), "answering": answering}
    api.finish(api.client.send(run_id, *given, **options), wait)


@remote
def signal(
    api: Connection,
    target: Annotated[
        str, typer.Argument(metavar="RUN|WORKFLOW", help="The run's id; with --business-key, its workflow.")
    ],
    name: Annotated[str, typer.Argument(help="The name that a stage gives to `wait_for`.")],
    data: Annotated[str | None, typer.Option(metavar="JSON", help="What the signal says.")] = None,
    business_key: BusinessKey = None,
    key: Key = None,
    wait: Wait = True,
) -> None:
    """Tell a run of something that it waits for, or will. Whoever may see the run is then shown it.

    Example: stepward signal RUN goods_received --data '{"note": "GRN-88"}';
    stepward signal payables goods_received --business-key INV-7 --data @receipt.json
    """
    said, key = parse_json(data, "--data"), header(key, "--key")
    if business_key is None:
        taken = api.client.signal(target, name, said, idempotency_key=key)
    else:
        taken = api.client.signal_by_key(target, business_key, name, said, idempotency_key=key)
    try:
        run = api.client.get(taken["run_id"]) if wait else None
    except ApiError as error:  # the signal is taken, so failing now would invite a second one
        if error.status != 404:
            display.warn(one_line(f"the run cannot be shown: {error}"))
        run = None
    if run:
        api.finish(run)
    if api.as_json:
        return display.print_json(taken)
    return print(one_line(f"{taken['run_id']} has taken the signal {taken['name']}."))


@remote
def approvals(
    api: Connection, approval: Annotated[str | None, typer.Argument(help="Show only this one, whole.")] = None
) -> None:
    """List the open approvals.

    Example: stepward approvals --as finance
    """
    found = [api.client.approval(approval)] if approval else list(api.client.approvals())
    if api.as_json:
        return display.print_json({"approvals": found})
    rows = (
        (
            a["approval_id"],
            a["name"],
            json.dumps(a["args"], ensure_ascii=False),
            a["reason"] + "".join(f" [{note}]" for note in display.cautions(a)),
            f"{a['votes']} of {a['required']}",
            display.when(a["expires_at"]),
        )
        for a in found
    )
    return display.print_table(
        ("approval", "tool", "arguments", "reason", "votes", "expires (UTC)"), rows, empty="No open approvals."
    )


@remote
def approve(
    api: Connection,
    approval: Approval,
    args: Annotated[str | None, typer.Option(metavar="JSON", help="Changes to its editable arguments.")] = None,
    comment: Comment = None,
    wait: Wait = True,
) -> None:
    """Approve a call, as it is or with an edit.

    Example: stepward approve APPROVAL --args '{"amount": "50"}'
    """
    api.finish(_vote(api, approval, "approve", comment, parse_json(args, "--args")), wait)


@remote
def deny(api: Connection, approval: Approval, comment: Comment = None, wait: Wait = True) -> None:
    """Deny a call. One denial is final.

    Example: stepward deny APPROVAL --comment "Outside the returns window"
    """
    api.finish(_vote(api, approval, "deny", comment), wait)


def _require_workflow(api: Connection, name: str) -> None:
    """One that is no longer deployed still exists, for as long as it has runs."""
    known = sorted(api.client.request("GET", "/workflows")["workflows"])
    if name not in known and not any(api.client.runs(workflow=name)):
        raise StepwardError(f"there is no workflow {name!r}; try {closest(name, known) or ', '.join(known)}")


def _vote(api: Connection, given: str, decision: str, comment: str | None, args: Json | None = None) -> View:
    """A run's id means whichever call is open now, which may not be the one that its user last saw."""
    approval_id, call = given, ""
    if "-" not in given:
        before = _only_approval(api, given)
        approval_id = before["approval_id"]
        call = display.describe_call(before) + one_line(f", changed by {json.dumps(args)}" if args else "")
        _confirm(api, before, f"{decision.capitalize()} {call}?")
        call += "".join(f" [{one_line(note)}]" for note in display.cautions(before))
    if decision == "deny":
        run = api.client.deny(approval_id, comment=comment)
    else:
        run = api.client.approve(approval_id, args=args, comment=comment, ask_rules=bool(args))
    if run.get("counted") is False:
        display.warn(f"you had already approved {approval_id}, so this did not count: someone else has to approve")
    elif call:
        display.warn(f"voted to {decision} {approval_id}: {call}")
    return run


def _confirm(api: Connection, approval: View, question: str) -> None:
    if not (sys.stdin.isatty() and sys.stderr.isatty()):
        return
    display.warn(one_line(f"{approval['approval_id']}: {approval['reason']}"))
    for note in display.cautions(approval):
        display.warn(one_line(note))
    if not typer.confirm(question, err=True):
        display.fail("nothing was decided", 1, api.as_json)


def _only_approval(api: Connection, run_id: str) -> View:
    pending = api.client.get(run_id)["pending_approvals"]
    if len(pending) != 1:
        names = ", ".join(approval["approval_id"] for approval in pending)
        raise StepwardError(f"name one of its approvals: {names}" if pending else "the run has no open approval")
    return api.client.approval(pending[0]["approval_id"]) if pending[0].get("truncated") else pending[0]
