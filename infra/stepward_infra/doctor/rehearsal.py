"""A harmless run, from its start through an approval to a verified ledger.

It is an ordinary workflow of the project, so it takes the path that every run takes. It starts as an event's run does,
since nobody may approve a run of their own.
"""

import time
import uuid
from collections.abc import Iterator
from contextlib import suppress

from stepward import ledger
from stepward.client import ApiError, Client
from stepward.errors import FormatError
from stepward.formats import Json, View
from stepward.storage.archive import folder_of
from stepward_infra.deployments import pages
from stepward_infra.doctor.stack import Deployed, Finding, FunctionFailed

#: As in templates/_doctor.
WORKFLOW, TOOL = "stepward_doctor", "stepward_doctor_count"
#: A test card's number, so that the run seals it and its tool opens it.
MESSAGE = "4111111111111111"
#: Seconds for each of the run's two stretches, and for its archive.
PATIENCE = 120


class _Stuck(Exception):
    """With what went wrong, and the fix."""


def check(deployed: Deployed) -> Iterator[Finding]:
    if WORKFLOW not in deployed.machines:
        fix = "run `stepward doctor --add-workflow` in the project, and deploy"
        yield Finding("unchecked", f"the workflow {WORKFLOW} is not deployed", fix)
        return
    client = deployed.connect(deployed.functions["hooks"].settings.api_url)
    try:
        run_id = _rehearse(deployed, client)
    except _Stuck as stuck:
        yield Finding("failed", *stuck.args)
    except ApiError as error:
        if error.status in (401, 403):
            fix = "call as someone with the rights approver and operator: see kit.grant, or pass --token"
            yield Finding("unchecked", f"the API refused you: {error}", fix)
        elif error.status == 404:
            yield Finding("unchecked", f"you cannot see the run: {error}", "if you belong to a tenant, pass --tenant")
        else:
            logged = deployed.where_logged("api", "request_failed")
            yield Finding("failed", f"the API failed: {error}", logged if error.status else "check the way to the API")
    else:
        yield Finding("ok", f"{run_id} was approved and completed, and its ledger verifies and is archived")


def _rehearse(deployed: Deployed, client: Client) -> str:
    _require_approver(client)
    start = {"workflow": WORKFLOW, "message": MESSAGE, "key": uuid.uuid4().hex}
    try:
        run_id: str = deployed.invoke("api", {"start": start | _tenant(deployed)})["run_id"]
    except FunctionFailed:
        raise _Stuck("no run could be started", deployed.where_logged("api")) from None
    try:
        run = _approve(client, run_id)
    except BaseException:
        with suppress(ApiError):
            client.cancel(run_id, "stepward doctor gave up")
        raise
    if run["result"] != len(MESSAGE):
        fix = "restore its files: delete them, and run `stepward doctor --add-workflow`"
        raise _Stuck(f"{run_id} completed, but not with the result of {WORKFLOW}", fix)
    _verify(client, run)
    _await_archive(deployed, run)
    return run_id


def _require_approver(client: Client) -> None:
    """No run is started for someone who could not end it. The API tests the right before it looks for the approval."""
    try:
        client.deny("none")
    except ApiError as error:
        if error.code != "not_found":
            raise


def _tenant(deployed: Deployed) -> Json:
    return {"tenant": deployed.tenant} if deployed.tenant else {}


def _approve(client: Client, run_id: str) -> View:
    """Nothing but its own tool is ever approved, whatever the workflow has been changed to."""
    run = client.wait(run_id, PATIENCE)
    if [each["name"] for each in run["pending_approvals"]] != [TOOL]:
        raise _stopped(run, f"wait for one approval of {TOOL}")
    client.approve(run["pending_approvals"][0]["approval_id"], comment="stepward doctor")
    if (run := client.wait(run_id, PATIENCE))["status"] != "completed":
        raise _stopped(run, "complete once it was approved")
    return run


def _stopped(run: View, expected: str) -> _Stuck:
    state = f"paused for {run['paused_for']}" if run["paused_for"] else run["status"]
    why = f": {run['error']['message']}" if run["error"] else ""
    fix = f"see `stepward trace {run['run_id']}`"
    if run["status"] == "running":
        fix += ", and the run's execution in the Step Functions console"
    elif run["status"] != "failed":
        fix += f"; a rule that judges every tool must return None for {TOOL}"
    return _Stuck(f"{run['run_id']} did not {expected}; it was {state}{why}", fix)


def _verify(client: Client, run: View) -> None:
    fix = "find who can write to the journal's table: `stepward doctor --only rights` covers the kit's roles"
    try:
        records = list(ledger.verified(client.events(run["run_id"])))
    except FormatError as error:
        raise _Stuck(f"the ledger of {run['run_id']} does not verify: {error}", fix) from None
    if run["ledger_head"] not in (record["hash"] for record in records):
        raise _Stuck(f"the ledger of {run['run_id']} stops short of its head", fix)


def _await_archive(deployed: Deployed, run: View) -> None:
    s3, give_up = deployed.client("s3"), time.monotonic() + PATIENCE
    where = {"Bucket": deployed.functions["hooks"].settings.archive_bucket, "Prefix": folder_of(run["run_id"])}
    while not any(run["ledger_head"] in each["Key"] for each in pages(s3, "list_objects_v2", "Contents", **where)):
        if time.monotonic() > give_up:
            raise _Stuck(f"the ledger of {run['run_id']} was not archived", deployed.where_logged("hooks"))
        time.sleep(1)
