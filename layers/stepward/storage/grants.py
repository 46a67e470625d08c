"""Grants: policy's permission for one call, and the guard against running it twice.

    open -> claimed -> done         the tool's Lambda claims, runs, and stores the result
    claimed -> open                 a tool that is safe to repeat raised, or its claim ran out
    absent or open -> closed        void if it was never claimed; otherwise nobody knows
    claimed -> closed               the claim's deadline, which is past the Lambda's timeout, has gone

Each arrow is one conditional write. The partition key starts with the tool's name, which is all that IAM can test.
"""

import json
import secrets
from typing import Any, NotRequired, TypedDict

from stepward import limits
from stepward.formats import FORMAT, Json, dumps, only
from stepward.journal.calls import Finish, Finished, Outcome
from stepward.storage.aws import Aws, Table

#: Only one claim can be live: the grant is open, or the last claim is dead and the tool is safe to repeat.
CLAIMABLE = "(phase = :open OR (phase = :claimed AND deadline < :now AND effect <> :once)) AND attempts < :most"

_FORGET_TICKET = "REMOVE ticket, ticket_key, wrapped_key"


class Ticket(TypedDict):
    """All that a tool is told of its call. It cannot read the journal or the vault."""

    args: Any
    digest: str
    root: str
    detectors: list[Any]
    principal: NotRequired[str]
    state: NotRequired[Json]
    tenant: NotRequired[str]
    claims: NotRequired[Json]
    ciphertexts: NotRequired[dict[str, str]]


class Grant(TypedDict):
    """One that has been claimed."""

    pk: str
    call_id: str
    claim: str
    attempts: int
    wrapped_key: bytes
    ticket: Ticket


def grant_key(tool: str, run_id: str, call_id: str) -> Json:
    return {"pk": f"{tool}#{run_id}", "call_id": call_id}


class Grants:
    def __init__(self, aws: Aws) -> None:
        self._aws = aws
        self.table = Table(aws, aws.settings.grants_table, "grant")

    def drawn_up(self, tool: str, run_id: str, call_id: str, effect: str, ticket: Ticket, wrapped_key: bytes) -> Json:
        item = {**grant_key(tool, run_id, call_id), "phase": "open", "effect": effect, "attempts": 0}
        return item | {"wrapped_key": wrapped_key, **self._aws.spill("ticket", dumps(ticket), f"tools/{tool}/{run_id}")}

    def open(self, grant: Json) -> None:
        """If absent only: a repeated step, or one that a cancellation has overtaken, changes nothing."""
        self.table.put(grant, "attribute_not_exists(pk)")

    def withhold(self, grant: Json) -> None:
        """Close it unopened, as its reservations do not fit."""
        self.open({"pk": grant["pk"], "call_id": grant["call_id"], "phase": "closed", "attempts": 0, "crowded_out": 1})

    def claim(self, tool: str, run_id: str, call_id: str, seconds: float) -> Grant | None:
        """The grant, with its `ticket` parsed, if this invocation may run the call."""
        key, now, mine = grant_key(tool, run_id, call_id), round(self._aws.now(), 3), secrets.token_hex(8)
        values = {"open": "open", "claimed": "claimed", "once": "once", "most": limits.TOOL_ATTEMPTS, "one": 1}
        values |= {"now": now, "deadline": round(now + seconds, 3), "mine": mine}
        change = "SET phase = :claimed, claim = :mine, deadline = :deadline, attempts = attempts + :one"
        # If the reply to our claim was lost, boto3's retry fails on it, and the grant is ours all the same.
        grant = self.table.update(key, change, CLAIMABLE, values, returning=True) or self.table.get(**key)
        if not grant or grant["phase"] != "claimed" or grant["claim"] != mine:
            return None
        return only(Grant, {**grant, "ticket": json.loads(self._aws.unspill("ticket", grant))})

    def finish(self, grant: Grant, outcome: Finished) -> None:
        """Only under the live claim: a tool that outlives its deadline cannot overwrite what was decided since."""
        stored = self._aws.spill("outcome", dumps(outcome), f"tools/{grant['pk'].replace('#', '/')}")
        ((name, value),) = stored.items()
        self._end_claim(
            grant, f"SET phase = :next, {name} = :outcome {_FORGET_TICKET}", {"next": "done", "outcome": value}
        )

    def reopen(self, grant: Grant) -> None:
        self._end_claim(grant, "SET phase = :next", {"next": "open"})

    def _end_claim(self, grant: Grant, change: str, values: Json) -> None:
        key, mine = {"pk": grant["pk"], "call_id": grant["call_id"]}, {"claimed": "claimed", "mine": grant["claim"]}
        self.table.update(key, change, "phase = :claimed AND claim = :mine", values | mine)

    def observe(self, tool: str, run_id: str, call_id: str, *, give_up: bool, abandon: bool = False) -> Outcome:
        """The call's state, closing a grant that cannot or, with `give_up`, should not be claimed again.

        `abandon` does not wait for a live claim, which is safe for a `read` tool only.
        """
        key = grant_key(tool, run_id, call_id)
        while True:
            grant = self.table.get(**key)
            if grant is None:
                if not give_up:
                    return {"state": "open"}
                # Created closed, so that policy's own late put finds it there. An update, as only policy may put.
                void = {"v": FORMAT, "closed": "closed", "none": 0}
                self.table.update(
                    key, "SET v = :v, phase = :closed, attempts = :none", "attribute_not_exists(pk)", void
                )
                continue
            if grant["phase"] in ("done", "closed"):
                return self.outcome(grant)
            if grant["phase"] == "claimed" and self._aws.now() <= grant["deadline"] and not abandon:
                return {"state": "claimed", "deadline": grant["deadline"]}
            if not give_up and grant["attempts"] < (1 if grant["effect"] == "once" else limits.TOOL_ATTEMPTS):
                return {"state": "open", "tried": grant["attempts"] > 0}
            # Only if nobody has claimed or finished it since we looked.
            seen = {"closed": "closed", "phase": grant["phase"], "attempts": grant["attempts"]}
            self.table.update(
                key, f"SET phase = :closed {_FORGET_TICKET}", "phase = :phase AND attempts = :attempts", seen
            )

    def outcome(self, grant: Json) -> Outcome:
        """Of a grant that is done or closed."""
        tries = grant["attempts"]
        if grant["phase"] == "done":
            return {"state": "done", "finished": json.loads(self._aws.unspill("outcome", grant)), "tries": tries}
        if not tries:
            return {"state": "crowded_out" if "crowded_out" in grant else "void"}
        status: Finish = "error" if grant["effect"] == "read" else "unknown"
        finished = Finished(status=status, data={"error": "the tool crashed or timed out"})
        return {"state": "done", "finished": finished, "tries": tries}
