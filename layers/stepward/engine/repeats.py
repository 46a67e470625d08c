"""Side effects that an operator's action could repeat, and the operator's acceptance of that."""

from collections.abc import Iterable, Sequence

from stepward.definition.graph import Graph
from stepward.engine.gates import reachable
from stepward.errors import Conflict
from stepward.journal.facts import Acknowledged, Fact, ToolResult
from stepward.journal.fold import Draft
from stepward.views.sizes import shortened

#: By call id: calls with effects that happened.
Effects = dict[str, Acknowledged | ToolResult]


def effects(facts: Iterable[Fact]) -> Effects:
    found: Effects = {}
    for fact in facts:
        if fact["type"] == "acknowledged" and not fact.get("counted"):
            found[fact["call_id"]] = fact
        elif fact["type"] == "tool_result" and "effect" in fact:
            if fact["status"] == "ok":
                found[fact["call_id"]] = fact
            else:  # it may correct a resolution
                found.pop(fact["call_id"], None)
    return found


def visits(history: Iterable[Fact]) -> list[tuple[str, list[Fact]]]:
    """Each stretch of the history that was spent in one stage."""
    found: list[tuple[str, list[Fact]]] = []
    for fact in history:
        if fact["type"] == "started" or fact["type"] == "moved":
            found.append((fact["stage"] if fact["type"] == "started" else fact["to"], []))
        found[-1][1].append(fact)
    return found


def by_tools_ahead(facts: Iterable[Fact], graph: Graph, stage: str) -> Effects:
    """The effects whose tool a run could call again, if it were put at `stage`."""
    ahead = {tool for name in reachable(graph, stage) for tool in graph.by_name[name].tools}
    return {call_id: fact for call_id, fact in effects(facts).items() if fact["name"] in ahead}


def by_stages_ahead(history: Iterable[Fact], graph: Graph, stage: str) -> Effects:
    """The effects of the stages that a run could be in again, if it were put at `stage`."""
    ahead = reachable(graph, stage)
    return effects(fact for name, facts in visits(history) if name in ahead for fact in facts)


def acknowledge(draft: Draft, at_risk: Effects, named: Sequence[str], history: Iterable[Fact]) -> None:
    """Refuse unless the operator has named every call at risk, and record that they did."""
    if unnamed := [fact for call_id, fact in at_risk.items() if call_id not in named]:
        raise _would_repeat(unnamed)
    known = effects(history)
    for call_id, effect in at_risk.items():
        fact = Acknowledged(type="acknowledged", call_id=call_id, name=effect["name"], amounts=effect["amounts"])
        fact.update({name: effect[name] for name in ("args", "undo", "undoes") if name in effect})  # type: ignore[typeddict-item]
        draft.add({**fact, "amounts": {}, "counted": True} if call_id in known else fact)


def _would_repeat(calls: list[Acknowledged | ToolResult]) -> Conflict:
    detail = f"going on from here could repeat {', '.join(map(_described, calls))}"
    refusal = Conflict("effect_would_repeat", f"{detail}: name each call in `acknowledge` to accept that")
    refusal.more["calls"] = [
        {"call_id": each["call_id"], "name": each["name"], "args": shortened(each.get("args"), 1000)} for each in calls
    ]
    return refusal


def _described(effect: Acknowledged | ToolResult) -> str:
    undid = f", which undid {effect['undoes']}: that stays undone" if "undoes" in effect else ""
    return f"{effect['name']} ({effect['call_id']}{undid})"
