"""A scenario's `expect`: how its run must have gone."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from stepward.formats import Json
from stepward.values.plain import plain
from stepward_infra.local.scenario import Expect, Gate


def unnamed(text: str) -> str:
    """Each run has its own tokens, so a scenario writes only their category: <VAULT:CARD>."""
    return re.sub(r"(<VAULT:[A-Z][A-Z0-9_]*)_[0-9A-F]{16}>", r"\1>", text)


def calls_in(facts: Sequence[Json]) -> list[Json]:
    """Those that were sent to their tools, each once, with their validated arguments."""
    decided = {fact["call_id"]: fact for fact in facts if fact["type"] == "decision"}
    voided = {fact["call_id"] for fact in facts if fact["type"] == "voided"}
    sent = dict.fromkeys(call_id for fact in facts if fact["type"] == "dispatched" for call_id in fact["call_ids"])
    return [{"name": decided[each]["name"], "args": decided[each]["args"]} for each in sent if each not in voided]


def gates_in(facts: Sequence[Json]) -> list[Json]:
    """Each approval and confirmation that was asked for. One that is asked again on the same terms counts once."""
    names = {fact["call_id"]: fact["name"] for fact in facts if fact["type"] == "decision"}
    gates = dict[tuple[str, str], Json]()
    for fact in facts:
        if fact["type"] == "confirmation_requested":
            gate = Gate(name=names[fact["call_id"]], confirmation=True)
        elif fact["type"] == "approval_requested":
            needs = sorted((each["group"] or "anyone", each["approvers"]) for each in fact["approval"]["needs"])
            gate = Gate(name=fact["name"], approvers=dict(needs), self_approval=fact["approval"]["self_approval"])
        else:
            continue
        terms = gate.model_dump(exclude_defaults=True)
        gates[fact["call_id"], _text(terms)] = terms
    return list(gates.values())


def unmet(expect: Expect, run: Mapping[str, Any], path: list[str], facts: Sequence[Json]) -> Iterator[str]:
    """The order of calls is not compared: branches make theirs at once."""
    found = {"status": run["status"], "path": path, "result": run["result"]}
    for name in (name for name in found if name in expect.model_fields_set):
        if (wanted := _text(getattr(expect, name))) != _text(found[name]):
            yield f"expect.{name}: it is {_text(found[name])}, not {wanted}"
    if expect.gates is not None:
        asked = Counter(map(_text, gates_in(facts)))
        expected = Counter(_text(gate.model_dump(exclude_defaults=True)) for gate in expect.gates)
        yield from (f"expect.gates: nobody was asked for {gate}" for gate in expected - asked)
        yield from (f"expect.gates: the run also asked for {gate}" for gate in asked - expected)
    if expect.calls is None:
        return
    made = Counter((call["name"], _text(call["args"])) for call in calls_in(facts))
    for call in sorted(expect.calls, key=lambda call: call.args is None):
        args = None if call.args is None else _text(call.args)
        if match := next((each for each in +made if each[0] == call.name and args in (None, each[1])), None):
            made[match] -= 1
        else:
            yield f"expect.calls: there was no call of {call.name}{f' with {args}' if args else ''}"
    for name, args in +made:
        yield f"expect.calls: {name} was also called, with {args}"


def _text(value: Any) -> str:
    return unnamed(json.dumps(plain(value), sort_keys=True, ensure_ascii=False))
