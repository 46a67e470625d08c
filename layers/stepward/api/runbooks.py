"""The routes of a runbook's worker: whoever started the run."""

from collections.abc import Callable
from typing import Annotated, Any

from pydantic import Field

from stepward.api import bodies
from stepward.api.callers import Caller
from stepward.api.resolver import Reply, Resolver, reply
from stepward.api.steering import Steering
from stepward.engine.operators import require_at
from stepward.engine.step import Step
from stepward.errors import BadInput, Conflict, Forbidden
from stepward.journal.fold import Draft
from stepward.kinds.runbook import requests
from stepward.kinds.runbook.checks import Check
from stepward.kinds.runbook.nodes import DETAIL_CHARS
from stepward.views import responses

#: What the worker's machine acts on. A vault token in one of these would be read by a shell as a redirection.
_ACTED_ON = ("run", "path", "cwd", "json_path", "equals", "one_of")


class Report(bodies.Body):
    ask: str = Field(description="The `ask` of the run's `node.awaiting`.")
    passed: bool
    detail: Annotated[str, Field(max_length=DETAIL_CHARS)] = Field(default="", description="Such as the output.")


class AddedChecks(bodies.Body):
    checks: list[Check] = Field(min_length=1, max_length=requests.MAX_DYNAMIC_CHECKS)
    basis: Any = Field(default=None, description="What the checks are based on.")


def goto(steering: Steering, caller: Caller, run_id: str, body: bodies.Goto) -> responses.Run:
    """The worker's move at a node, and otherwise an operator's."""
    run = steering.reader.load(caller, run_id)
    at_node = steering.runs.manifest(run).graph.stage(run.main.stage).node is not None
    if body.force or not at_node:
        if body.note or body.confirm:
            raise BadInput("invalid_request", "note and confirm belong to a worker's move in a runbook")
        return steering.goto(caller, run_id, body)

    def decide(step: Step) -> None:
        require_at(step.run, body.at)
        note = steering.sealed(step.run, body.note)
        requests.ask_to_move(step, body.stage, note, confirmed=body.confirm)

    return _as_worker(steering, caller, run_id, "move", decide)


def _as_worker(
    steering: Steering, caller: Caller, run_id: str, kind: str, decide: Callable[[Step], None]
) -> responses.Run:
    def checked(draft: Draft) -> None:
        step = steering.runs.step(draft)
        if step.stage.node is None:
            raise Conflict("not_a_runbook", f"{step.run.workflow} is not a runbook")
        if not caller.owns(step.run):
            detail = "only whoever started a runbook's run works on it; an operator may force a goto"
            raise Forbidden("not_the_worker", detail)
        decide(step)

    return steering.change(caller, run_id, kind, checked)


def add_runbook_routes(app: Resolver, steering: Steering) -> None:
    @app.endpoint("POST", "/runs/<run_id>/reports", "Run")
    def report_check(run_id: str, body: Report) -> Reply:
        """As a runbook's worker, report on the check that the run waits for."""

        def decide(step: Step) -> None:
            requests.report(step, body.ask, body.passed, steering.sealed(step.run, body.detail))

        return reply(_as_worker(steering, app.caller, run_id, "report", decide))

    @app.endpoint("POST", "/runs/<run_id>/abandon", "Run")
    def abandon_move(run_id: str) -> Reply:
        """As a runbook's worker, give up a move that waits for a report or a sign-off. It counts as an attempt."""
        return reply(_as_worker(steering, app.caller, run_id, "report", requests.abandon))

    @app.endpoint("POST", "/runs/<run_id>/checks", "Run")
    def add_checks(run_id: str, body: AddedChecks) -> Reply:
        """As a runbook's worker, add checks to every exit of this visit."""
        given = [check.data() for check in body.checks]

        def decide(step: Step) -> None:
            checks, basis = steering.sealed(step.run, [given, body.basis])
            for index, (before, after) in enumerate(zip(given, checks, strict=True)):
                for key in (key for key in _ACTED_ON if before.get(key) != after.get(key)):
                    detail = f"checks.{index}.{key}: it holds personal data, which is never stored; move it to a file"
                    raise BadInput("invalid_checks", detail)
            requests.add_checks(step, checks, basis)

        return reply(_as_worker(steering, app.caller, run_id, "checks", decide))
