"""The current node as its worker is shown it. Of any other node it holds the name, at most."""

from stepward.definition.graph import Stage
from stepward.definition.nodes import Check
from stepward.engine.prompt import fill
from stepward.formats import Json
from stepward.journal.state import Run
from stepward.kinds.runbook import nodes
from stepward.ledger import timestamp


def node_view(run: Run, stage: Stage) -> Json:
    node, lane = nodes.node_of(stage), run.main
    move, used = None if run.ending else lane.memo.get("move"), run.attempts

    def shown(check: Check) -> Json:
        check = check.copy()
        for key in ("prompt", "text"):
            if key in check:
                check[key] = fill(check[key], run.state)
        if "items" in check:
            check["items"] = [fill(item, run.state) for item in check["items"]]
        facts = {"evidence": nodes.evidence(check), "confirm": nodes.needs_confirming(check)}
        return {**check, **facts, "summary": nodes.summary(check)}

    check, waiting = nodes.due(stage, lane), run.paused_for == "worker"
    exits = [
        {
            "to": target,
            "attempts": used.get(target, 0),
            "max_attempts": way["max_attempts"],
            "checks": [shown(each) for each in nodes.move_checks(node, lane.memo, target)],
        }
        for target, way in node["exits"].items()
    ]
    return {
        "name": stage.name,
        "prompt": fill(node["prompt"], run.state),
        "worker": node.get("worker", "outside"),
        "visit": run.visits.get(stage.name, 0) + 1,
        "max_visits": stage.max_visits,
        "min_evidence": node.get("min_evidence"),
        "reminders": node.get("reminders", []),
        "in_hook": [shown(each) for each in nodes.numbered("in_hook", node["in_hook"])],
        "in_hook_results": lane.memo.get("entry", []),
        "dynamic": node.get("dynamic") and {**node["dynamic"], "missing": nodes.missing_dynamic(node, lane.memo)},
        "exits": exits,
        "move": move and {key: move[key] for key in ("to", "attempt", "note", "results")},
        "awaiting": {**shown(check), "ask": lane.memo["running"]["ask"]} if check and waiting else None,
        "last_move": run.last_move,
        "expires_at": timestamp(lane.wait["until"]) if waiting and lane.wait else None,
    }
