"""Graph -> Amazon States Language.

Each stage becomes a group of states named "<stage>.<part>", entered at its Policy state:

    Policy -> Route -+-> Model or Code ---------> Policy
                     +-> Tool.<name> or Tools --> Model or Code
                     +-> Wait ------------------> Policy
                     +-> Notify ----------------> Route
                     +-> Parallel --------------> Policy
                     +-> another stage's Policy, by "<edge kind>:<target>" | Completed | Ended

A digression's group is copied for each caller, as "<caller>/<stage>". A branch's group is "<stage>:<branch>".
Only the policy Lambda's output travels between states: ids and routing fields, never text.
"""

import json
from typing import Any

from stepward import limits
from stepward.definition.graph import MAX_DIGRESSION_DEPTH, Graph, Stage
from stepward.errors import Transient
from stepward.kinds import KINDS

States = dict[str, Any]

_LAMBDA_FAULTS = [
    "Lambda.ServiceException",
    "Lambda.AWSLambdaException",
    "Lambda.SdkClientException",
    "Lambda.ClientExecutionTimeoutException",
    "Lambda.Unknown",
    "Sandbox.Timedout",
    "Runtime.ExitError",
    "Runtime.OutOfMemory",
]
_RETRY = {
    "ErrorEquals": [*(error.__name__ for error in Transient.__subclasses__()), *_LAMBDA_FAULTS],
    "IntervalSeconds": 2,
    "BackoffRate": 2,
    "MaxAttempts": 6,
    "MaxDelaySeconds": 30,
    "JitterStrategy": "FULL",
}
#: Five minutes in all. With jitter, there would be no least time.
_THROTTLED = {
    "ErrorEquals": ["Lambda.TooManyRequestsException"],
    "IntervalSeconds": 2,
    "BackoffRate": 2,
    "MaxAttempts": 9,
    "MaxDelaySeconds": 60,
}
_TASK_MARGIN = 15  # a Task outlasts its Lambda, so that a timeout is the Lambda's own


def placeholder(function: str) -> str:
    """The key in `DefinitionSubstitutions` for "model", "policy", "stage", "wait", "hooks" or "tool:<name>"."""
    return function.replace(":", "_", 1) if function.startswith("tool:") else f"{function}_function"


def functions_of(graph: Graph) -> list[str]:
    """The Lambdas that a workflow's state machine calls."""
    used: set[str] = {worker for _, stage in graph.lanes for worker in KINDS[stage.kind].workers(graph, stage)}
    used |= {"stage"} if graph.has_state else set()  # the API has it validate edits
    tools = sorted({tool for stage in graph.stages for tool in stage.reachable_tools})
    return ["policy", "wait", "hooks", *sorted(used), *(f"tool:{tool}" for tool in tools)]


def emit(graph: Graph) -> dict[str, Any]:
    versions = {function: _reference(function) for function in functions_of(graph)}
    groups = list(_groups(graph))
    states: States = {
        "Start": _choice([{"Variable": "$.resume", "BooleanEquals": True, "Next": "Resume"}], "Begin"),
        "Begin": _policy({"op": "begin", "workflow": graph.name, "versions": versions}, "Begin.Route", "Crashed"),
        "Begin.Route": _choice([_when(f"at:{graph.initial}", f"{graph.initial}.Policy")], "Closing"),
        "Resume": _policy({"op": "resume", "workflow": graph.name, "versions": versions}, "Resume.Route", "Crashed"),
        "Resume.Route": _choice(
            [_when(f"at:{'/'.join(path)}", f"{'/'.join(path)}.Policy") for path in groups], "Closing"
        ),
    }
    for path in groups:
        states |= _stage_group(graph, path)
    states |= {
        "Crashed": _policy({"op": "crashed"}, "Closing", "Lost"),
        "Closing": _choice([_notify_rule("Closing.Notify"), _when("completed", "Completed")], "Ended"),
        "Closing.Notify": _notify("Closing"),
        "Completed": {"Type": "Succeed"},
        # The cause is the run's id and ledger head, so that an execution that fails keeps the head too.
        "Ended": {"Type": "Fail", "ErrorPath": "$.route", "CausePath": "$.head"},
        "Lost": {"Type": "Fail", "Error": "Stepward.PolicyUnavailable", "Cause": "The sweeper will close this run."},
    }
    return {
        "Comment": f"Stepward workflow {graph.name}, definition {graph.definition}",
        "StartAt": "Start",
        "States": states,
    }


def render(machine: dict[str, Any]) -> str:
    return json.dumps(machine, indent=1) + "\n"


def _groups(graph: Graph) -> list[tuple[str, ...]]:
    """Each stage that can be entered directly, and each stack of digressions above it."""
    direct = {graph.initial} | {edge.target for stage in graph.stages for edge in stage.edges if edge.kind != "digress"}
    groups: list[tuple[str, ...]] = [(stage.name,) for stage in graph.stages if stage.name in direct]
    for path in groups:  # grows as it is walked
        if len(path) <= MAX_DIGRESSION_DEPTH:
            groups.extend((*path, child) for child in graph.by_name[path[-1]].targets("digress"))
    return groups


def _stage_group(graph: Graph, path: tuple[str, ...]) -> States:
    stage, prefix = graph.by_name[path[-1]], "/".join(path)
    exits = [_when(edge.route, f"{edge.target}.Policy") for edge in stage.edges if edge.kind != "digress"]
    if len(path) <= MAX_DIGRESSION_DEPTH:
        exits += [_when(f"digress:{child}", f"{prefix}/{child}.Policy") for child in stage.targets("digress")]
    if len(path) > 1:
        exits.append(_when("pop", f"{'/'.join(path[:-1])}.Policy"))
    if stage.branches:
        exits.append(_when("branches", f"{prefix}.Parallel"))
    states = _group(graph, stage, prefix, {"stage": stage.name}, exits, otherwise="Closing", crashed="Crashed")
    if stage.branches:
        states[f"{prefix}.Parallel"] = {
            "Type": "Parallel",
            "Branches": [_branch(graph, stage, branch, f"{prefix}:{branch.name}") for branch in stage.branches],
            "ResultPath": None,
            "Catch": _catch(f"{prefix}.Policy"),
            "Next": f"{prefix}.Policy",
        }
    return states


def _branch(graph: Graph, parent: Stage, branch: Stage, prefix: str) -> dict[str, Any]:
    where = {"stage": parent.name, "branch": branch.name}
    failed = f"{prefix}.Failed"
    states = _group(
        graph, branch, prefix, where, [_when("joined", f"{prefix}.Joined")], otherwise=failed, crashed=failed
    )
    states[f"{prefix}.Joined"] = {"Type": "Succeed"}
    states[failed] = {"Type": "Fail", "Error": "Stepward.BranchFailed"}
    return {"StartAt": f"{prefix}.Policy", "States": states}


def _group(
    graph: Graph, stage: Stage, prefix: str, where: dict[str, str], exits: list[Any], *, otherwise: str, crashed: str
) -> States:
    policy, route = f"{prefix}.Policy", f"{prefix}.Route"
    workers = {
        name: f"{prefix}.{'Model' if name == 'model' else 'Code'}" for name in KINDS[stage.kind].workers(graph, stage)
    }
    work: States = {state: _worker(name, policy) for name, state in workers.items()}
    rules = [_notify_rule(f"{prefix}.Notify"), *(_when(name, state) for name, state in workers.items())]
    if stage.tools:
        back = next(iter(workers.values()))
        for tool in stage.tools:
            work[f"{prefix}.Tool.{tool}"] = _tool(graph, tool, "$.calls[0]", back, policy)
            rules.append(_when(f"tool:{tool}", f"{prefix}.Tool.{tool}"))
        work[f"{prefix}.Tools"] = _tool_map(graph, stage, prefix, back, policy)
        rules.append(_when("tools", f"{prefix}.Tools"))
    wait = _task("wait", {"cursor.$": "$", "token.$": "$$.Task.Token"}, policy, policy)
    del wait["TimeoutSeconds"]
    return {
        policy: _policy({"op": "step", **where}, route, crashed),
        route: _choice([*rules, _when("wait", f"{prefix}.Wait"), *exits], otherwise),
        **work,
        f"{prefix}.Wait": {
            **wait,
            "Resource": f"{wait['Resource']}.waitForTaskToken",
            "TimeoutSecondsPath": "$.timeout",
        },
        f"{prefix}.Notify": _notify(route),
    }


def _worker(function: str, policy: str) -> dict[str, Any]:
    """Policy reads `$.error`. Of other failures it needs no telling: the journal and the grants show them."""
    return {**_task(function, {"cursor.$": "$"}, policy, policy), "Catch": _catch(policy, "$.error")}


def _tool_map(graph: Graph, stage: Stage, prefix: str, back: str, policy: str) -> dict[str, Any]:
    """Each item retries and catches for itself: a failing item would otherwise end, or repeat, its siblings."""
    done = f"{prefix}.Each.Done"
    states: States = {
        f"{prefix}.Each": _choice([_when(t, f"{prefix}.Each.Tool.{t}", "$.tool") for t in stage.tools], done)
    }
    states |= {f"{prefix}.Each.Tool.{tool}": _tool(graph, tool, "$", done, done) for tool in stage.tools}
    states[done] = {"Type": "Succeed"}
    return {
        "Type": "Map",
        "ItemsPath": "$.calls",
        "ItemProcessor": {"ProcessorConfig": {"Mode": "INLINE"}, "StartAt": f"{prefix}.Each", "States": states},
        "ResultPath": None,
        "Catch": _catch(policy),
        "Next": back,
    }


def _tool(graph: Graph, tool: str, call: str, then: str, caught: str) -> dict[str, Any]:
    timeout = graph.tool(tool).timeout
    return _task(f"tool:{tool}", {"call.$": call}, then, caught, timeout)


def _policy(payload: dict[str, Any], then: str, caught: str) -> dict[str, Any]:
    task = _task("policy", {**payload, "cursor.$": "$"}, then, caught)
    del task["ResultPath"]
    return {**task, "OutputPath": "$.Payload"}


def _notify_rule(then: str) -> dict[str, Any]:
    return {"Variable": "$.notify.seq", "IsPresent": True, "Next": then}


def _notify(then: str) -> dict[str, Any]:
    """Success and failure both overwrite `$.notify`: a broken hook never holds a run up."""
    task = _task("hooks", {"cursor.$": "$"}, then, then)
    return {**task, "ResultSelector": {"sent": True}, "ResultPath": "$.notify", "Catch": _catch(then, "$.notify")}


def _task(function: str, payload: dict[str, Any], then: str, caught: str, timeout: int = 0) -> dict[str, Any]:
    return {
        "Type": "Task",
        "Resource": "arn:aws:states:::lambda:invoke",
        "Parameters": {"FunctionName": _reference(function), "Payload": payload},
        "TimeoutSeconds": (timeout or limits.LAMBDA_TIMEOUTS[function]) + _TASK_MARGIN,
        "Retry": [_RETRY, _THROTTLED],
        "ResultPath": None,
        "Catch": _catch(caught),
        "Next": then,
    }


def _reference(function: str) -> str:
    return f"${{{placeholder(function)}}}"


def _catch(then: str, path: str = "$.caught") -> list[dict[str, Any]]:
    # States.ALL is documented to miss States.DataLimitExceeded.
    return [
        {"ErrorEquals": [name], "ResultPath": path, "Next": then} for name in ("States.DataLimitExceeded", "States.ALL")
    ]


def _when(value: str, then: str, variable: str = "$.route") -> dict[str, Any]:
    return {"Variable": variable, "StringEquals": value, "Next": then}


def _choice(rules: list[Any], otherwise: str) -> dict[str, Any]:
    return {"Type": "Choice", "Choices": rules, "Default": otherwise}
