"""The policy Lambda: records each proposal, judges it, records the route, and opens the grants."""

import math
from collections.abc import Iterable
from typing import Any

from stepward.engine import advance
from stepward.engine.judge import Judge
from stepward.engine.verdicts import Policy
from stepward.engine.work import fail
from stepward.errors import InvalidValue
from stepward.formats import Json
from stepward.handlers.base import Handler, declared, entry_point, names_in
from stepward.invariants import named_in
from stepward.journal.calls import Call
from stepward.journal.fold import Draft
from stepward.journal.state import Run
from stepward.rules import Rule
from stepward.storage.aws import Aws
from stepward.storage.cache import Recent
from stepward.storage.cursor import Cursor
from stepward.storage.grants import Ticket
from stepward.storage.journal import Entry
from stepward.storage.runs import Runs


class PolicyHandler(Handler):
    def __init__(self, aws: Aws) -> None:
        super().__init__(aws)
        self._runs = Runs(aws)
        rules, invariants = declared("functions.policy", Rule), named_in(names_in("functions.policy"))
        policy = Policy(rules, invariants, self._runs.reservations.used, self._runs.journal.history)
        self._judge = Judge(policy, self._unknown_tokens)
        self._keys: Recent[str, bytes] = Recent(256)

    def handle(self, event: Json) -> Any:
        if event["op"] == "validate":
            return self._validate(event)
        cursor: Cursor = event["cursor"] | {"branch": event.get("branch", "")}
        if event["op"] == "crashed":
            return self._crashed(cursor)
        run = self._runs.journal.transact(
            cursor["run_id"],
            lambda draft: self._decide(draft, event, cursor),
            kind="policy",
            branch=cursor["branch"],
            first=lambda run: self._proposed(run, cursor),
        )
        return self._answer(run, cursor)

    def _proposed(self, run: Run, cursor: Cursor) -> Iterable[Entry[None]]:
        lane = run.lane_at(cursor["epoch"], cursor["branch"], cursor["step"])
        return self._runs.collect(run, [lane] if lane else [], returned=not cursor.keys() & {"error", "caught"})

    def _decide(self, draft: Draft, event: Json, cursor: Cursor) -> Run:
        run = draft.run
        lane = run.lane_at(cursor["epoch"], cursor["branch"], cursor["step"])
        if lane is None:  # this step is recorded already, or the run has gone on without it
            return run
        if event["op"] == "step":
            if event["stage"] != lane.stage:
                fail(draft, "error", "the state machine has left the journal's path")
            error = cursor.get("error", {}).get("Error", "")
            self._runs.settle(draft)  # before, so that a call that is tried again finds its key free
            advance.decide(self._runs.step(draft, lane.branch), self._judge, self._runs.observe(run, lane), error)
            self._runs.settle(draft)
        else:
            manifest = self._runs.manifests.deployed[event["workflow"]]
            if manifest.digest != run.manifest:
                self._runs.manifests.publish(manifest)
            advance.begin(
                self._runs.step(draft, manifest=manifest), event["versions"], resuming=event["op"] == "resume"
            )
        return run

    def _crashed(self, cursor: Cursor) -> Cursor:
        self._runs.abandon(
            cursor["run_id"], cursor["epoch"], "error", "the policy Lambda kept failing: see its logs", "policy"
        )
        return self._answer(self._runs.journal.load(cursor["run_id"]), {**cursor, "step": -2})

    def _answer(self, run: Run, cursor: Cursor) -> Cursor:
        """The next cursor. It is read from the journal, so a repeated step gets the same one."""
        answer = Cursor(run_id=run.run_id, epoch=cursor["epoch"], branch=cursor["branch"], step=cursor["step"])
        answer |= {"route": "stop", "notify": {}, "head": f"{run.run_id} {run.head}", "ledger_head": run.head}
        lane = run.lanes.get(cursor["branch"])
        if lane is None or run.epoch != cursor["epoch"]:
            return answer
        if run.ending:
            return answer if lane.branch else answer | {"route": run.status, "notify": {"seq": run.ended_at}}
        if lane.route is None or lane.previous_step != cursor["step"]:
            return answer
        route = lane.route
        answer |= {
            "step": lane.step,
            "route": route["route"],
            "notify": {"seq": lane.step} if "notify" in route else {},
        }
        if "until" in route:
            answer["timeout"] = max(1, math.ceil(route["until"] - self.aws.now()))
        if "calls" in route:
            answer["calls"] = [
                {"tool": tool, "run_id": run.run_id, "call_id": call_id} for tool, call_id in route["calls"]
            ]
            for call in lane.calls_in("dispatched"):
                self._grant(run, call)
        return answer

    def _grant(self, run: Run, call: Call) -> None:
        manifest = self._runs.manifest(run)
        ticket = Ticket(args=call["args"], digest=call["digest"], root=run.root, detectors=manifest.detectors)
        if manifest.tools[call["name"]]["takes_context"]:
            ticket |= {"principal": run.principal, "state": run.state}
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
        """For the API, which answers an approver's invalid edit before storing it."""
        try:
            self._judge.validate(
                self._runs.manifests.get(event["manifest"]), event["root"], event["tool"], event["args"]
            )
        except InvalidValue as error:
            return {"problem": str(error)}
        return {}


handler = entry_point(PolicyHandler)
