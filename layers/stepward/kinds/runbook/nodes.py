"""What a node holds, and which of its checks is due."""

from typing import get_args

from stepward.definition.graph import Stage
from stepward.definition.nodes import Check, CheckType, Evidence, Node
from stepward.formats import dumps
from stepward.journal.memory import CheckResult, Memo
from stepward.journal.state import Lane

EVIDENCE: tuple[Evidence, ...] = get_args(Evidence)
#: How much of a command's output, a tool's result or a review is kept.
DETAIL_CHARS = 4000

_FILE_TESTS = ("exists", "non_empty", "json_path", "equals", "one_of")
_EVIDENCE_OF: dict[CheckType, Evidence] = {
    "tool": "verified",
    "manual": "human",
    "llm_review": "judged",
    "predicate": "reported",
}


def node_of(stage: Stage) -> Node:
    assert stage.node is not None
    return stage.node


def evidence(check: Check) -> Evidence:
    """It follows from who runs the check. Nobody can state it."""
    return "reported" if "run" in check else _EVIDENCE_OF.get(check["type"], "claimed")


def is_below(check: Check, least: Evidence | None) -> bool:
    return least is not None and EVIDENCE.index(evidence(check)) < EVIDENCE.index(least)


def needs_confirming(check: Check) -> bool:
    if check["type"] == "checklist":
        return "confirmation" not in check
    return check["type"] == "message" and check["blocking"]


def takes_workers_word(check: Check) -> bool:
    return check["type"] == "checklist" or needs_confirming(check)


def summary(check: Check) -> str:
    match check["type"]:
        case "tool":
            return f"{check['name']}({dumps(check.get('args', {}))[1:-1]})"
        case "predicate":
            tests = {key: check.get(key) for key in _FILE_TESTS if key in check}
            return f"{check['path']} {dumps(tests) if tests else 'exists'}"
        case "checklist":
            return "; ".join(check["items"])
    return str(check.get("prompt") or check.get("text") or check["run"]).strip()


def numbered(phase: str, checks: list[Check]) -> list[Check]:
    return [{**check, "id": f"{phase}.{number}"} for number, check in enumerate(checks, 1)]


def move_checks(node: Node, memo: Memo, target: str) -> list[Check]:
    """All that comes before the commit, in order."""
    way = node["exits"][target]
    return [
        *numbered("before_transfer", node["before_transfer"]),
        *numbered("dynamic", memo.get("dynamic", [])),
        *numbered("condition", way["condition"]),
        *numbered("out_hook", node["out_hook"]),
        *numbered("hook", way["hook"]),
    ]


def is_entry(check: Check) -> bool:
    return check["id"].startswith("in_hook.")


def blocking_failure(results: list[CheckResult]) -> CheckResult | None:
    """A list of results ends at the first one."""
    return results[-1] if results and results[-1]["blocking"] and not results[-1]["passed"] else None


def due(stage: Stage, lane: Lane) -> Check | None:
    """The check that is running, or is next."""
    node, move = node_of(stage), lane.memo.get("move")
    checks = move_checks(node, lane.memo, move["to"]) if move else numbered("in_hook", node["in_hook"])
    results = move["results"] if move else lane.memo.get("entry", [])
    return None if blocking_failure(results) or len(results) == len(checks) else checks[len(results)]


def is_idle(stage: Stage, lane: Lane) -> bool:
    """Whether the node's own work may go on: its `in_hook` is over, and no move is under way."""
    return "move" not in lane.memo and due(stage, lane) is None


def model_works(stage: Stage, lane: Lane) -> bool:
    node = node_of(stage)
    failed_for_good = blocking_failure(lane.memo.get("entry", [])) and ends_on_failed_entry(stage)
    return node.get("worker") == "model" and is_idle(stage, lane) and not failed_for_good


def ends_on_failed_entry(stage: Stage) -> bool:
    """Elsewhere the worker is shown the failure, and goes on."""
    return not node_of(stage)["exits"] or stage.edge("on_error") is not None


def missing_dynamic(node: Node, memo: Memo) -> int:
    """How many more blocking checks the worker must add before it may leave."""
    needed = node["dynamic"]["min_items"] if "dynamic" in node else 0
    return max(0, needed - sum(check["blocking"] for check in memo.get("dynamic", [])))


def asks_a_model(node: Node) -> bool:
    lists = [node["in_hook"], node["before_transfer"], node["out_hook"]]
    lists += [way["condition"] + way["hook"] for way in node["exits"].values()]
    reviewed = any(evidence(check) == "judged" for checks in lists for check in checks)
    return reviewed or "worker" in node or ("dynamic" in node and "llm_review" in node["dynamic"]["allow_types"])


def describe_exit(node: Node, target: str) -> str:
    """For the tool by which a model asks for the edge."""
    checks = "".join(f"\n- {check['type']}: {summary(check)}" for check in move_checks(node, {}, target))
    gate = f" Calling this confirms each checklist below, and the other checks must pass.{checks}" if checks else ""
    return f"Leave this phase for {target}, once its work is done.{gate}"
