"""`LocalRun`: one run on the local cloud, for scenarios and tests to steer."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Self

from stepward import ledger
from stepward.client import ApiError, Client, FileSource
from stepward.errors import StepwardError
from stepward.formats import Json, View
from stepward.ledger import Record
from stepward.models.protocol import ModelRequest
from stepward.rules import in_seconds
from stepward.storage.machine import execution_arn
from stepward_infra.local import expectations, meter
from stepward_infra.local.scenario import Ballot, Reply, Scenario, Signal, Step
from stepward_infra.local.worker import act

if TYPE_CHECKING:
    from stepward_infra.local.cloud import LocalCloud


class LocalRun(Mapping[str, Any]):
    """The run's JSON, read as `run.status` or `run["status"]`.

    Each action goes through the API, waits until the run is at rest, and returns this object brought up to date.
    """

    def __init__(self, cloud: "LocalCloud", view: View, scenario: Scenario | None = None) -> None:
        self.view = view
        #: The scenario's votes that the API turned down.
        self.refusals: list[ApiError] = []
        self._cloud = cloud
        #: What the scenario has still to do, by the reason for a pause.
        self._steps: dict[str, list[Step]] = {}
        if scenario:
            self._steps["reply"] = [Reply(message=each) if isinstance(each, str) else each for each in scenario.replies]
            self._steps |= {"approval": [*scenario.approvals], "signal": [*scenario.signals]}
        self._script = (list(scenario.moves), list(scenario.reports)) if scenario else ([], [])
        self._expect = scenario.expect if scenario else None
        self._voters = 0
        self._operator = self._client("operator")

    def _client(self, principal: str, **options: Any) -> Client:
        """Everyone who acts on a tenant's run is of that tenant."""
        return self._cloud.client(principal, tenant=self.view.get("tenant"), **options)

    def __getitem__(self, name: str) -> Any:
        return self.view[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.view)

    def __len__(self) -> int:
        return len(self.view)

    def __getattr__(self, name: str) -> Any:
        if name != "view" and name in self.view:
            return self.view[name]
        raise AttributeError(f"a run has no {name!r}")

    def __repr__(self) -> str:
        return f"<run {self.run_id} {self.status} at {self.stage}: {self.paused_for or self.error or self.result!r}>"

    def wait(self) -> Self:
        self._cloud.time.settle(self.run_id, self._cloud.timeout)
        self.view = self._operator.get(self.run_id)
        return self

    def play(self) -> Self:
        """Give the scenario's replies, votes and signals, for as long as the run asks for them."""
        self.wait()
        while True:
            if steps := self._steps.get(self.paused_for):
                self._take(steps.pop(0))
            elif self.paused_for == "worker" and act(self._client(self.principal), self.view, *self._script):
                self.wait()
            else:
                return self

    def _take(self, step: Step) -> None:
        match step:
            case Step(cancel=True):
                self.cancel()
            case Step(expire=True):
                self.expire()
            case Step(wait=timedelta() as span):
                self.advance(span)
            case Reply():
                self.send(step.message, files=step.files)
            case Signal(name=str(name)):
                self.signal(name, step.data)
            case Ballot():
                try:
                    self._vote(step)
                except ApiError as error:
                    self.refusals.append(error)
                    self.wait()

    def send(self, text: str | None = None, *, files: Sequence[FileSource] = (), answering: int | None = None) -> Self:
        self._client(self.principal).send(self.run_id, text, files=self._cloud.located(files), answering=answering)
        return self.wait()

    def signal(self, name: str, data: Any = None, *, by: str = "sender") -> Self:
        self._client(by, rights=["signal"]).signal(self.run_id, name, data)
        return self.wait()

    def approve(self, by: str | None = None, **options: Any) -> Self:
        """Vote on the oldest open approval, by default as a new approver. Takes `args`, `comment` and `groups`."""
        return self._vote(Ballot(decision="approve", by=by, **options))

    def deny(self, by: str | None = None, **options: Any) -> Self:
        return self._vote(Ballot(decision="deny", by=by, **options))

    def _vote(self, ballot: Ballot) -> Self:
        if ballot.decision == "expire":
            return self.expire()
        if not self.pending_approvals:
            raise StepwardError(f"there is nothing to {ballot.decision}: {self!r}")
        self._voters += ballot.by is None
        client = self._client(ballot.by or f"approver-{self._voters}", groups=ballot.groups)
        body = {"decision": ballot.decision, "args": ballot.args, "comment": ballot.comment}
        client.request("POST", f"/approvals/{self.pending_approvals[0]['approval_id']}", body)
        return self.wait()

    def expire(self) -> Self:
        """Let the time pass that the run is prepared to wait. Any reminder and escalation come first."""
        lane = next((lane for lane in self._cloud.time.load(self.run_id).live_lanes() if lane.wait), None)
        if not lane or not lane.wait:
            raise StepwardError(f"there is nothing to expire: {self!r}")
        expiries = [call["approval"]["until"] for call in lane.open_approvals() if lane.waits_for("approval")]
        return self._pass_until(min(expiries, default=lane.wait["until"]), lane.branch)

    def advance(self, time: float | timedelta) -> Self:
        """Let time pass for this run, in seconds. Each reminder, escalation and timeout in it happens, in order."""
        seconds = in_seconds(time)
        if not seconds >= 0:
            raise StepwardError("time only goes forward")
        self.wait()
        return self._pass_until(self._cloud.time.now_for(self.run_id) + seconds)

    def _pass_until(self, moment: float, branch: str | None = None) -> Self:
        time, ended = self._cloud.time, set[tuple[str, int]]()
        while True:
            run = time.load(self.run_id)
            # Each wait is ended once: one that nothing is parked on would stay due for ever.
            lanes = [each for each in run.live_lanes() if (each.branch, each.step) not in ended]
            due = {each.wait["until"]: each for each in lanes if each.wait and branch in (None, each.branch)}
            if not due or min(due) > moment:
                time.skip(self.run_id, max(0, moment - time.now_for(self.run_id)))
                return self.wait()
            lane = due[min(due)]
            ended.add((lane.branch, lane.step))
            time.time_out(run, lane)
            self.wait()

    def resolve(self, happened: bool, data: Any = None, *, call_id: str = "") -> Self:
        """Resolve the oldest unknown outcome, or correct the resolution of `call_id`."""
        unknown = [result["call_id"] for result in self.tool_results if result["status"] == "unknown"]
        if not (call_id or unknown):
            raise StepwardError(f"there is nothing to resolve: {self!r}")
        self._operator.resolve(self.run_id, call_id or unknown[0], happened=happened, data=data)
        return self.wait()

    def cancel(self) -> Self:
        self._operator.cancel(self.run_id)
        return self.wait()

    def resume(self, **options: Any) -> Self:
        self._operator.resume(self.run_id, **options)
        return self.wait()

    def goto(self, stage: str, *, force: bool = False, note: str = "", confirm: bool = True, **options: Any) -> Self:
        """In a runbook, unless forced, the worker's move. Otherwise an operator's."""
        if force or "node" not in self.view:
            self._operator.goto(self.run_id, stage, force=force, **options)
        else:
            self._client(self.principal).goto(self.run_id, stage, note=note, confirm=confirm)
        return self.wait()

    def report(self, passed: bool, detail: str = "") -> Self:
        """As a runbook's worker, give the result of the check that the run waits for."""
        if not (awaited := self.view.get("node", {}).get("awaiting")):
            raise StepwardError(f"there is nothing to report on: {self!r}")
        self._client(self.principal).report(self.run_id, awaited["ask"], passed=passed, detail=detail)
        return self.wait()

    def add_checks(self, *checks: Any, basis: Any = None) -> Self:
        self._client(self.principal).add_checks(self.run_id, checks, basis=basis)
        return self.wait()

    def edit_state(self, state: Json | None = None, **options: Any) -> Self:
        self._operator.edit_state(self.run_id, state, **options)
        return self.wait()

    def fork(self, seq: int, **options: Any) -> "LocalRun":
        return self._cloud.attach(self._operator.fork(self.run_id, seq, **options)["run_id"])

    @property
    def ledger(self) -> list[Record]:
        """Its records. Reading them verifies the chain."""
        return list(ledger.verified(self._operator.events(self.run_id)))

    def facts(self, kind: str | None = None) -> list[Json]:
        """The facts in its records, each with its record's `seq`."""
        found = ({**fact, "seq": record["seq"]} for record in self.ledger for fact in ledger.facts_of(record))
        return [fact for fact in found if kind in (None, fact["type"])]

    @property
    def path(self) -> list[str]:
        """The stages that it has been in, in order."""
        moves = self.facts("moved")
        return [moves[0]["from"], *(move["to"] for move in moves)] if moves else [self.stage]

    @property
    def unmet(self) -> list[str]:
        """How it differs from its scenario's `expect`."""
        return list(expectations.unmet(self._expect, self.view, self.path, self.facts())) if self._expect else []

    @property
    def model_requests(self) -> list[ModelRequest]:
        return [request for request in self._cloud.world.model_requests if request.run_id == self.run_id]

    @property
    def callback_urls(self) -> list[str]:
        return [
            event.callback_url for event in self._cloud.events if event.run_id == self.run_id and event.callback_url
        ]

    @property
    def history(self) -> list[Json]:
        """The events of its Step Functions executions and their Express children, in order of time."""
        arns = [child.execution.exec_arn for child in self._cloud.children.of_run[self.run_id]]
        return sorted(self._events([*self._executions, *arns]), key=lambda event: event["timestamp"])

    @property
    def _executions(self) -> list[str]:
        run = self._cloud.time.load(self.run_id)
        return [execution_arn(replace(run, epoch=epoch)) for epoch in range(1, run.epoch + 1)]

    def _events(self, arns: list[str]) -> Iterator[Json]:
        client = self._cloud.aws.client("stepfunctions")
        for arn in arns:
            with suppress(client.exceptions.ExecutionDoesNotExist):
                yield from client.get_execution_history(executionArn=arn)["events"]

    @property
    def usage(self) -> dict[str, int]:
        counted = {
            **self._cloud.lambdas.usage[self.run_id],
            "transitions": meter.transitions(list(self._events(self._executions))),
            "express_executions": len(self._cloud.children.of_run[self.run_id]),
        }
        return {name: counted.get(name, 0) for name in meter.USAGE}
