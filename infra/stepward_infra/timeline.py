"""A ledger as people read it: one line for each thing that happened."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from stepward import ledger
from stepward.engine.facts import REDUCERS
from stepward.formats import Json, dumps
from stepward.journal.state import PAUSES


@dataclass(frozen=True)
class Entry:
    seq: int
    at: str
    stage: str
    actor: str
    kind: str
    text: str
    fact: Json
    #: It happened in the run that this one was forked from.
    inherited: bool = False


def _call(call: Json) -> str:
    args = call["args"] or {}  # as a model sent them, they may be anything
    shown = (
        ", ".join(f"{name}={dumps(value)}" for name, value in args.items()) if isinstance(args, dict) else dumps(args)
    )
    return f"{call['name']}({shown})"


def _because(reason: str | None) -> str:
    return f": {reason}" if reason else ""


def _model(fact: Json) -> str:
    asked = f"asks for {', '.join(map(_call, fact['calls']))}" if fact["calls"] else "answers"
    return f"{asked} [{fact['usage']['input']} tokens in, {fact['usage']['output']} out, {fact['ms']} ms]"


def _vote(fact: Json) -> str:
    edit = f", changing it to {dumps(fact['args'])}" if "args" in fact else ""
    verb = "approved" if fact["decision"] == "approve" else "denied"
    return f"{verb} by {fact['by']}{edit}{_because(fact['comment'])}"


def _unknown(fact: Json) -> str:
    return f"{fact['name']} ({fact['call_id']}) may or may not have happened{_because(fact['data'].get('error'))}"


def _move(fact: Json) -> str:
    edge = "goto" if fact.get("goto") else fact["edge"]
    return f"{fact['from']} -> {fact['to']}{'' if edge == 'to' else f' ({edge})'}{_because(fact.get('reason'))}"


def _ending(fact: Json) -> str:
    return str(fact["status"]) + (f" ({fact['error']['code']}): {fact['error']['message']}" if fact["error"] else "")


#: Fact type -> the entry's kind, and its text. An empty text leaves the fact out.
_LINES: dict[str, tuple[str, Callable[[Json], str]]] = {
    "started": ("start", lambda f: f"{f['workflow']}, for {f['principal']}"),
    "inherited": ("fork", lambda f: f"from record {f['seq']} of {f['run_id']}"),
    "restarted": ("resume", lambda f: f"execution {f['epoch']}{', migrated' if f['migrated'] else ''}"),
    "acknowledged": ("operator", lambda f: f"accepts that {f['name']} ({f['call_id']}) may be repeated"),
    "message": ("user", lambda f: f["text"]),
    "said": ("assistant", lambda f: f["text"]),
    "answered": ("assistant", lambda f: f["text"]),
    "model_response": ("model", _model),
    "accepted": ("policy", lambda f: f"asks again: {f['unusable']}" if f.get("unusable") else ""),
    "decision": ("policy", lambda f: f"{f['decision']} {f['name']}{_because(f.get('reason'))}"),
    "approval_requested": ("approval", lambda f: f"requested for {_call(f)}"),
    "approval_expired": ("approval", lambda f: "expired"),
    "vote": ("approval", _vote),
    "tool_result": (
        "tool",
        lambda f: f"{f['name']} {f['status']}{' (resolved)' if f.get('resolved') else ''}: {dumps(f['data'])}",
    ),
    "outcome_unknown": ("tool", _unknown),
    "waiting": ("paused", lambda f: f"for {f['reason']}" if f["reason"] in PAUSES else ""),
    "moved": ("stage", _move),
    "move_requested": ("move", lambda f: f"asks for {f['to']}, attempt {f['attempt']}{_because(f['note'])}"),
    "checked": (
        "check",
        lambda f: (
            f"{'passed' if f['passed'] else 'failed'} {f['id']} ({f['evidence']}) {f['summary']}{_because(f['detail'])}"
        ),
    ),
    "move_ended": ("move", lambda f: "" if f["passed"] else f"to {f['to']} blocked: {f['check'] or f['reason']}"),
    "checks_added": ("check", lambda f: f"added {dumps(f['checks'])}"),
    "branch_ended": ("branch", lambda f: f["outcome"].get("message", "answered")),
    "state_set": ("state", lambda f: dumps(f["state"])),
    "slots_set": ("slots", lambda f: dumps(f["slots"])),
    "fault": ("error", lambda f: f["message"]),
    "closing": ("ending", lambda f: f["message"]),
    "pause_requested": ("operator", lambda f: "asks to pause"),
    "breakpoints_set": ("operator", lambda f: f"breakpoints: {', '.join(f['stages']) or 'none'}"),
    "resumed": ("resume", lambda f: "released"),
    "revealed": ("vault", lambda f: f"revealed {', '.join(f['tokens'])}{_because(f['reason'])}"),
    "erased": ("vault", lambda f: "erased"),
    "ended": ("end", _ending),
}


def _unlisted(fact: Json) -> str:
    """The engine's own bookkeeping is left out. What a later release wrote is shown as it is."""
    return "" if fact["type"] in REDUCERS else dumps(fact)


def timeline(records: Iterable[Json], *, inherited: bool = False) -> Iterator[Entry]:
    """With `inherited`, a fork's begins with what it took from its parent."""
    for record in records:
        for own in ledger.facts_of(record):
            for fact in (*(own["facts"] if inherited and own["type"] == "inherited" else ()), own):
                kind, describe = _LINES.get(fact["type"], ("other", _unlisted))
                if text := describe(fact):
                    stage = f"{record['stage']}.{fact['branch']}" if "branch" in fact else record["stage"]
                    yield Entry(record["seq"], record["at"], stage, record["actor"], kind, text, fact, fact is not own)
