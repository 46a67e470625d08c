"""What is compared: the facts that show how a run behaved, without times, ids, reasons or the machine's own retries."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, cast

from stepward import ledger
from stepward.formats import Json
from stepward.journal.state import PAUSES

Kind = Literal["verdict", "call", "edge", "ending", "turn", "wait", "message", "state", "check", "request", "model"]


@dataclass(frozen=True)
class Event:
    """Two events are the same if their `gist` is. `text` says it to people, and `remark` adds what is not compared."""

    kind: Kind
    gist: Any
    text: str
    remark: str
    fact: Json
    seq: int
    stage: str

    def __str__(self) -> str:
        return f"{self.text} ({self.remark})" if self.remark else self.text

    @property
    def ids(self) -> list[str]:
        """Each run numbers its own calls and approvals."""
        return [self.fact.get("call_id", ""), self.fact.get("approval", {}).get("approval_id", "")]


#: A kind, a gist, a text and a remark.
_Reading = tuple[Kind, Any, str, str]


def shown(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def call_text(name: str, args: Any) -> str:
    return f"{name} {shown(args)}" if args else name


def turn_text(calls: list[Any]) -> str:
    return f"calls {', '.join(call_text(*call) for call in calls)}" if calls else "answers, and calls no tool"


class Events:
    """A run's events, by lane: the order of two lanes' events says nothing."""

    def __init__(self) -> None:
        self.lanes: defaultdict[str, list[Event]] = defaultdict(list)
        self._decisions: dict[str, Json] = {}
        self._sent: set[str] = set()
        self._kept: dict[str, Json] = {"state": {}, "slots": {}}

    def read(self, record: ledger.Record) -> Iterator[tuple[str, Event]]:
        """Take in the next record. Each new event comes with its lane, as soon as it is the last of that lane."""
        for fact in cast(list[Json], ledger.facts_of(record)):
            for inherited in fact["facts"] if fact["type"] == "inherited" else ():
                list(self._readings(inherited))
            lane = fact.get("branch", "")
            self._forget_retries(self.lanes[lane], fact)
            if fact["type"] == "fault" and record["type"] == "stage":  # a body's exception shows as its edge
                continue
            for (kind, gist, text, remark), about in self._readings(fact):
                event = Event(kind, [fact["type"], gist], text, remark, about, record["seq"], record["stage"])
                self.lanes[lane].append(event)
                yield lane, event

    def _forget_retries(self, events: list[Event], fact: Json) -> None:
        """An outage that passed, and a call that lost a race for its reservation, were only attempts."""
        if fact["type"] == "accepted" or (fact["type"] == "waiting" and fact["reason"] in ("throttle", "outage")):
            last = next((event for event in reversed(events) if event.kind != "wait"), None)  # a pause may come between
            if last and last.fact.get("unavailable"):
                events.remove(last)
        elif "again_as" in fact:
            own = [event for event in events if event.fact.get("call_id") == fact["call_id"]]
            for event in own[-2:]:
                if event.kind == "call" or event.fact.get("decision") == "allow":
                    events.remove(event)

    def _readings(self, fact: Json) -> Iterator[tuple[_Reading, Json]]:
        if fact["type"] == "decision":
            self._decisions[fact["call_id"]] = fact
        if fact["type"] == "dispatched":
            for call_id in (each for each in fact["call_ids"] if each not in self._sent):
                self._sent.add(call_id)
                call = self._decisions[call_id]
                yield ("call", [call["name"], call["args"]], f"runs {call_text(call['name'], call['args'])}", ""), call
        elif fact["type"] in ("started", "state_set", "slots_set"):
            field = "slots" if fact["type"] == "slots_set" else "state"
            before, self._kept[field] = self._kept[field], fact[field]
            if fact["type"] != "started" and fact.get("by") != "" and (change := changes(before, fact[field])):
                said = [f"{verb} {shown(part)}" for verb, part in change.items()]
                yield ("state", change, f"{' and '.join(said)} in its {field}", ""), fact
        elif reading := _of_waits(fact) or _of_the_path(fact) or _of_the_work(fact):
            yield reading, fact


def changes(before: Json, after: Json) -> Json:
    """Only what changed, so that a new field with a default is no difference."""
    new = {name: value for name, value in after.items() if name not in before or before[name] != value}
    change = {"sets": new, "clears": [name for name in before if name not in after]}
    return {verb: part for verb, part in change.items() if part}


_VERDICTS = {
    "allow": "allows",
    "confirm": "asks the owner to confirm",
    "interrupt": "asks for approval of",
    "reject": "rejects",
    "invalid": "finds invalid",
    "violation": "finds that the stage does not list",
}


def _of_waits(fact: Json) -> _Reading | None:
    match fact:
        case {"type": "approval_expired"}:
            return "wait", None, "lets the approval expire", ""
        case {"type": "approval_reminder"}:
            return "wait", None, "reminds the approvers", ""
        case {"type": "approval_escalated", "need": {"escalate_to": group}}:
            return "wait", group, f"escalates the approval to {group}", ""
        case {"type": "waiting", "reason": reason} if reason in PAUSES or reason == "sleep":
            return "wait", reason, "sleeps" if reason == "sleep" else f"pauses for {reason}", ""
        case {"type": "requested", "request": {"kind": "sleep", "seconds": seconds}}:
            return "wait", float(seconds), f"asks to sleep for {seconds:g} seconds", ""
        case {"type": "requested", "request": {"kind": "signal", "name": name}}:
            return "wait", name, f"asks for the signal {name}", ""
    return None


def _of_the_path(fact: Json) -> _Reading | None:
    match fact:
        case {"type": "entered", "stage": stage}:
            return "edge", stage, f"enters {stage}", ""
        case {"type": "moved", "edge": edge, "to": to}:
            return "edge", [edge, to], f"goes to {to}{'' if edge == 'to' else f' by {edge}'}", fact.get("reason", "")
        case {"type": "branched", "branches": branches}:
            return "edge", branches, f"branches into {', '.join(branches)}", ""
        case {"type": "item_began", "index": index, "text": text}:
            return "edge", [index, text], f"takes item {index}, {text}", ""
        case {"type": "item_answered", "value": value} | {"type": "branch_ended", "outcome": {"value": value}}:
            return "ending", value, f"gives the answer {shown(value)}", ""
        case {"type": "branch_ended", "outcome": {"fallback": edge, "message": message}}:
            return "ending", edge, f"ends its branch by {edge}", message
        case {"type": "ended", "status": status, "result": result, "error": error}:
            code, message = (error["code"], error["message"]) if error else (status, "")
            text = f"ends as {status}{f', for {code}' if code != status else ''}"
            return (
                "ending",
                [status, code, result],
                text if result is None else f"{text}, with {shown(result)}",
                message,
            )
    return None


def _of_the_work(fact: Json) -> _Reading | None:
    match fact:
        case {"type": "decision", "decision": verdict, "name": name}:
            text = f"{_VERDICTS[verdict]} {call_text(name, fact.get('args'))}"
            return "verdict", [verdict, name, fact.get("args")], text, fact.get("reason", "")
        case {"type": "approval_requested", "name": name, "approval": approval}:
            needs = sorted({(each["approvers"], each["group"] or "anyone") for each in approval["needs"]})
            whom = " and ".join(f"{count} of {group}" for count, group in needs)
            whom += ", its owner among them" if approval["self_approval"] else ""
            editable = f", who may edit {', '.join(sorted(approval['editable']))}" if approval["editable"] else ""
            return "verdict", [name, whom, editable], f"needs {whom} to approve {name}{editable}", ""
        case {"type": "model_response", "text": text}:
            calls = [[call["name"], call["args"]] for call in fact["calls"]]
            return "turn", [text, calls], f"asks the model, which {turn_text(calls)}", ""
        case {"type": "fault", "message": message}:
            return "turn", None, "meets a fault", message
        case {"type": "message", "text": text}:
            return "message", [text, fact.get("yes")], f"is told {shown(text)}", ""
        case {"type": "said" | "answered", "text": text}:
            return "message", text, f"says {shown(text)}", ""
        case {"type": "checked", "id": name, "summary": summary, "passed": passed}:
            text = f"{'passes' if passed else 'fails'} the check {name}, {summary}"
            return "check", [name, summary, passed], text, fact["detail"]
        case {"type": "move_ended", "to": to, "passed": passed}:
            return "check", [to, passed], f"{'allows' if passed else 'blocks'} the move to {to}", fact["reason"]
    return None
