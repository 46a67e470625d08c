"""What a node holds, and which of its checks is due.

`Stage.node` has `prompt`, `in_hook`, `before_transfer`, `out_hook` and `exits` (by target: `condition`, `hook` and
`max_attempts`), and where they apply `worker`, `dynamic`, `min_evidence` and `reminders`. The visit's `Lane.memo` has:

    entry     the results of `in_hook`
    move      the move under way: `to`, `attempt`, `note`, `confirmed`, `since` and its `results`
    running   the check that has begun and has no result yet: its `id`, and the `ask` that a report must name
    attempts  moves asked for, by target, `since` the execution began
    dynamic   the checks that the worker has added, and their `basis`
"""

from collections.abc import Mapping
from typing import Any

from stepward.definition.graph import Stage
from stepward.formats import Json, dumps
from stepward.journal.state import Lane, Run

Node = Mapping[str, Any]

#: Weakest first.
EVIDENCE = ("claimed", "judged", "reported", "human", "verified")
#: How much of a command's output, a tool's result or a review is kept.
DETAIL_CHARS = 4000
EXIT_PARAMETERS = {
    "type": "object",
    "properties": {"note": {"type": "string", "description": "What you did, for whoever reviews this move."}},
}

_EVIDENCE_OF = {"tool": "verified", "manual": "human", "llm_review": "judged", "predicate": "reported"}


def node_of(stage: Stage) -> Node:
    assert stage.node is not None
    return stage.node


def evidence(check: Json) -> str:
    """It follows from who runs the check. Nobody can state it."""
    return "reported" if "run" in check else _EVIDENCE_OF.get(check["type"], "claimed")


def is_below(check: Json, least: str | None) -> bool:
    return bool(least) and EVIDENCE.index(evidence(check)) < EVIDENCE.index(least or "")


def needs_confirming(check: Json) -> bool:
    return (
        "confirmation" not in check
        if check["type"] == "checklist"
        else check["type"] == "message" and check["blocking"]
    )


def is_claim(check: Json) -> bool:
    """Whether a pass puts the worker's word on record."""
    return check["type"] == "checklist" or needs_confirming(check)


def summary(check: Json) -> str:
    match check["type"]:
        case "tool":
            return f"{check['name']}({dumps(check.get('args', {}))[1:-1]})"
        case "predicate":
            tests = {
                key: check[key] for key in ("exists", "non_empty", "json_path", "equals", "one_of") if key in check
            }
            return f"{check['path']} {dumps(tests) if tests else 'exists'}"
        case "checklist":
            return "; ".join(check["items"])
    return str(check.get("prompt") or check.get("text") or check["run"]).strip()


def numbered(phase: str, checks: list[Json]) -> list[Json]:
    return [{**check, "id": f"{phase}.{number}"} for number, check in enumerate(checks, 1)]


def move_checks(node: Node, memo: Json, target: str) -> list[Json]:
    """All that comes before the commit, in order."""
    way = node["exits"][target]
    return [
        *numbered("before_transfer", node["before_transfer"]),
        *numbered("dynamic", memo.get("dynamic", [])),
        *numbered("condition", way["condition"]),
        *numbered("out_hook", node["out_hook"]),
        *numbered("hook", way["hook"]),
    ]


def is_entry(check: Json) -> bool:
    return bool(check["id"].startswith("in_hook."))


def stopper(results: list[Json]) -> Json | None:
    """The blocking failure that ends a list of results."""
    return results[-1] if results and results[-1]["blocking"] and not results[-1]["passed"] else None


def due(stage: Stage, lane: Lane) -> Json | None:
    """The check that is running, or is next."""
    node, move = node_of(stage), lane.memo.get("move")
    checks = move_checks(node, lane.memo, move["to"]) if move else numbered("in_hook", node["in_hook"])
    results = move["results"] if move else lane.memo.get("entry", [])
    return None if stopper(results) or len(results) == len(checks) else checks[len(results)]


def is_idle(stage: Stage, lane: Lane) -> bool:
    """Whether the node's own work may go on: its `in_hook` is over, and no move is under way."""
    return "move" not in lane.memo and due(stage, lane) is None


def model_works(stage: Stage, lane: Lane) -> bool:
    node = node_of(stage)
    failed_for_good = stopper(lane.memo.get("entry", [])) and ends_on_failed_entry(stage)
    return node.get("worker") == "model" and is_idle(stage, lane) and not failed_for_good


def ends_on_failed_entry(stage: Stage) -> bool:
    """Elsewhere the worker is shown the failure, and goes on."""
    return not node_of(stage)["exits"] or stage.edge("on_error") is not None


def attempts(run: Run) -> dict[str, int]:
    """A resume or a fork gives fresh allowances."""
    memo = run.main.memo
    return dict(memo.get("attempts", {})) if memo.get("since") == run.epoch_at else {}


def missing_dynamic(node: Node, memo: Json) -> int:
    """How many more blocking checks the worker must add before it may leave."""
    needed: int = node.get("dynamic", {}).get("min_items", 0)
    return max(0, needed - sum(check["blocking"] for check in memo.get("dynamic", [])))


def uses_model(stage: Stage) -> bool:
    if stage.node is None:
        return False
    node = stage.node
    lists = [node[phase] for phase in ("in_hook", "before_transfer", "out_hook")]
    lists += [way[phase] for way in node["exits"].values() for phase in ("condition", "hook")]
    reviewed = any(evidence(check) == "judged" for checks in lists for check in checks)
    return reviewed or node.get("worker") == "model" or "llm_review" in node.get("dynamic", {}).get("allow_types", ())


def instructions(stage: Stage) -> str:
    """For a model that works at a node: its prompt, and what its `in_hook` would show an outside worker."""
    if stage.node is None:
        return ""
    told = [summary(check) for check in stage.node["in_hook"] if evidence(check) == "claimed"]
    return "\n\n".join([stage.node["prompt"].strip(), *told, *stage.node.get("reminders", ())])


def exit_descriptions(stage: Stage) -> dict[str, str]:
    """By target, for the tools by which a model asks for a node's edges."""
    node, described = stage.node or {"exits": {}}, {}
    for target in node["exits"]:
        checks = "".join(f"\n- {check['type']}: {summary(check)}" for check in move_checks(node, {}, target))
        gate = f" Calling this confirms each checklist below, and the other checks must pass.{checks}" if checks else ""
        described[target] = f"Leave this phase for {target}, once its work is done.{gate}"
    return described
