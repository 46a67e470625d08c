"""The Standard machine: the graph. Each stage is a group of states named "<stage>.<part>":

Loop -> Route -+-> Wait or Parallel -> Loop
               +-> another stage, by "<edge kind>:<target>" | Completed | Ended
               +-> Notify -----------> Route, if the child could not tell the hooks
               +-> Loop, for another child

Loop runs a child. A stage that stays in this machine has its loop's own states in its place, entered at Policy.
A digression's group is copied for each caller, as "<caller>/<stage>". A branch's group is "<stage>:<branch>".
"""

from stepward import limits
from stepward.definition.graph import MAX_DIGRESSION_DEPTH, Graph
from stepward_infra.compiler.emit.loop import Loop, loops, opening
from stepward_infra.compiler.emit.states import (
    EXPRESS,
    MARGIN,
    PATIENTLY,
    State,
    States,
    catch,
    choice,
    if_notifying,
    notify,
    policy,
    reference,
    task,
    when,
    without,
)

Path = tuple[str, ...]


def emit(graph: Graph) -> State:
    groups, first = _groups(graph), _entry(graph, (graph.initial,))
    child = {EXPRESS: reference(EXPRESS)} if any(loop.is_express for loop in loops(graph)) else {}
    begins_here = first.endswith(".Policy")
    states: States = {
        "Start": choice(
            [{"Variable": "$.resume", "BooleanEquals": True, "Next": "Resume"}], "Begin" if begins_here else first
        ),
        "Resume": policy(opening(graph, "resume", child), "Resume.Route", "Crashed"),
        "Resume.Route": choice([when(f"at:{'/'.join(path)}", _entry(graph, path)) for path in groups], "Closing"),
    }
    if begins_here:
        states["Begin"] = policy(opening(graph, "begin", child), "Begin.Route", "Crashed")
        states["Begin.Route"] = choice([when(f"at:{graph.initial}", first)], "Closing")
    for path in groups:
        states |= _stage_group(graph, path)
    states |= {
        "Crashed": policy({"op": "crashed"}, "Closing", "Lost"),
        "Closing": choice([if_notifying("Closing.Notify"), when("completed", "Completed")], "Ended"),
        "Closing.Notify": notify("Closing"),
        "Completed": {"Type": "Succeed"},
        # The cause is the run's id and ledger head, so that an execution that fails keeps the head too.
        "Ended": {"Type": "Fail", "ErrorPath": "$.route", "CausePath": "$.head"},
        "Lost": {"Type": "Fail", "Error": "Stepward.PolicyUnavailable", "Cause": "The sweeper will close this run."},
    }
    comment = f"Stepward workflow {graph.name}, definition {graph.definition}"
    return {"Comment": comment, "StartAt": "Start", "States": states}


def _groups(graph: Graph) -> list[Path]:
    """Each stage that can be entered directly, and each stack of digressions above it."""
    groups: list[Path] = [(name,) for name in _direct(graph)]
    for path in groups:  # grows as it is walked
        if len(path) <= MAX_DIGRESSION_DEPTH:
            groups.extend((*path, child) for child in graph.by_name[path[-1]].targets("digress"))
    return groups


def count_groups(graph: Graph) -> int:
    """How many there would be, without making them: digressions multiply at each depth."""
    stacks = dict.fromkeys(graph.by_name, 1)
    for _ in range(MAX_DIGRESSION_DEPTH):
        stacks = {each.name: 1 + sum(stacks[child] for child in each.targets("digress")) for each in graph.stages}
    return sum(stacks[name] for name in _direct(graph))


def _direct(graph: Graph) -> list[str]:
    direct = {graph.initial} | {edge.target for stage in graph.stages for edge in stage.edges if edge.kind != "digress"}
    return [stage.name for stage in graph.stages if stage.name in direct]


def _entry(graph: Graph, path: Path) -> str:
    return _first(Loop(graph, graph.by_name[path[-1]]), "/".join(path))


def _first(loop: Loop, prefix: str) -> str:
    return f"{prefix}.{'Loop' if loop.is_express else 'Policy'}"


def _stage_group(graph: Graph, path: Path) -> States:
    stage, prefix = graph.by_name[path[-1]], "/".join(path)
    exits = [when(edge.route, _entry(graph, (edge.target,))) for edge in stage.edges if edge.kind != "digress"]
    if len(path) <= MAX_DIGRESSION_DEPTH:
        exits += [when(f"digress:{child}", _entry(graph, (*path, child))) for child in stage.targets("digress")]
    if len(path) > 1:
        exits.append(when("pop", _entry(graph, path[:-1])))
    if stage.branches:
        exits.append(when("branches", f"{prefix}.Parallel"))
    exits.append(when("completed", "Completed"))
    states = _group(Loop(graph, stage), prefix, exits, ended="Ended", crashed="Crashed")
    if stage.branches:
        branches = [_branch(Loop(graph, each, stage), f"{prefix}:{each.name}") for each in stage.branches]
        states[f"{prefix}.Parallel"] = {
            **(_lanes(*branches) if stage.items else {"Type": "Parallel", "Branches": branches}),
            "ResultPath": None,
            "Catch": catch(_entry(graph, path)),
            "Next": _entry(graph, path),
        }
    return states


def _lanes(branch: State) -> State:
    """Over the lanes and not the items, so that an item adds nothing to this machine's history."""
    return {"Type": "Map", "ItemsPath": "$.lanes", "ItemProcessor": {"ProcessorConfig": {"Mode": "INLINE"}, **branch}}


def _branch(loop: Loop, prefix: str) -> State:
    failed = f"{prefix}.Failed"
    states = _group(loop, prefix, [when("joined", f"{prefix}.Joined")], ended=failed, crashed=failed)
    states[f"{prefix}.Joined"] = {"Type": "Succeed"}
    states[failed] = {"Type": "Fail", "Error": "Stepward.BranchFailed"}
    return {"StartAt": _first(loop, prefix), "States": states}


def _group(loop: Loop, prefix: str, exits: list[State], *, ended: str, crashed: str) -> States:
    first, route = _first(loop, prefix), f"{prefix}.Route"
    if loop.is_express:
        endings = [without(when(each, ended), "Next") for each in ("failed", "rejected", "cancelled", "stop")]
        rules, states, otherwise = [{"Or": endings, "Next": ended}], {first: _child(loop, route, crashed)}, first
    else:
        rules, work = loop.work(prefix)
        states, otherwise = {first: policy({"op": "step", **loop.where}, route, crashed), **work}, ended
    wait = without(task("wait", {"cursor.$": "$", "token.$": "$$.Task.Token"}, first, first), "TimeoutSeconds")
    return {
        **states,
        route: choice([if_notifying(f"{prefix}.Notify"), when("wait", f"{prefix}.Wait"), *exits, *rules], otherwise),
        f"{prefix}.Wait": {
            **wait,
            "Resource": f"{wait['Resource']}.waitForTaskToken",
            "TimeoutSecondsPath": "$.timeout",
        },
        f"{prefix}.Notify": notify(route),
    }


def _child(loop: Loop, then: str, crashed: str) -> State:
    """A child that finds the run further on says so and returns, so the retries count only tries with no progress."""
    return {
        "Type": "Task",
        "Resource": "arn:aws:states:::states:startExecution.sync:2",
        "Parameters": {
            "StateMachineArn": reference(EXPRESS),
            "Name.$": "States.Format('{}-{}', $.run_id, States.UUID())",
            "Input": {
                "loop": loop.name,
                "cursor.$": "$",
                "AWS_STEP_FUNCTIONS_STARTED_BY_EXECUTION_ID.$": "$$.Execution.Id",
            },
        },
        "TimeoutSeconds": limits.EXPRESS_SECONDS + MARGIN,
        "Retry": [{"ErrorEquals": ["States.ALL"], **PATIENTLY}],
        "OutputPath": "$.Output",
        "Catch": catch(crashed),
        "Next": then,
    }
