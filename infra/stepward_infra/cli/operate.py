"""An operator's commands."""

from typing import Annotated

import typer

from stepward.errors import StepwardError
from stepward.formats import View
from stepward.values.visible import one_line
from stepward_infra.cli import display
from stepward_infra.cli.connection import Connection, Wait, header, parse_json, remote
from stepward_infra.cli.runs import Key, RunId

Migrate = Annotated[bool, typer.Option("--migrate", help="Begin the stage again under the deployed definition.")]
Acknowledge = Annotated[
    list[str] | None, typer.Option(metavar="CALL", help="A call that happened, and may be repeated.")
]
State = Annotated[str | None, typer.Option(metavar="JSON", help="State fields to set.")]
Clear = Annotated[list[str] | None, typer.Option(metavar="FIELD", help="A state field to remove.")]
Invariant = Annotated[str, typer.Argument(metavar="INVARIANT", help="Its name.")]
Reason = Annotated[str, typer.Option(help="Kept in the ledger.")]


@remote
def cancel(api: Connection, run_id: RunId, reason: Reason = "") -> None:
    """Cancel a run. A tool that is already running finishes, and is recorded. Then its `on_cancel` stage runs.

    Example: stepward cancel RUN --reason "The customer withdrew"
    """
    api.client.cancel(run_id, reason)
    api.show(api.client.wait(run_id))


@remote
def pause(
    api: Connection,
    run_id: RunId,
    before: Annotated[list[str] | None, typer.Option(metavar="STAGE", help="Set a breakpoint instead.")] = None,
    clear: Annotated[bool, typer.Option("--clear", help="Remove its breakpoints instead.")] = False,
) -> None:
    """Pause a run at its next step, or before a stage.

    Example: stepward pause RUN --before pay
    """
    if before and clear:
        raise StepwardError("give --before or --clear, not both")
    api.show(api.client.pause(run_id, before=before or ([] if clear else None)))


@remote
def resume(
    api: Connection, run_id: RunId, migrate: Migrate = False, acknowledge: Acknowledge = None, wait: Wait = True
) -> None:
    """Go on with a paused or failed run, from its last checkpoint.

    Example: stepward resume RUN --migrate
    """
    api.finish(api.client.resume(run_id, migrate=migrate, acknowledge=acknowledge or ()), wait)


@remote
def fork(
    api: Connection,
    run_id: RunId,
    at: Annotated[int, typer.Option("--at", "--seq", metavar="SEQ", help="The last record to inherit; see `trace`.")],
    state: State = None,
    clear: Clear = None,
    migrate: Migrate = False,
    acknowledge: Acknowledge = None,
    key: Key = None,
    wait: Wait = True,
) -> None:
    """Start a new run from a record of one that has ended.

    Example: stepward fork RUN --at 3 --state '{"tier": "gold"}'
    """
    key = header(key, "--key")
    changes = {"state": parse_json(state, "--state"), "clear": clear or ()}
    api.finish(
        api.client.fork(run_id, at, migrate=migrate, acknowledge=acknowledge or (), idempotency_key=key, **changes),
        wait,
    )


@remote
def resolve(
    api: Connection,
    run_id: RunId,
    call_id: Annotated[str, typer.Argument(metavar="CALL", help="The call's id, from `show`.")],
    happened: Annotated[bool, typer.Option("--happened/--not-happened", help="What you found out.")],
    data: Annotated[str | None, typer.Option(metavar="JSON", help="The result to give the model.")] = None,
    wait: Wait = True,
) -> None:
    """Say whether a call with an unknown outcome happened.

    Example: stepward resolve RUN c5_0 --happened --data '{"reference": "R-17"}'
    """
    api.finish(
        api.client.resolve(run_id, call_id, happened=happened, data=parse_json(data, "--data", mapping=False)), wait
    )


@remote
def edit(api: Connection, run_id: RunId, state: State = None, clear: Clear = None) -> None:
    """Change the state of a paused or failed run.

    Example: stepward edit RUN --state '{"limit": 500}' --clear draft
    """
    api.show(api.client.edit_state(run_id, parse_json(state, "--state"), clear=clear or ()))


@remote
def reveal(
    api: Connection,
    run_id: RunId,
    tokens: Annotated[list[str], typer.Argument(help="As the run shows them.")],
    reason: Reason = "",
) -> None:
    """Show the values behind vault tokens. The ledger records who asked.

    Example: stepward reveal RUN '<VAULT:CARD_3F2A9C0D5B7E1A48>' --reason "Chargeback"
    """
    values = api.client.reveal(run_id, tokens, reason)
    if api.as_json:
        return display.print_json({"values": values})
    return display.print_table(("token", "value"), values.items())


@remote
def erase(
    api: Connection, run_id: RunId, yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False
) -> None:
    """Destroy the vault's values and the files of an ended run and its forks. The ledger stays, and verifies.

    Whatever no detector found, such as names and addresses, is still in it: `stepward delete` removes all.

    Example: stepward erase RUN --yes
    """
    if not yes:
        typer.confirm("This cannot be undone. Erase?", abort=True, err=True)
    run = api.client.erase(run_id)
    if api.as_json:
        return display.print_json(run)
    return print(one_line(f"Erased the vault's values and the files of {run_id} and its forks. The ledger stays."))


@remote
def delete(
    api: Connection,
    reason: Annotated[str, typer.Option(help="Kept for ever, with your name. Name nobody else in it.")],
    run_id: Annotated[str | None, typer.Argument(metavar="RUN", help="The run's id.")] = None,
    owner: Annotated[str | None, typer.Option("--principal", metavar="NAME", help="All of their runs instead.")] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
) -> None:
    """Delete all that is stored of an ended run and its forks. If it is cut short, run it again.

    Example: stepward delete RUN --reason "Request 4711"; stepward delete --principal ann --reason "Request 4712"
    """
    if (run_id is None) == (owner is None):
        raise StepwardError("give either RUN or --principal")
    if not yes:
        what = f"every ended run of {owner}" if run_id is None else f"{run_id} and its forks"
        typer.confirm(f"This cannot be undone. Delete {one_line(what)}?", abort=True, err=True)
    if run_id is None:
        outcome = api.client.delete_principal(owner or "", reason)
    else:
        outcome = {"deletions": [api.client.delete(run_id, reason)], "left": []}
    if api.as_json:
        display.print_json(outcome)
    else:
        _print_deleted(outcome, owner)
    if outcome["left"] or any(each["status"] != "deleted" for each in outcome["deletions"]):
        raise typer.Exit(1)


def _print_deleted(outcome: View, owner: str | None) -> None:
    deletions = outcome["deletions"]
    rows = [
        (run, each["status"], each["by"], display.when(each["at"]), each["reason"])
        for each in deletions
        for run in each["runs"]
    ]
    empty = "No run was deleted" + ("." if outcome["left"] else one_line(f": none is listed for {owner!r}."))
    display.print_table(("run", "status", "by", "at (UTC)", "reason"), rows, empty=empty)
    for each in outcome["left"]:
        print(one_line(f"Not deleted: {each['run_id']}: {each['detail']}"))
    for where, detail in dict.fromkeys(
        (part["where"], part["detail"]) for each in deletions for part in each["unreached"]
    ):
        print(one_line(f"Not reached: {where}: {detail}"))


@remote
def keys(api: Connection, invariant: Invariant) -> None:
    """List what runs hold of a OncePer or a Limit: those of one tenant, or those with none.

    Example: stepward keys one_payment
    """
    found = list(api.client.keys(invariant))
    if api.as_json:
        return display.print_json({"keys": found})
    empty = (
        f"Nothing is held under the name {one_line(invariant)}. The names are in state_machines/invariants.lock.\n"
        "Each tenant's keys are listed apart, with --tenant, and so are those of runs with no tenant."
    )
    return display.print_table(("key", "for", "used", "note"), map(_key_row, found), empty=empty)


@remote
def free(
    api: Connection,
    invariant: Invariant,
    key_id: Annotated[str, typer.Argument(metavar="KEY", help="The key's id, from `keys`.")],
    reason: Annotated[str, typer.Option(help="Kept in the ledger of the run that holds the key.")],
) -> None:
    """Let a key of a OncePer be used again.

    Example: stepward free one_payment KEY --reason "The bank returned the payment"
    """
    key = api.client.free(invariant, key_id, reason)
    if api.as_json:
        return display.print_json(key)
    return display.print_table(("key", "for", "used", "note"), [_key_row(key)])


def _key_row(key: View) -> tuple[str, ...]:
    notes = [
        f"held by {each['call_id']} of {each['run_id']}" if each["run_id"] else "held by a deleted run"
        for each in key["holders"]
    ]
    notes += [f"freed by {key['freed']['by']}: {key['freed']['reason']}"] if key["freed"] else []
    per = ", ".join(f"{name}={value}" for name, value in key["per"].items())
    return key["key_id"], per or ("(hashed)" if key.get("hashed") else "the deployment"), key["used"], "; ".join(notes)
