"""A runbook's current node as text, for a person or an agent."""

from collections.abc import Iterator

from stepward.formats import Json, View
from stepward.journal.memory import CheckResult
from stepward.values.visible import safe


def check_line(check: Json) -> str:
    optional = "" if check["blocking"] else ", not blocking"
    return f"{check['id']} {check['type']} ({check['evidence']}{optional}): {safe(check['summary'])}"


def result_line(result: CheckResult) -> str:
    verdict = "passed" if result["passed"] else "FAILED" if result["blocking"] else "failed"
    detail = f"\n    {safe(result['detail'])}" if result["detail"] and not _is_routine(result) else ""
    return f"{verdict}  {check_line({**result, 'type': result['kind']})}{detail}"


def _is_routine(result: CheckResult) -> bool:
    """A hook's output may be meant for the worker. That of a check which passed is only for the ledger."""
    return bool(result["passed"] and "hook." not in result["id"] and result["kind"] != "manual")


def flags_for(checks: list[Json]) -> str:
    commands, confirmations = any(c["evidence"] == "reported" for c in checks), any(c["confirm"] for c in checks)
    return " --allow-commands" * commands + " --yes" * confirmations


def node_lines(run: View, options: str = "") -> Iterator[str]:
    """`options` end each command that is shown."""
    node = run["node"]
    if node["prompt"].strip():
        yield f"\nAt {node['name']}:\n    {safe(node['prompt'].strip())}"
    yield from (f"    Remember: {safe(text)}" for text in node["reminders"])
    if node["in_hook_results"]:
        yield "\nOn entry:"
        yield from (f"  {result_line(result)}" for result in node["in_hook_results"])
    if (last := node["last_move"]) and not last["passed"] and not node["move"]:
        yield f"\nThe last move, from {last['from']} to {last['to']}, was blocked:\n    {safe(last['reason'])}"
    if run["status"] not in ("running", "paused"):
        return
    if node["exits"]:
        yield f"\nExits{', which need ' + node['min_evidence'] + ' evidence' if node['min_evidence'] else ''}:"
    for way in node["exits"]:
        yield f"  {way['to']} ({way['attempts']} of {way['max_attempts']} attempts used)"
        yield from (f"    {check_line(check)}" for check in way["checks"])
    if node["move"]:
        yield f"\nA move to {node['move']['to']} is under way."
        yield from (f"  {result_line(result)}" for result in node["move"]["results"])
    yield from _next_steps(run, options)


def _next_steps(run: View, options: str) -> Iterator[str]:
    node, run_id = run["node"], run["run_id"]
    if awaited := node["awaiting"]:
        ways = [way["checks"] for way in node["exits"] if node["move"] and way["to"] == node["move"]["to"]]
        left = ways[0][len(node["move"]["results"]) :] if ways else node["in_hook"][len(node["in_hook_results"]) :]
        yield f"\nIt waits for {check_line(awaited)}\nGo on with:"
        yield f"  stepward checks run {run_id}{flags_for(left)}{options}"
    elif run["paused_for"] == "worker":
        if (dynamic := node["dynamic"]) is not None:
            asked = f"must add {dynamic['missing']} more" if dynamic["missing"] else "may add"
            needs = ", each with a reason" * dynamic["require_reason"] + ", and a basis" * dynamic["require_basis"]
            yield f"\nYou {asked} checks of your own ({', '.join(dynamic['allow_types'])}){needs}:"
            yield f"  stepward checks add {run_id} FILE{options}"
        yield "\nWhen the work is done, take an exit:"
        for way in node["exits"]:
            yield f"  stepward goto {run_id} {way['to']}{flags_for(way['checks'])}{options}"
    elif run["paused_for"] == "approval":
        yield f"\nSomeone else must decide first. Then look again:\n  stepward prompt {run_id}{options}"
