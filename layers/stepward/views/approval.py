"""An approval as people are shown it, with what their decision rests on."""

from collections.abc import Iterable
from decimal import Decimal

from stepward.formats import Json
from stepward.journal.calls import Approval, Call, Subject, approval_is, escalated_to, votes_lacking
from stepward.journal.facts import Fact
from stepward.journal.invariants import Reservation
from stepward.journal.state import Lane, Run
from stepward.ledger import timestamp
from stepward.values.plain import EXACT, decimal_text, total
from stepward.views import responses
from stepward.views.sizes import shortened

#: How many of a batch's other calls an approval names, and the room for the arguments of each.
_OTHERS, _OTHER_BYTES = 5, 400


def approval_view(run: Run, call: Subject) -> responses.Approval:
    approval = call["approval"]
    view: responses.Approval = {
        "approval_id": approval["approval_id"],
        "run_id": run.run_id,
        "workflow": run.workflow,
        "call_id": call["id"],
        "name": call["name"],
        "args": call["validated"],
        "reason": approval["reason"],
        "already_ran": run.ran[call["name"]]["count"] if call["name"] in run.ran else 0,
        "votes": len(approval["votes"]),
        "voters": [vote["by"] for vote in approval["votes"]],
        "required": max(need["approvers"] for need in approval["needs"]),
        "groups": sorted({need["group"] for need in approval["needs"] if need["group"]}),
        "missing": _missing(approval),
        "editable": approval["editable"],
        "expires_at": timestamp(approval["until"]),
    }
    if run.tenant:
        view["tenant"] = run.tenant
    lane = next((lane for lane, each in run.open_approvals() if each is call), None)
    if lane and lane.approvals_close < approval["until"]:
        view["closes_at"] = timestamp(lane.approvals_close)
    if groups := escalated_to(approval):
        view["escalated_to"] = groups
    for rests in call.get("evidence", ()):
        if on := rests.get("on"):
            view.setdefault("evidence", []).append({**on, "invariant": rests["invariant"], "at": timestamp(on["at"])})
    return view


def _missing(approval: Approval) -> list[responses.Missing]:
    """For each group, the most that a rule still wants of it."""
    missing: dict[str | None, responses.Missing] = {}
    for need in sorted(approval["needs"], key=lambda need: votes_lacking(approval, need)):
        if votes := votes_lacking(approval, need):
            missing[need["group"]] = shown = responses.Missing(group=need["group"], votes=votes)
            if need["group"] and need in approval.get("escalated", ()):
                shown["or_group"] = need["escalate_to"]
    return sorted(missing.values(), key=lambda each: (each["group"] is None, each["group"]))


def batch_view(lane: Lane, call: Subject) -> responses.Batch:
    """The calls that are nearest to expiry come first."""
    others = [each for each in lane.calls if each is not call]
    others.sort(key=lambda each: each["approval"]["until"] if approval_is(each, "open") else float("inf"))
    return {"size": len(lane.calls), "others": [_other(each) for each in others[:_OTHERS]]}


def _other(call: Call) -> responses.OtherCall:
    args = shortened(call.get("validated", call["args"]), _OTHER_BYTES)
    shown = responses.OtherCall(name=call["name"][:100], args=args, status="ready")
    if "result" in call:
        shown["status"] = "done" if call["result"]["status"] == "ok" else "refused"
    elif approval_is(call, "denied"):
        shown["status"] = "refused"
    elif approval_is(call, "open"):
        shown |= {"status": "waiting", "expires_at": timestamp(call["approval"]["until"])}
    return shown


def limit_view(lane: Lane, call: Subject, reservation: Reservation, reserved: Decimal) -> responses.Limit:
    """As when it is judged, the calls before it in its batch count as having run."""
    earlier = (each for each in lane.calls_in("allowed") if each["n"] < call["n"] and not approval_is(each, "denied"))
    theirs = (other for each in earlier for other in each.get("reserves", ()))
    same = (
        each for each in theirs if (each["invariant"], each["key"]) == (reservation["invariant"], reservation["key"])
    )
    used, most = total(reserved, *(each["amount"] for each in same)), reservation["most"]
    left = None if most is None else decimal_text(max(Decimal(0), EXACT.subtract(Decimal(most), used)))
    name, amount = reservation["invariant"], reservation["amount"]
    return {"invariant": name, "amount": amount, "used": decimal_text(used), "most": most, "left": left}


def comments_view(call: Subject, facts: Iterable[Fact]) -> list[responses.Comment]:
    votes = (fact for fact in facts if fact["type"] == "vote" and fact["approval_id"].endswith(f"-{call['n']}"))
    return [{"by": vote["by"], "text": vote["comment"]} for vote in votes if vote["comment"]]


def edits_view(call: Subject, facts: Iterable[Fact]) -> list[responses.Edit]:
    """Who changed a call's arguments, from what and to what, oldest first. `facts` are all that led here."""
    edits: list[responses.Edit] = []
    shown: Json = {}
    editor, suffix = None, f"-{call['n']}"  # a call's id changes at a restart, but its approvals' ids all end alike
    for fact in facts:
        if fact["type"] == "vote" and "args" in fact and fact["approval_id"].endswith(suffix):
            editor = fact["by"]
        elif fact["type"] == "approval_requested" and fact["approval"]["approval_id"].endswith(suffix):
            args = fact["args"]
            if editor is not None:
                changed = [name for name in shown | args if shown.get(name) != args.get(name)]
                edits += [{"by": editor, "name": n, "before": shown.get(n), "after": args.get(n)} for n in changed]
            shown, editor = args, None
    return edits
