"""A ledger as people read it: one line for each thing that happened."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, assert_never

from stepward import ledger
from stepward.errors import InvalidValue
from stepward.formats import dumps
from stepward.journal.facts import Ended, Fact
from stepward.journal.memory import Happened
from stepward.journal.reducers import REDUCERS
from stepward.values.jsontext import read_json


@dataclass(frozen=True)
class Entry:
    seq: int
    at: str
    stage: str
    actor: str
    kind: str
    text: str
    fact: Fact
    #: It happened in the run that this one was forked from.
    inherited: bool = False


_WAITS = {
    "approval": "for approval",
    "reply": "for a reply",
    "signal": "for a signal",
    "outcome_unknown": "until someone finds out whether the call happened",
    "breakpoint": "at a breakpoint",
    "request": "until someone resumes it",
    "worker": "for its worker",
}
_VERDICTS = {
    "allow": "allows {}",
    "confirm": "asks the owner to confirm {}",
    "interrupt": "holds {} for approval",
    "reject": "rejects {}",
    "invalid": "finds {} invalid",
    "violation": "forbids {}",
}


def arguments(args: Any) -> str:
    args = args or {}  # as a model sent them, they may be anything
    with suppress(ValueError, InvalidValue):
        args = read_json(args) if isinstance(args, str) else args
    return ", ".join(f"{key}={dumps(value)}" for key, value in args.items()) if isinstance(args, dict) else dumps(args)


def _call(name: str, args: Any) -> str:
    return f"{name}({arguments(args)})"


def _calls(calls: Iterable[Happened]) -> str:
    return ", ".join(f"{each['name']} ({each['call_id']})" for each in calls)


def _because(reason: str | None) -> str:
    return f": {reason}" if reason else ""


def _ending(fact: Ended) -> str:
    if not (error := fact["error"]):
        return fact["status"]
    cause = "" if error["code"] in (fact["status"], "error") else f" ({error['code'].replace('_', ' ')})"
    return f"{fact['status']}{cause}: {error['message']}"


def _line(fact: Fact) -> tuple[str, str]:  # noqa: C901 - one case for each fact
    """The entry's kind, and its text. An empty text leaves the fact out."""
    match fact["type"]:
        case "started":
            return "start", f"{fact['workflow']}, for {fact['principal']}"
        case "inherited":
            return "fork", f"from record {fact['seq']} of {fact['run_id']}"
        case "restarted":
            return "resume", f"execution {fact['epoch']}{', migrated' if fact['migrated'] else ''}"
        case "acknowledged":
            return "operator", f"accepts that {fact['name']} ({fact['call_id']}) may be repeated"
        case "message":
            files = (f"[{each['name']}, sha256 {each['sha256'][:12]}]" for each in fact.get("files", ()))
            return "user", " ".join(filter(None, (fact["text"], *files)))
        case "said" | "answered":
            return "assistant", fact["text"]
        case "signalled":
            return "signal", f"{fact['name']}: {dumps(fact['data'])}"
        case "item_began":
            return "item", f"{fact['index']}: {fact['text']}"
        case "item_answered":
            return "item", f"{fact['index']} is answered: {dumps(fact['value'])}"
        case "undo_planned":
            stays = f"; {_calls(fact['in_place'])} cannot be undone" if fact["in_place"] else ""
            return "undo", f"reverses {_calls(fact['reversals']) or 'nothing'}{stays}"
        case "cancel_requested":
            return "ending", f"{fact['message']}, after its clean-up" if fact["is_cleaning"] else ""
        case "approval_reminder":
            return "approval", "reminder"
        case "approval_escalated":
            return "approval", f"escalated to {fact['need']['escalate_to']}"
        case "model_response":
            calls, usage = ", ".join(_call(call["name"], call["args"]) for call in fact["calls"]), fact["usage"]
            asked = f"asks for {calls}" if calls else "answers"
            asked = f"{fact['answered_by']} {asked}" if "answered_by" in fact else asked
            return "model", f"{asked} [{usage['input']} tokens in, {usage['output']} out, {fact['ms']} ms]"
        case "accepted":
            return "policy", f"asks again: {fact['unusable']}" if fact.get("unusable") else ""
        case "decision":
            grounds = [
                f"{each['on']['name']} ({each['on']['call_id']})" for each in fact.get("evidence", ()) if "on" in each
            ]
            on = f" on the evidence of {', '.join(dict.fromkeys(grounds))}" if grounds else ""
            verdict = _VERDICTS.get(fact["decision"], "decides on {}").format(fact["name"])
            return "policy", f"{verdict}{on}{_because(fact.get('reason'))}"
        case "voided":
            return "policy", f"holds {fact['call_id']} back: another run reserved first" if "again_as" in fact else ""
        case "released" | "reserved_again":
            verb = "gives back" if fact["type"] == "released" else "takes again"
            return "policy", f"{verb} what {fact['call_id']} reserved of {', '.join(fact['invariants'])}"
        case "key_freed":
            return "operator", f"frees the key of {fact['invariant']} that {fact['call_id']} held: {fact['reason']}"
        case "approval_requested":
            return "approval", f"requested for {_call(fact['name'], fact['args'])}"
        case "approval_expired":
            return "approval", "expired"
        case "vote":
            edit = f", changing it to {dumps(fact['args'])}" if "args" in fact else ""
            verb = "approved" if fact["decision"] == "approve" else "denied"
            return "approval", f"{verb} by {fact['by']}{edit}{_because(fact['comment'])}"
        case "tool_result":
            resolved = " (corrected)" if fact.get("corrects") else " (resolved)" if fact.get("resolved") else ""
            undoes = f", to undo {fact['undoes']}" if "undoes" in fact else ""
            return "tool", f"{fact['name']} {fact['status']}{resolved}{undoes}: {dumps(fact['data'])}"
        case "outcome_unknown":
            cause = _because(fact["data"].get("error"))
            return "tool", f"{fact['name']} ({fact['call_id']}) may or may not have happened{cause}"
        case "waiting":
            return "paused", _WAITS.get(fact["reason"], "")
        case "moved":
            edge = " (goto)" if fact.get("goto") else "" if fact["edge"] == "to" else f" ({fact['edge']})"
            return "stage", f"{fact['from']} -> {fact['to']}{edge}{_because(fact.get('reason'))}"
        case "move_requested":
            return "move", f"asks for {fact['to']}, attempt {fact['attempt']}{_because(fact['note'])}"
        case "checked":
            verdict = "passed" if fact["passed"] else "failed"
            return "check", f"{verdict} {fact['id']} ({fact['evidence']}) {fact['summary']}{_because(fact['detail'])}"
        case "move_ended":
            return "move", "" if fact["passed"] else f"to {fact['to']} blocked: {fact['check'] or fact['reason']}"
        case "checks_added":
            return "check", f"added {dumps(fact['checks'])}"
        case "branch_ended":
            return "branch", fact["outcome"].get("message", "answered")
        case "state_set":
            return "state", ("edited to " if fact.get("edited") else "") + dumps(fact["state"])
        case "slots_set":
            return "slots", dumps(fact["slots"])
        case "fault" | "closing":
            return "error" if fact["type"] == "fault" else "ending", fact["message"]
        case "pause_requested":
            return "operator", "asks to pause"
        case "breakpoints_set":
            return "operator", f"breakpoints: {', '.join(fact['stages']) or 'none'}"
        case "resumed":
            return "resume", "released"
        case "revealed":
            return "vault", f"revealed {', '.join(fact['tokens'])}{_because(fact['reason'])}"
        case "erased":
            return "vault", "erased"
        case "ended":
            return "end", _ending(fact)
        case (
            "began" | "forked" | "goto_requested" | "routed" | "entered" | "branched" | "proposed" | "requested"
            | "fulfilled" | "heard" | "edge_due" | "dispatched" | "check_began" | "entry_failed"
            | "confirmation_requested" | "undo_called"
        ):  # fmt: skip
            return "", ""
        case _:
            assert_never(fact)


def timeline(records: Iterable[Mapping[str, Any]], *, inherited: bool = False) -> Iterator[Entry]:
    """With `inherited`, a fork's begins with what it took from its parent. A later release's fact is shown as it is."""
    for record in records:
        for own in ledger.facts_of(record):
            for fact in (*(own["facts"] if inherited and own["type"] == "inherited" else ()), own):
                kind, text = _line(fact) if fact["type"] in REDUCERS else ("other", dumps(fact))
                if text:
                    stage = f"{record['stage']}.{fact['branch']}" if "branch" in fact else record["stage"]
                    yield Entry(record["seq"], record["at"], stage, record["actor"], kind, text, fact, fact is not own)
