"""A stretch of a run's ledger, verified, as the console shows it: its timeline, path, effects and cost."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from stepward import ledger
from stepward.errors import FormatError
from stepward.formats import Json, View
from stepward.journal.facts import Fact, Routed
from stepward_infra.reports.durations import EXPRESS_GB, Durations, invocations_in
from stepward_infra.reports.prices import MILLION, Prices, priced_as
from stepward_infra.timeline import Entry, arguments, timeline

#: Records in one answer: a page of the API's.
PAGE = 500
#: Characters of one entry. The state at its record, and `stepward trace --json`, have the whole.
_TEXT = 4000
_TONES = {
    **dict.fromkeys(("allow", "approve", "ok", "completed"), "good"),
    **dict.fromkeys(("interrupt", "approval_requested", "waiting", "outcome_unknown", "invalid"), "wait"),
    **dict.fromkeys(("reject", "violation", "deny", "denied", "error", "fault", "failed", "rejected"), "bad"),
}
#: Facts that are a person's doing only in a record of this type, and the kinds of entry that always are.
_ASKED_FOR = {"closing": "cancel", "cancel_requested": "cancel", "tool_result": "resolve", "state_set": "edit"}
_BY_PEOPLE = ("operator", "resume", "vault", "fork", "user", "signal")
#: The routes that cost one more Standard state: Start, Wait, Parallel, or an ending.
_ONE_STATE = ("at", "wait", "branches", "joined", "completed", "failed", "rejected", "cancelled")
#: The history events of the Task and the Choice that run a child.
_CHILD_EVENTS = 8


def story(records: Iterable[View], run_id: str, after: int, head: str, prices: Prices) -> Json:
    """`records` follow the one numbered `after`, whose hash is `head`. Nothing past a broken link is told."""
    good, problem = list[ledger.Record](), None
    try:
        for record in islice(records, PAGE):
            good.append(ledger.check_link(record, run_id, after + 1, head))
            after, head = record["seq"], record["hash"]
    except FormatError as error:
        problem = str(error)
    own = [fact for record in good for fact in ledger.facts_of(record)]
    responses = [fact for fact in own if fact["type"] == "model_response"]
    forks = [fact for fact in own if fact["type"] == "inherited"]
    routes = [fact for fact in own if fact["type"] == "routed"]
    transitions, children = sum(map(_transitions, routes)), sum(map(_opens_child, routes))
    express = {"express_executions": children, "express_gb_seconds": _express_ms(own) / 1000 * EXPRESS_GB}
    return {
        "after": after,
        "head": head,
        "problem": problem,
        "origin": next(({name: fact.get(name) for name in ("run_id", "seq", "hash")} for fact in forks), None),
        "entries": [_entry(each, record, prices) for record in good for each in timeline([record], inherited=True)],
        "effects": [effect for record in good for effect in _effects(record)],
        "moves": [
            {"from": fact["from"], "to": fact["to"], "edge": fact["edge"]}
            for fact in ledger.flattened(own)
            if fact["type"] == "moved"
        ],
        "totals": {
            "model_ms": sum(fact["ms"] for fact in responses),
            "tool_ms": sum(fact.get("ms", 0) for fact in own if fact["type"] == "tool_result"),
            "token_cost": sum(prices.of_tokens(priced_as(fact), fact["usage"]) for fact in responses),
            "unpriced": sum(priced_as(fact) not in prices.models for fact in responses),
            "transitions": transitions,
            "transition_cost": transitions * prices.transitions / MILLION,
            "express_executions": children,
            "express_cost": prices.of_counts(express) / MILLION,
        },
    }


def _entry(entry: Entry, record: ledger.Record, prices: Prices) -> Json:
    fact, text = entry.fact, entry.text
    shown: Json = {name: getattr(entry, name) for name in ("stage", "kind", "inherited")}
    if fact["type"] == "model_response":
        text = text.rpartition(" [")[0] or text  # the page lays the figures out itself
        shown |= {"tokens": fact["usage"], "cost": prices.of_tokens(priced_as(fact), fact["usage"])}
    if not entry.inherited:  # only the parent's ledger says when and by whom
        shown |= {"seq": entry.seq, "at": entry.at}
        if entry.kind in _BY_PEOPLE or _ASKED_FOR.get(fact["type"]) == record["type"]:
            shown |= {"actor": entry.actor, "request": record["type"]}
    tone = _TONES.get(str(fact.get("decision") or fact.get("status") or fact["type"]), "")
    if "passed" in fact:
        tone = "good" if fact.get("passed") else "bad"
    shown |= {name: fact.get(name) for name in ("ms", "branch", "index")}
    return {**shown, "text": _cut(text), "tone": tone, "calls": list(_calls(fact))}


def _calls(fact: Fact) -> Iterator[Json]:
    """The calls that its line names without their arguments. The page finds those that the fact lacks by their id."""
    named: list[Any] = [fact] if "call_id" in fact and fact["type"] != "approval_requested" else []
    if fact["type"] == "undo_planned":
        named = [{"call_id": each["call_id"]} for each in (*fact["reversals"], *fact["in_place"])]
    elif fact["type"] == "decision":
        named += [{"call_id": each["on"]["call_id"]} for each in fact.get("evidence", ()) if "on" in each]
    for each in {each["call_id"]: each for each in named}.values():
        yield _call(each) if "name" in each and "args" in each else {"call_id": each["call_id"]}


def _call(fact: Any) -> Json:
    return {"call_id": fact["call_id"], "name": fact["name"], "args": _cut(arguments(fact.get("args")))}


def _effects(record: ledger.Record) -> Iterator[Json]:
    """A later word on a call replaces an earlier one, since a resolution can be corrected."""
    for own in ledger.facts_of(record):
        for fact in ledger.flattened([own]):
            if fact["type"] == "acknowledged" and not fact.get("counted"):
                yield {**_call(fact), "undoes": fact.get("undoes"), "happened": True, "elsewhere": True}
            elif fact["type"] == "tool_result" and "effect" in fact:
                how = {"happened": fact["status"] == "ok", "elsewhere": fact is not own}
                by = record["actor"] if fact is own and fact.get("resolved") else None
                yield {**_call(fact), "undoes": fact.get("undoes"), **how, "resolved_by": by}


def _cut(text: str) -> str:
    return f"{text[:_TEXT]}... ({len(text) - _TEXT:,} more characters)" if len(text) > _TEXT else text


def _transitions(routed: Routed) -> int:
    """The Standard states that one of policy's routes stands for. Retries leave no trace."""
    kind = routed["route"].partition(":")[0]
    if "child" in routed:
        return 2 * _opens_child(routed) + (kind in _ONE_STATE)
    work = {"model": 1, "stage": 1, "tool": 2, "tools": 2 + 3 * len(routed.get("calls", ()))}
    return 2 + (kind in _ONE_STATE) + work.get(kind, 0) + 2 * bool(routed.get("notify"))


def _opens_child(routed: Routed) -> bool:
    """Only a child's first step adds so many events. Its id would not tell, since it may be in an earlier stretch."""
    return "child" in routed and routed["events"] >= _CHILD_EVENTS


def _express_ms(facts: list[Fact]) -> float:
    """What the ledger gives for models and tools, if a child's step follows, and an assumed time for each Lambda."""
    ms, in_child = 0.0, False
    for fact in reversed(facts):
        if fact["type"] == "routed":
            in_child = "child" in fact
            ms += in_child * Durations().ms(invocations_in(fact), 0)
        elif fact["type"] == "model_response" or fact["type"] == "tool_result":
            ms += in_child * fact.get("ms", 0)
    return ms
