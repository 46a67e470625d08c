"""What became of an approval and its call, or who got to a run first: as data, and in words for whoever asked."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from stepward import ledger
from stepward.journal.calls import Call, approval_is, is_met
from stepward.journal.facts import ApprovalRequested, Fact, OutcomeUnknown, ToolResult, Voted
from stepward.journal.history import excerpt
from stepward.journal.state import PAUSES, Lane, Run
from stepward.ledger import Record
from stepward.values.visible import label
from stepward.views import responses
from stepward.views.responses import CallStatus, Event
from stepward.views.sizes import shortened

#: The principal in whose name a callback link votes.
LINK = "callback"

_Result = ToolResult | OutcomeUnknown

_EVENTS: dict[Event, str] = {
    "open": "This request is still open.",
    "approved": "{who} approved this request.",
    "denied": "{who} denied this request.",
    "edited": "{who} changed this request.",
    "replaced": "This request was replaced, since what it rested on has changed.",
    "expired": "The time to decide this request ran out.",
    "withdrawn": "This request was withdrawn before it was decided.",
    "cancelled": "{who} cancelled the run.",
    "moved": "{who} moved the run on.",
    "replied": "{who} replied.",
    "signalled": "{who} sent a signal.",
    "resolved": "{who} said whether the call happened.",
    "resumed": "{who} resumed the run.",
}
_CALLS: dict[CallStatus, str] = {
    "waiting": "has not happened: it needs more approval",
    "held": "has not happened yet: the run is waiting for {}",
    "due": "has not happened yet: the rules are checking it once more",
    "sent": "has been sent, and its result is not in yet",
    "happened": "has happened",
    "failed": "was tried, and failed",
    "unknown": "was sent, and nobody knows yet whether it happened",
    "not_run": "has not happened",
}
#: The types of the records in which a person steers a run.
_ACTS: dict[str, Event] = {
    "cancel": "cancelled",
    "goto": "moved",
    "message": "replied",
    "signal": "signalled",
    "resolve": "resolved",
    "resume": "resumed",
}
_STANDING = {"completed": "has completed", "failed": "has failed", "rejected": "was rejected"}
_WAITS = {
    "outcome_unknown": "someone to say whether a call happened",
    "approval": "approval",
    "reply": "a reply",
    "signal": "a signal",
    "breakpoint": "someone to resume it",
    "request": "someone to resume it",
    "worker": "its worker",
}
#: What holds a call that needs no more votes itself.
_HOLDS = {**_WAITS, "approval": "a decision on another call"}
_SENT: dict[str, CallStatus] = {"dispatched": "sent", "unknown": "unknown"}
_RESULTS: dict[str, CallStatus] = {"ok": "happened", "error": "failed", "denied": "not_run"}


@dataclass
class Course:
    """One approval and its call, followed through the records from the one that asked for it."""

    asked: ApprovalRequested
    at: str
    event: Event = "open"
    by: list[str] = field(default_factory=list)
    comment: str = ""
    result: _Result | None = None

    def __post_init__(self) -> None:
        self._approval = self.asked["approval"]
        self.approval_id = self._approval["approval_id"]
        #: A call's id changes at a restart, but its number does not.
        self.n = int(self.approval_id.split("-", 2)[2])
        self._count(self.at)

    @classmethod
    def of(cls, approval_id: str, records: Iterable[Record]) -> "Course | None":
        """None unless the first record asks for that approval. Reads no further than the call's last word."""
        course = None
        for record in records:
            for fact in ledger.facts_of(record):
                if course:
                    course._take(fact, record)
                elif fact["type"] == "approval_requested" and fact["approval"]["approval_id"] == approval_id:
                    course = cls(fact, record["at"])
            if course is None or course._is_over:
                break
        return course

    @property
    def is_sign_off(self) -> bool:
        return self.asked["name"] == "manual"

    @property
    def _is_over(self) -> bool:
        if self.is_sign_off:
            return self.event != "open"
        return bool(self.result and self.result["type"] == "tool_result" and not self.result.get("resolved"))

    def _take(self, fact: Fact, record: Record) -> None:
        if (fact["type"] == "tool_result" or fact["type"] == "outcome_unknown") and fact["n"] == self.n:
            self.result = fact
        elif fact["type"] == "approval_requested" and fact["approval"]["approval_id"].endswith(f"-{self.n}"):
            if self.event in ("open", "approved"):
                self._close("replaced", record["at"])
        elif self.event == "open":
            self._take_while_open(fact, record)

    def _take_while_open(self, fact: Fact, record: Record) -> None:
        if fact["type"] == "vote" and fact["approval_id"] == self.approval_id:
            self._take_vote(fact, record["at"])
        elif fact["type"] == "approval_escalated" and fact["approval_id"] == self.approval_id:
            self._approval.setdefault("escalated", []).append(fact["need"])
            self._count(record["at"])
        elif fact["type"] == "approval_expired" and fact.get("branch") == self.asked.get("branch"):
            self._close("expired", record["at"])  # any of its batch's
        elif fact["type"] == "goto_requested" or (fact["type"] == "closing" and fact["status"] == "cancelled"):
            actors = [record["actor"]] if record["type"] in _ACTS else []
            self._close("cancelled" if fact["type"] == "closing" else "moved", record["at"], actors)

    def _take_vote(self, vote: Voted, at: str) -> None:
        if vote["decision"] == "deny" or "args" in vote:
            self._close("edited" if "args" in vote else "denied", at, [vote["by"]])
            self.comment = vote["comment"]
        else:
            self._approval["votes"].append({"by": vote["by"], "groups": vote["groups"]})
            self._count(at)

    def _count(self, at: str) -> None:
        self._close("approved" if is_met(self._approval) else "open", at, [v["by"] for v in self._approval["votes"]])

    def _close(self, event: Event, at: str, by: Iterable[str] = ()) -> None:
        self.event, self.at, self.by = event, at, list(by)


def approval_outcome(run: Run, course: Course, now: float, viewer: str | None) -> responses.Outcome:
    """Without a `viewer` it is for a link's holder, who learns no name, reason or id."""
    waiting = {each["n"]: each for lane, each in run.open_approvals() if now < lane.approvals_close}
    is_open = course.n in waiting and waiting[course.n]["approval"]["approval_id"] == course.approval_id
    event = _lapse(run, course) if course.event == "open" and not is_open else course.event
    by = course.by if event == course.event else []
    who = _names(by, viewer) if viewer else "someone with its link" if LINK in by else "someone else"
    text = _sentence(_EVENTS["approved" if event == "open" and by and viewer else event].format(who=who))
    outcome = responses.Outcome(event=event, text=text)
    outcome["by"] = [each for each in by if viewer or each == LINK]
    if viewer:
        outcome["run_id"] = run.run_id
        if event == course.event:
            outcome["at"] = course.at
        if course.comment:
            outcome["comment"] = course.comment
        if course.n in waiting:
            outcome["open_approval_id"] = waiting[course.n]["approval"]["approval_id"]
    if not course.is_sign_off:
        call = _call(run, course.n, course.asked, course.result, now)
        outcome["call"] = call if viewer else {"name": call["name"], "status": call["status"]}
        outcome["text"] += f" {call_text(call, run.paused_for if viewer else None)}"
    elif is_open and by:
        outcome["text"] += " It needs more approval."
    return outcome


def call_text(call: responses.CallOutcome, paused_for: str | None = None) -> str:
    hold = _HOLDS[paused_for] if paused_for else "something else"
    return f"“{label(call['name'])}” {_CALLS[call['status']].format(hold)}."


def _lapse(run: Run, course: Course) -> Event:
    """For an approval that no record has closed in so many words."""
    if any(each["n"] == course.n for _, each in run.open_approvals()):
        return "expired"
    subjects = (each for lane in run.live_lanes() for each in (lane.sign_off, *lane.calls) if each)
    return (
        "replaced" if any(each["n"] == course.n and approval_is(each, "outdated") for each in subjects) else "withdrawn"
    )


def _call(
    run: Run, n: int, asked: ApprovalRequested | Call | _Result, result: _Result | None, now: float
) -> responses.CallOutcome:
    shown = responses.CallOutcome(name=asked["name"], status="not_run", args=shortened(asked["args"]))
    live = ((lane, call) for lane in run.lanes.values() for call in lane.calls if call["n"] == n)
    lane, call = next(live, (None, None))
    is_waiting = any(each["n"] == n and now < lane.approvals_close for lane, each in run.open_approvals())
    if lane and call and call["phase"] != "done":
        shown["status"] = _SENT.get(call["phase"]) or ("waiting" if is_waiting else _unsent(run, lane, call, now))
        shown["args"] = shortened(call["args"] if "editor" in call else call.get("validated", call["args"]))
    elif result:
        shown["status"] = _RESULTS[result["status"]] if result["type"] == "tool_result" else "unknown"
        shown["args"] = shortened(result["args"])
        if shown["status"] != "happened" and isinstance(result["data"], dict) and "error" in result["data"]:
            shown["reason"] = excerpt(result["data"]["error"], 1000).removeprefix("not run: ")
    return shown


def _unsent(run: Run, lane: Lane, call: Call, now: float) -> CallStatus:
    has_expired = lane.open_approvals() and now >= lane.approvals_close
    is_refused = approval_is(call, "denied") or ("confirmation" in call and call["confirmation"].get("yes") is False)
    if run.closing or run.goto or has_expired or is_refused or lane not in run.live_lanes():
        return "not_run"
    return "held" if lane.waits_for(*PAUSES) else "due"


def run_outcome(
    run: Run, latest: Iterable[Record], causes: Collection[Event], now: float, viewer: str
) -> responses.Outcome:
    """Who overtook a request to a run, if that is among its `latest` records, and where the run stands now."""
    state = f"waiting for {_WAITS[run.paused_for]}" if run.paused_for else "ending" if run.closing else run.status
    standing = f"The run {_STANDING.get(state, f'is {state}')}."
    outcome = responses.Outcome(event="overtaken", text=standing)
    outcome["run_id"] = run.run_id
    since: list[Fact] = []
    for record in latest:
        since[:0] = facts = list(ledger.facts_of(record))
        if (event := _ACTS.get(record["type"])) and event in causes:
            said = [_sentence(_EVENTS[event].format(who=_names([record["actor"]], viewer)))]
            if call := _call_decided(run, facts, since, now):
                outcome["call"] = call
                said.append(call_text(call, run.paused_for))
            if event != state and not (call and call["status"] == "held"):
                said.append(standing)
            return {**outcome, "event": event, "text": " ".join(said), "by": [record["actor"]], "at": record["at"]}
    return outcome


def _call_decided(run: Run, act: Iterable[Fact], since: Sequence[Fact], now: float) -> responses.CallOutcome | None:
    """What became of the call that a reply confirmed or refused, or that an operator resolved."""
    call_id = next(filter(None, map(_decides, act)), None)
    results = (fact for fact in reversed(since) if fact["type"] == "tool_result" or fact["type"] == "outcome_unknown")
    result = next((each for each in results if each["call_id"] == call_id), None)
    live = (call for lane in run.lanes.values() for call in lane.calls if call["id"] == call_id)
    call = result or next(live, None)
    return _call(run, call["n"], call, result, now) if call else None


def _decides(fact: Fact) -> str | None:
    if fact["type"] == "message":
        return fact.get("confirms")
    return fact["call_id"] if fact["type"] == "tool_result" and fact.get("resolved") else None


def _names(principals: list[str], viewer: str) -> str:
    names = ["you" if each == viewer else "someone with its link" if each == LINK else each for each in principals]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]])) or "someone"


def _sentence(text: str) -> str:
    """A principal's name keeps its case."""
    return text[0].upper() + text[1:] if text.startswith(("you ", "you, ", "someone ")) else text
