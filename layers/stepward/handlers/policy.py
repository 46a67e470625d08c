"""The policy Lambda: records each proposal, judges it, records the route, and opens the grants."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from stepward import trace
from stepward.definition.graph import branch_of
from stepward.engine import advance
from stepward.engine.judge import Judge
from stepward.engine.step import Place, Step
from stepward.engine.verdicts import Policy
from stepward.engine.work import fail
from stepward.errors import InvalidValue
from stepward.formats import Json
from stepward.handlers import routing
from stepward.handlers.base import Handler, declared, entry_point, names_in
from stepward.invariants import named_in
from stepward.journal.calls import Call
from stepward.journal.fold import Draft
from stepward.journal.state import Lane, Run
from stepward.rules import Rule
from stepward.storage.aws import Aws
from stepward.storage.cache import Recent
from stepward.storage.cursor import Cursor
from stepward.storage.grants import Ticket
from stepward.storage.journal import Entry
from stepward.storage.machine import Machine
from stepward.storage.runs import Runs


class PolicyHandler(Handler):
    def __init__(self, aws: Aws) -> None:
        super().__init__(aws)
        self._runs, self._machine = Runs(aws), Machine(aws)
        rules, invariants = declared("functions.policy", Rule), named_in(names_in("functions.policy"))
        policy = Policy(rules, invariants, self._runs.reservations.used, self._runs.journal.history)
        self._judge = Judge(policy, self._unknown_tokens)
        self._keys: Recent[str, bytes] = Recent(256)

    def handle(self, event: Json) -> Any:
        if event["op"] == "validate":
            return self._validate(event)
        cursor: Cursor = event["cursor"]
        if branch_of(cursor.setdefault("branch", "")) != event.get("branch", ""):  # the machine's literal decides
            cursor["branch"] = event.get("branch", "")
        cursor = routing.in_child(cursor, event.get("lasts"), self.aws.now())
        if event["op"] == "crashed":
            self._runs.abandon(cursor["run_id"], cursor["epoch"], "error", routing.crash_message(cursor), "policy")
            return routing.answer(self._runs.journal.load(cursor["run_id"]), {**cursor, "step": -2}, self.aws.now())
        run, put_off = self._runs.journal.transact(
            cursor["run_id"],
            lambda draft: (draft.run, self._decide(draft, event, cursor)),
            kind="policy",
            branch=cursor["branch"],
            first=lambda run: self._proposed(run, cursor),
        )
        return put_off or self._answer(run, cursor)

    def _proposed(self, run: Run, cursor: Cursor) -> Iterable[Entry[None]]:
        lane = run.lane_at(cursor["epoch"], cursor["branch"], cursor["step"])
        returned = not cursor.keys() & {"error", "caught", "recovery"}
        return self._runs.collect(run, [lane] if lane else [], returned=returned)

    def _decide(self, draft: Draft, event: Json, cursor: Cursor) -> Cursor | None:
        """Returns a cursor only if the step is put off."""
        run = draft.run
        lane = run.lane_at(cursor["epoch"], cursor["branch"], cursor["step"])
        if lane is None:  # this step is recorded already, or the run has gone on without it
            return None
        if event["op"] != "step":
            self._begin(draft, event, lane, cursor)
            return None
        if routing.is_spent(cursor, draft.now):
            return routing.handed_on(cursor)
        if routing.may_await_model(cursor, draft.now) and self._runs.is_model_due(run, lane):
            return routing.held(cursor, draft.now)
        if event["stage"] != lane.stage:
            fail(draft, "error", "the state machine has left the journal's path")
        step = self._placed(self._runs.step(draft, lane.branch), lane, cursor)
        self._runs.settle(draft)  # before, so that a call that is tried again finds its key free
        advance.decide(step, self._judge, self._runs.observe(run, lane), routing.worker_error(cursor))
        self._runs.settle(draft)
        return None

    def _begin(self, draft: Draft, event: Json, lane: Lane, cursor: Cursor) -> None:
        manifest = self._runs.manifests.deployed[event["workflow"]]
        if manifest.digest != draft.run.manifest:
            self._runs.manifests.publish(manifest)
        step = self._placed(self._runs.step(draft, manifest=manifest), lane, cursor)
        advance.begin(step, event["versions"], resuming=event["op"] == "resume")

    def _placed(self, step: Step, lane: Lane, cursor: Cursor) -> Step:
        child, uncounted = cursor.get("child"), self._machine.uncounted(step.run, lane)
        return replace(
            step, place=Place(child["id"], child["is_new"], uncounted) if child else Place(uncounted=uncounted)
        )

    def _answer(self, run: Run, cursor: Cursor) -> Cursor:
        answer = routing.answer(run, cursor, self.aws.now())
        if "recovery" in answer:
            trace.log(
                self.service, "child_lost", run.run_id, workflow=run.workflow, losses=answer["recovery"]["losses"]
            )
        elif "calls" in answer:
            for call in run.lanes[cursor["branch"]].calls_in("dispatched"):
                self._grant(run, call)
        return answer

    def _grant(self, run: Run, call: Call) -> None:
        manifest = self._runs.manifest(run)
        ticket = Ticket(args=call["args"], digest=call["digest"], root=run.root, detectors=manifest.detectors)
        if manifest.tools[call["name"]]["takes_context"]:
            ticket |= {"principal": run.principal, "state": run.state, "tenant": run.tenant, "claims": run.claims}
        if call["tokens"]:
            ciphertexts = self._runs.vault.ciphertexts(run.root)
            ticket["ciphertexts"] = {token: ciphertexts[token] for token in call["tokens"]}
        if run.root not in self._keys:
            self._keys[run.root] = self._runs.vault.wrapped_key(run.root)
        effect = manifest.graph.tool(call["name"]).effect
        grant = self._runs.grants.drawn_up(call["name"], run.run_id, call["id"], effect, ticket, self._keys[run.root])
        if "reserved" not in call:
            self._runs.grants.open(grant)
        elif not self._runs.reservations.reserve(call["reserved"], grant):
            self._runs.grants.withhold(grant)

    def _unknown_tokens(self, root: str, tokens: list[str]) -> list[str]:
        ciphertexts = self._runs.vault.ciphertexts(root)
        return [token for token in tokens if token not in ciphertexts]

    def _validate(self, event: Json) -> Json:
        """For the API, which asks about an approver's edit before storing it. Nothing is written."""
        try:
            if "vote" in event:
                draft = Draft(self._runs.journal.as_of(event["run_id"], event["seq"]), self.aws.now())
                return self._judge.try_edit(self._runs.step(draft, event["branch"]), event["vote"])
            manifest = self._runs.manifests.get(event["manifest"])  # the API of an earlier release, after a rollback
            self._judge.validate(manifest, event["root"], event["tool"], event["args"])
        except InvalidValue as error:
            return {"problem": str(error)}
        return {}


handler = entry_point(PolicyHandler)
