"""The routes. Each only translates: the work is in the module that it calls."""

from typing import Annotated, Any

from aws_lambda_powertools.event_handler.openapi.params import Body, Header, Path, Query

from stepward.api import bodies, runbooks
from stepward.api.deletions import Deleter
from stepward.api.families import Families
from stepward.api.keys import Keys
from stepward.api.resolver import Reply, Resolver, reply
from stepward.api.signals import Signals
from stepward.api.starts import Starts
from stepward.api.steering import Steering
from stepward.journal.facts import Pause
from stepward.journal.state import RunStatus
from stepward.views.workflow import workflow_view

Key = Annotated[str | None, Header(alias="idempotency-key", min_length=1, max_length=256)]
Relayed = Annotated[
    bool, Header(alias="stepward-relayed", description="An outer agent wrote it, so it can confirm no call.")
]
InvariantName = Annotated[str, Path(min_length=1, max_length=100)]
Cursor = Annotated[
    str, Query(pattern=r"^([0-9T:.Z-]{24}#r[0-9a-f]{26})?$", description="The `next` of the page before.")
]
ApprovalCursor = Annotated[
    str,
    Query(pattern=r"^([0-9T:.Z-]{24}#r[0-9a-f]{26}(-n-?[0-9]{1,9})?)?$", description="The `next` of the page before."),
]
Limit = Annotated[int, Query(ge=1, le=500)]
Wait = Annotated[float, Query(ge=0, description="Seconds to wait for a change; 25 at most are used.")]
SignalName = Annotated[str, Path(min_length=1, max_length=100)]
SignalData = Annotated[dict[str, Any], Body(description="What the stage's `wait_for` is given.")]


def add_reading_routes(app: Resolver, steering: Steering) -> None:
    reader, manifests = steering.reader, steering.runs.manifests

    @app.endpoint("GET", "/runs", "Runs")
    def list_runs(
        workflow: str | None = None,
        status: RunStatus | None = None,
        paused_for: Pause | None = None,
        cursor: Cursor = "",
        limit: Limit = 50,
        key: Annotated[bodies.BusinessKey | None, Query(description="A business key. Needs `workflow`.")] = None,
        principal: Annotated[str | None, Query(min_length=1, max_length=256, description="Whose runs.")] = None,
        family: Annotated[str | None, Query(max_length=100, description="A run's id: it, and all its forks.")] = None,
    ) -> Reply:
        """List runs, newest first."""
        filters = {"workflow": workflow, "status": status, "paused_for": paused_for, "principal": principal}
        return reply(reader.runs(app.caller, filters, cursor, limit, key, family))

    @app.endpoint("GET", "/runs/<run_id>", "Run")
    def show_run(
        run_id: str,
        wait: Wait = 0,
        at: Annotated[int | None, Query(ge=0, description="Show it as of this record.")] = None,
    ) -> Reply:
        """Show a run. With `wait`, once it is no longer running."""
        return reply(reader.show(app.caller, run_id, wait, at))

    @app.endpoint("GET", "/runs/<run_id>/events", "Events")
    def list_events(
        run_id: str, after: Annotated[int, Query(ge=-1, le=10**9)] = -1, limit: Limit = 500, wait: Wait = 0
    ) -> Reply:
        """List a run's journal records. With `wait`, once there are any or the run has ended."""
        return reply(reader.events(app.caller, run_id, after, limit, wait))

    @app.endpoint("GET", "/runs/<run_id>/events/<seq>/body", "BodyPart")
    def read_body(run_id: str, seq: int, offset: Annotated[int, Query(ge=0, le=10**12)] = 0) -> Reply:
        """Read a record's body in parts."""
        return reply(reader.body(app.caller, run_id, seq, offset))

    @app.endpoint("GET", "/runs/<run_id>/graph", "WorkflowGraph")
    def show_graph(run_id: str) -> Reply:
        """Show the graph that a run is pinned to. Needs `operator` or `approver`: it holds the instructions."""
        caller = app.caller
        caller.require("approver" if "approver" in caller.rights else "operator")
        return reply(workflow_view(manifests.get(reader.load(caller, run_id).manifest)))

    @app.endpoint("GET", "/workflows", "Workflows")
    def list_workflows() -> Reply:
        """List the deployed workflows. Only `operator` and `approver` are shown their graphs."""
        whole = app.caller.sees_all
        shown = {
            name: workflow_view(each) if whole else {"definition": each.graph.definition, "graph": {}}
            for name, each in manifests.deployed.items()
        }
        return reply({"workflows": shown})

    @app.endpoint("GET", "/approvals", "Approvals")
    def list_approvals(cursor: ApprovalCursor = "", limit: Limit = 50) -> Reply:
        """List the open approvals."""
        return reply(reader.approvals(app.caller, cursor, limit))

    @app.endpoint("GET", "/approvals/<approval_id>", "Approval")
    def show_approval(approval_id: str) -> Reply:
        """Show an open approval, with the arguments that a list or a run has truncated."""
        return reply(reader.approval(app.caller, approval_id))

    @app.endpoint("GET", "/approvals/<approval_id>/outcome", "Outcome")
    def show_outcome(approval_id: str) -> Reply:
        """Say what has become of an approval, open or closed, and of its call."""
        return reply(reader.outcomes.of_approval(app.caller, approval_id))

    @app.endpoint("GET", "/openapi.json", "")
    def show_openapi() -> Reply:
        """This document."""
        return reply(app.openapi())


def add_steering_routes(app: Resolver, steering: Steering) -> None:
    starts = Starts(steering)

    @app.endpoint("POST", "/runs", "Run", 202)
    def start_run(body: bodies.Start, key: Key = None) -> Reply:
        """Start a run."""
        return reply(steering.reader.view(starts.start(app.caller, body, key)), 202)

    @app.endpoint("POST", "/runs/<run_id>/messages", "Run", 202)
    def send_message(run_id: str, body: bodies.Message, key: Key = None, relayed: Relayed = False) -> Reply:
        """Reply to a run that is waiting for the user."""
        return reply(steering.send(app.caller, run_id, body, key, relayed=relayed), 202)

    @app.endpoint("POST", "/approvals/<approval_id>", "Voted")
    def decide_approval(approval_id: str, body: bodies.Decision) -> Reply:
        """Approve, edit and approve, or deny."""
        return reply(steering.decide(app.caller, approval_id, body))

    @app.endpoint("POST", "/runs/<run_id>/resolve", "Run")
    def resolve_call(run_id: str, body: bodies.Resolve) -> Reply:
        """Say whether a call with an unknown outcome happened."""
        return reply(steering.resolve(app.caller, run_id, body))

    @app.endpoint("POST", "/runs/<run_id>/cancel", "Run")
    def cancel_run(run_id: str, body: bodies.Cancel) -> Reply:
        """Cancel a run. It ends as soon as no tool is running."""
        return reply(steering.cancel(app.caller, run_id, body.reason))

    @app.endpoint("POST", "/runs/<run_id>/pause", "Run")
    def pause_run(run_id: str, body: bodies.Pause) -> Reply:
        """Pause a run at its next step, or set its breakpoints."""
        return reply(steering.pause(app.caller, run_id, body.before))

    @app.endpoint("PATCH", "/runs/<run_id>/state", "Run")
    def edit_state(run_id: str, body: bodies.StateEdit) -> Reply:
        """Edit the state of a paused or failed run."""
        return reply(steering.edit_state(app.caller, run_id, body))

    @app.endpoint("POST", "/runs/<run_id>/goto", "Run")
    def goto_stage(run_id: str, body: bodies.Goto) -> Reply:
        """Move a paused run along a declared edge. In a runbook it is the worker's move, with its checks."""
        return reply(runbooks.goto(steering, app.caller, run_id, body))

    runbooks.add_runbook_routes(app, steering)


def add_file_routes(app: Resolver, steering: Steering) -> None:
    @app.endpoint("POST", "/files", "Upload", 201)
    def upload_file(body: bodies.NewFile) -> Reply:
        """Get a URL to upload a PDF or an image to, for a start or a message to name."""
        return reply(steering.files.upload(app.caller, body), 201)


def add_signal_routes(app: Resolver, steering: Steering) -> None:
    signals = Signals(steering)

    @app.endpoint("POST", "/runs/<run_id>/signals/<name>", "Signalled", 202)
    def send_signal(run_id: str, name: SignalName, data: SignalData, key: Key = None) -> Reply:
        """Give a run what it waits for, or will."""
        return reply(signals.send(app.caller, run_id, name, data, key), 202)

    @app.endpoint("POST", "/workflows/<workflow>/signals/<name>", "Signalled", 202)
    def send_signal_by_key(
        workflow: str,
        name: SignalName,
        key: Annotated[bodies.BusinessKey, Query()],
        data: SignalData,
        idempotency_key: Key = None,
    ) -> Reply:
        """Signal the run that has a business key, or the fork that has taken over from it."""
        return reply(signals.send_by_key(app.caller, workflow, key, name, data, idempotency_key), 202)


def add_family_routes(app: Resolver, steering: Steering) -> None:
    families = Families(steering)

    @app.endpoint("POST", "/runs/<run_id>/resume", "Run")
    def resume_run(run_id: str, body: bodies.Resume) -> Reply:
        """Go on with a paused or failed run."""
        return reply(families.resume(app.caller, run_id, body))

    @app.endpoint("POST", "/runs/<run_id>/fork", "Run", 202)
    def fork_run(run_id: str, body: bodies.Fork, key: Key = None) -> Reply:
        """Start a new run from one of an ended run's records."""
        return reply(families.fork(app.caller, run_id, body, key), 202)

    @app.endpoint("POST", "/runs/<run_id>/reveal", "Revealed")
    def reveal_tokens(run_id: str, body: bodies.Reveal) -> Reply:
        """Give the values behind vault tokens, and record who asked."""
        return reply(families.reveal(app.caller, run_id, body))

    @app.endpoint("POST", "/runs/<run_id>/erase", "Run")
    def erase_run(run_id: str) -> Reply:
        """Destroy the vault key and the files of a run and its forks."""
        return reply(families.erase(app.caller, run_id))


def add_deletion_routes(app: Resolver, steering: Steering) -> None:
    deleter = Deleter(steering)

    @app.endpoint("POST", "/runs/<run_id>/delete", "Deleting")
    def delete_run(run_id: str, body: bodies.Delete) -> Reply:
        """Delete all that is stored of an ended run and its forks. Repeat it while its status is `deleting`."""
        return reply(deleter.delete(app.caller, run_id, body.reason))

    @app.endpoint("GET", "/runs/<run_id>/deletion", "Deletion")
    def show_deletion(run_id: str) -> Reply:
        """Show who deleted a run, when and why."""
        return reply(deleter.record(app.caller, run_id))


def add_key_routes(app: Resolver, steering: Steering) -> None:
    keys = Keys(steering.aws, steering.runs)

    @app.endpoint("GET", "/invariants/<invariant>/keys", "Keys")
    def list_keys(
        invariant: InvariantName, cursor: Annotated[str, Query(pattern=r"^[0-9a-f]{0,32}$")] = "", limit: Limit = 50
    ) -> Reply:
        """List what all runs hold of a `OncePer` or a `Limit`."""
        return reply(keys.listed(app.caller, invariant, cursor, limit))

    @app.endpoint("POST", "/invariants/<invariant>/keys/<key_id>/free", "Key")
    def free_key(invariant: InvariantName, key_id: Annotated[str, Path(max_length=32)], body: bodies.Free) -> Reply:
        """Let a key of a `OncePer` be used again."""
        return reply(keys.free(app.caller, invariant, key_id, body))
