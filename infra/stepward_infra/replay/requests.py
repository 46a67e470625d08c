"""Each recorded request, made again through the API, as whoever made it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass

from stepward.client import Client
from stepward.formats import Json
from stepward.journal.state import Run
from stepward_infra.replay.cloud import ReplayCloud
from stepward_infra.replay.events import changes
from stepward_infra.replay.first_state import FirstState
from stepward_infra.replay.recording import Beat

#: By a record's type: the method that makes its request, and how a report names that. The last two change no behaviour.
REQUESTS = {
    "start": ("start", "is started"),
    "fork": ("fork", "is forked from its parent"),
    "message": ("message", "takes a reply"),
    "vote": ("vote", "takes a vote"),
    "signal": ("signal", "takes a signal"),
    "resolve": ("resolve", "takes a resolution"),
    "cancel": ("cancel", "is cancelled"),
    "pause": ("pause", "is paused"),
    "resume": ("resume", "is resumed"),
    "edit": ("edit", "has its state edited"),
    "goto": ("goto", "is moved by an operator"),
    "move": ("move", "is asked for a move"),
    "report": ("report", "takes a report"),
    "checks": ("checks", "takes the worker's checks"),
    "free": ("free", "has a key freed"),
    "reveal": ("nothing", ""),
    "erase": ("nothing", ""),
}
_REASON_CHARS = 4000


@dataclass
class Request:
    cloud: ReplayCloud
    beat: Beat
    #: The recorded run just before this request, and the replayed one.
    then: Run
    now: Run
    #: The replay's id for each recorded call and approval.
    ids: Mapping[str, str]
    #: For a fork, the replayed parent's record to begin from.
    forked_at: int = 0

    def make(self) -> None:
        """Raises `ApiError` if it is refused now."""
        getattr(self, REQUESTS[self.beat.record["type"]][0])()

    def _as(self, principal: str = "", *, tenant: str = "", via: str = "", claims: Json | None = None) -> Client:
        """By default, as the record's actor. Groups go as claims, since their names may hold commas."""
        return Client(
            "http://127.0.0.1",
            principal=via or principal or self.beat.record["actor"],
            on_behalf_of=principal if via else None,
            tenant=tenant or self.then.tenant or None,
            headers={"X-Stepward-Claims": json.dumps(claims or {})},
            transport=lambda *request: self.cloud.http(*request)[::2],
        )

    def _files(self) -> list[dict[str, str]]:
        return [self.cloud.world.attached(file) for file in self.beat.fact("message").get("files", ())]

    def _acknowledged(self) -> list[str]:
        named = (fact["call_id"] for fact in self.beat.facts if fact["type"] == "acknowledged")
        return [self.ids.get(call_id, call_id) for call_id in named]

    def _edit(self, before: Json) -> Json:
        edit = self.beat.fact("state_set")
        change = changes(before, edit["state"]) if edit.get("by") != "" and edit else {}
        return {"state": change.get("sets"), "clear": change.get("clears", [])}

    def start(self) -> None:
        fact = self.beat.fact("started")
        client = self._as(fact["principal"], tenant=fact.get("tenant", ""), via=fact["via"], claims=fact.get("claims"))
        first = FirstState(self.cloud.deployment.compiled, fact)
        self.cloud.world.cue.not_compared += first.not_compared()
        client.start(
            fact["workflow"],
            self.beat.fact("message").get("text") or None,
            context=first.context or None,
            breakpoints=self.beat.fact("breakpoints_set").get("stages", ()),
            idempotency_key=self.now.run_id,
            key=fact.get("key"),
            files=self._files(),
        )

    def fork(self) -> None:
        parent = self.beat.fact("inherited")
        states = [fact["state"] for fact in parent["facts"] if fact["type"] in ("started", "state_set")]
        options = {"acknowledge": self._acknowledged(), "idempotency_key": self.now.run_id, **self._edit(states[-1])}
        self._as().fork(parent["run_id"], self.forked_at, **options)

    def message(self) -> None:
        fact = self.beat.fact("message")
        self._as(fact.get("by") or self.then.principal).send(self.now.run_id, fact["text"] or None, files=self._files())

    def vote(self) -> None:
        """An edit is recorded as all the call's arguments, of which the API takes those that may change."""
        fact = self.beat.fact("vote")
        approvals = (subject["approval"] for _, subject in self.then.open_approvals())
        editable = next(each["editable"] for each in approvals if each["approval_id"] == fact["approval_id"])
        edits = {name: value for name, value in fact.get("args", {}).items() if name in editable}
        body = {"decision": fact["decision"], "comment": fact["comment"][:_REASON_CHARS], "args": edits or None}
        voter = self._as(fact["by"], claims={"cognito:groups": fact["groups"]})
        voter.request("POST", f"/approvals/{self.ids.get(fact['approval_id'], fact['approval_id'])}", body)

    def signal(self) -> None:
        fact = self.beat.fact("signalled")
        self._as(fact.get("by", "")).signal(self.now.run_id, fact["name"], fact["data"])

    def resolve(self) -> None:
        fact = self.beat.fact("tool_result")
        happened = fact["status"] == "ok"
        data = fact["data"] if happened else fact["data"].get("data")
        self._as().resolve(self.now.run_id, self.ids.get(fact["call_id"], ""), happened=happened, data=data)

    def cancel(self) -> None:
        self._as().cancel(self.now.run_id, self.beat.fact("cancel_requested", "closing")["message"][:_REASON_CHARS])

    def pause(self) -> None:
        fact = self.beat.fact("pause_requested", "breakpoints_set")
        self._as(fact.get("by", "")).pause(self.now.run_id, before=fact.get("stages"))

    def resume(self) -> None:
        self._as().resume(self.now.run_id, acknowledge=self._acknowledged())

    def edit(self) -> None:
        self._as().edit_state(self.now.run_id, **self._edit(self.then.state))

    def goto(self) -> None:
        stage = self.beat.fact("goto_requested")["to"]
        self._as().goto(self.now.run_id, stage, force=True, acknowledge=self._acknowledged())

    def move(self) -> None:
        fact = self.beat.fact("move_requested")
        self._as(self.then.principal).goto(self.now.run_id, fact["to"], note=fact["note"], confirm=fact["confirmed"])

    def report(self) -> None:
        fact, worker = self.beat.fact("checked"), self._as(self.then.principal)
        if (fact["passed"], fact["detail"]) == (False, "the worker abandoned the move"):
            worker.abandon(self.now.run_id)
        else:
            running = self.now.main.memo.get("running")
            worker.report(
                self.now.run_id, running["ask"] if running else "", passed=fact["passed"], detail=fact["detail"]
            )

    def checks(self) -> None:
        fact = self.beat.fact("checks_added")
        self._as(self.then.principal).add_checks(self.now.run_id, fact["checks"], basis=fact["basis"])

    def free(self) -> None:
        """A key's id is a keyed hash, so it is found by its holder. Today's policy may have no such key."""
        fact, operator = self.beat.fact("key_freed"), self._as()
        holder = self.now.run_id, self.ids.get(fact["call_id"])
        for key in list(operator.keys(fact["invariant"])):
            if any((each["run_id"], each["call_id"]) == holder for each in key["holders"]):
                operator.free(fact["invariant"], key["key_id"], fact["reason"][:_REASON_CHARS])

    def nothing(self) -> None:
        pass
