"""The proof on the ASL: it agrees with the proof on the graph, and catches any bypass that is added afterwards."""

import copy
import json
import random
from collections import Counter
from dataclasses import replace

import pytest

from stepward.definition.graph import Edge, Graph, Proof, Stage, ToolInfo
from stepward_infra.compiler.emit import emit, emit_express, loops, render
from stepward_infra.compiler.prove.asl import MachineError
from stepward_infra.compiler.prove.claims import ClaimError
from stepward_infra.compiler.prove.on_graph import prove
from stepward_infra.compiler.prove.on_machine import prove_machine
from support.random_graphs import random_claim, random_graph

CLAIM = Proof("gate", ("send",), "pay")
GRAPH = Graph(
    "wire",
    "intake",
    (
        Stage("intake", "collect", (Edge("digress", "faq"), Edge("to", "review")), tools=("look",)),
        Stage("faq", "code", endings=("pop",), tools=("look",)),
        Stage("review", "parallel", (Edge("to", "gate"),), branches=(Stage("0", "agent", tools=("look",)),)),
        Stage("gate", "code", (Edge("on_error", "human"), Edge("to", "human"), Edge("to", "pay")), tools=("look",)),
        Stage("human", "code", endings=("rejected",)),
        Stage("pay", "agent", endings=("completed",), tools=("send",)),
    ),
    tools=(ToolInfo("look", "read"), ToolInfo("send")),
)
SEND = "${tool_send}"


@pytest.fixture
def machine():
    """With every loop in the Standard machine."""
    return json.loads(render(emit(replace(GRAPH, standard=frozenset(GRAPH.by_name)))))


def caught(machine, *express):
    try:
        return not prove_machine(machine, [CLAIM], *express)[0].holds
    except MachineError:
        return True


def rule(route, then):
    return {"Variable": "$.route", "StringEquals": route, "Next": then}


def add_rule(state, added):
    return lambda states: states[state]["Choices"].append(added)


def change(state, **fields):
    return lambda states: states[state].update(fields)


def call(find, **parameters):
    return lambda states: find(states)["Parameters"].update(parameters)


def passing(states):
    return next(each for each in states["gate.Route"]["Choices"] if each.get("StringEquals") == "to:pay")


def in_branch(states):
    return states["review.Parallel"]["Branches"][0]["States"]


def through_a_new_state(states):
    states["Forge"] = {"Type": "Pass", "Result": {"route": "to:pay"}, "Next": "gate.Route"}
    states["gate.Policy"]["Next"] = "Forge"


def in_a_new_branch(states):
    task = {key: value for key, value in states["pay.Tool.send"].items() if key not in ("Next", "Catch")}
    states["review.Parallel"]["Branches"].append({"StartAt": "x", "States": {"x": {**task, "End": True}}})


def in_an_old_style_map(states):
    states["intake.Tools"]["Iterator"] = states["intake.Tools"].pop("ItemProcessor")
    states["intake.Tools"]["Iterator"]["States"]["intake.Each.Tool.look"]["Parameters"]["FunctionName"] = SEND


MUTATIONS = {
    "a passing rule in another stage": add_rule("intake.Route", rule("to:pay", "pay.Policy")),
    "a passing rule in a digression": add_rule("intake/faq.Route", rule("to:pay", "pay.Policy")),
    "a fallback from the gate": add_rule("gate.Route", rule("on_error:pay", "pay.Policy")),
    "a handoff from the gate": add_rule("gate.Route", rule("handoff:pay", "pay.Policy")),
    "the fail exit redirected": add_rule("gate.Route", rule("to:human", "pay.Policy")),
    "a resume rule outside Resume": add_rule("Begin.Route", rule("at:pay", "pay.Policy")),
    "a resume rule to the wrong stage": add_rule("Resume.Route", rule("at:intake", "pay.Policy")),
    "a resume rule to a tool": add_rule("Resume.Route", rule("at:pay", "pay.Tool.send")),
    "a second way from Start to Resume": add_rule("Start", rule("x", "Resume")),
    "the passing rule on another variable": lambda states: passing(states).update(Variable="$.calls[0].tool"),
    "the passing rule with a second test": lambda states: passing(states).update(IsPresent=True),
    "the passing rule negated": add_rule(
        "gate.Route", {"Not": {"Variable": "$.route", "StringEquals": "to:pay"}, "Next": "pay.Policy"}
    ),
    "the passing rule as a pattern": add_rule(
        "gate.Route", {"Variable": "$.route", "StringMatches": "to:*", "Next": "pay.Policy"}
    ),
    "into the gate's Route from elsewhere": change("intake.Policy", Next="gate.Route"),
    "into the gate's Notify from elsewhere": change("intake.Policy", Next="gate.Notify"),
    "into the gate's Route on an error": lambda states: states["gate.Policy"]["Catch"][0].update(Next="gate.Route"),
    "a forged route": through_a_new_state,
    "a route from a selector": change("gate.Policy", ResultSelector={"Payload": {"route": "to:pay"}}),
    "a route from the hooks": change("gate.Notify", ResultPath="$"),
    "a route from the input": change("gate.Route", InputPath="$.calls[0]"),
    "a route from the model": call(lambda states: states["gate.Policy"], FunctionName="${model_function}"),
    "a route from another stage's policy": lambda states: states["gate.Policy"]["Parameters"]["Payload"].update(
        stage="intake"
    ),
    "back to Start": change("Closing", Default="Start"),
    "into Resume": change("intake.Wait", Next="Resume"),
    "into Resume's Route": change("Begin", Next="Resume.Route"),
    "Resume by default": change("Start", Default="Resume"),
    "Resume with a fixed answer": change("Resume", ResultSelector={"Payload": {"route": "at:pay"}}),
    "a second resume": lambda states: states["Begin"]["Parameters"]["Payload"].update(op="resume"),
    "a tool under another's name": call(lambda states: states["intake.Tool.look"], FunctionName=SEND),
    "a tool as a hook": call(lambda states: states["Closing.Notify"], FunctionName=SEND),
    "a tool in a Map": call(
        lambda states: states["intake.Tools"]["ItemProcessor"]["States"]["intake.Each.Tool.look"], FunctionName=SEND
    ),
    "a tool in an old-style Map": in_an_old_style_map,
    "a tool in a branch": call(lambda states: in_branch(states)["review:0.Tool.look"], FunctionName=SEND),
    "a tool in a Map in a branch": call(
        lambda states: in_branch(states)["review:0.Tools"]["ItemProcessor"]["States"]["review:0.Each.Tool.look"],
        FunctionName=SEND,
    ),
    "a tool in a new branch": in_a_new_branch,
    "a tool by a computed name": call(lambda states: states["intake.Tool.look"], **{"FunctionName.$": "$.tool"}),
    "a tool by its ARN": call(lambda states: states["intake.Tool.look"], FunctionName="arn:aws:lambda:::function:send"),
    "a tool with an alias": call(lambda states: states["intake.Tool.look"], FunctionName=SEND + ":live"),
    "a tool as the resource": change("intake.Tool.look", Resource=SEND),
    "JSONata": change("gate.Route", QueryLanguage="JSONata"),
    "a state that is not there": change("intake.Wait", Next="nowhere"),
    "a name used twice": lambda states: in_branch(states).update({"gate.Route": {"Type": "Succeed"}}),
    "no gate": lambda states: states.pop("gate.Route"),
    "no passing rule": lambda states: states["gate.Route"]["Choices"].remove(passing(states)),
    "not a state": lambda states: states.update(x=None),
}


@pytest.mark.parametrize("mutate", MUTATIONS.values(), ids=MUTATIONS)
def test_a_bypass_is_caught(machine, mutate):
    assert not caught(machine)
    mutate(machine["States"])
    assert caught(machine)


@pytest.mark.parametrize("start", ["pay.Policy", "gate.Route", "Resume", "Resume.Route"])
def test_starting_elsewhere_is_caught(machine, start):
    assert caught({**machine, "StartAt": start})


@pytest.mark.parametrize("start", ["gate.Route", "gate.Notify"])
def test_starting_inside_the_gate_is_caught_with_no_resume(machine, start):
    states = {name: state for name, state in machine["States"].items() if not name.startswith(("Start", "Resume"))}
    assert not caught({"StartAt": "Begin", "States": states})
    assert caught({"StartAt": start, "States": states})


@pytest.mark.parametrize("target", ["pay.Policy", "pay.Tool.send", "pay.Tools", "pay.Model"])
def test_redirecting_any_arc_before_the_gate_is_caught(machine, target):
    arcs = [
        (holder, field)
        for name, state in machine["States"].items()
        for holder in (state, *state.get("Choices", ()), *state.get("Catch", ()))
        for field in ("Next", "Default")
        if field in holder and not name.startswith("pay.") and holder[field] != "pay.Policy"
    ]
    assert len(arcs) > 150
    for holder, field in arcs:
        original, holder[field] = holder[field], target
        assert caught(machine), (holder, original)
        holder[field] = original


def test_a_counterexample_names_the_states(machine):
    machine["States"]["intake.Wait"]["Catch"][1]["Next"] = "pay.Tool.send"
    (verdict,) = prove_machine(machine, [CLAIM])
    assert verdict.path.endswith("intake.Route -[wait]-> intake.Wait -[Catch]-> pay.Tool.send")


def test_a_stage_is_known_by_what_its_policy_is_told(machine):
    claim = Proof("gate", ("pay",))
    assert prove_machine(machine, [claim])[0].holds
    machine["States"]["human.Policy"] = copy.deepcopy(machine["States"]["pay.Policy"]) | {"Next": "human.Route"}
    assert not prove_machine(machine, [claim])[0].holds


def test_the_two_provers_agree():
    outcomes = Counter()
    for seed in range(300):
        rng = random.Random(seed)
        graph = random_graph(rng, most=8)
        graph = replace(graph, standard=frozenset(name for name in graph.by_name if rng.random() < seed % 3 / 2))
        asl, express = emit(graph), emit_express(graph)
        for claim in (random_claim(rng, graph) for _ in range(4)):
            try:
                holds = prove(graph, [claim])[0].holds
            except ClaimError:
                with pytest.raises(MachineError):
                    prove_machine(asl, [claim], express)
                continue
            if claim.gate.startswith("d"):  # a digression has no ordinary exit, and no Route of its own
                assert not holds
                continue
            assert prove_machine(asl, [claim], express)[0].holds == holds, (seed, claim)
            outcomes[holds] += 1
    assert min(outcomes[True], outcomes[False]) > 100, outcomes


LISTED = {loop.name: loop.stage.tools for loop in loops(GRAPH)}


@pytest.fixture
def pair():
    return [json.loads(render(each)) for each in (emit(GRAPH), emit_express(GRAPH))]


def child_input(state, **fields):
    return lambda states: states[state]["Parameters"]["Input"].update(fields)


def loop_rule(loop, then):
    return add_rule("Start", {"Variable": "$.loop", "StringEquals": loop, "Next": then})


def payload(state, **fields):
    return lambda states: states[state]["Parameters"]["Payload"].update(fields)


def computed_loop(states):
    given = states["intake.Loop"]["Parameters"]["Input"]
    given["loop.$"] = given.pop("loop") and "$.route"


def forged_return(states):
    states["gate.Forge"] = {"Type": "Pass", "Result": {"route": "to:pay"}, "Next": "gate.Return"}
    states["gate.Route"]["Default"] = "gate.Forge"


def second_policy(states):
    states["intake.Also"] = copy.deepcopy(states["pay.Policy"]) | {"Next": "intake.Policy"}
    states["intake.Hold"]["Next"] = "intake.Also"


OF_THE_PARENT = {
    "another stage's loop": child_input("intake.Loop", loop="pay"),
    "another stage's loop in a digression": child_input("intake/faq.Loop", loop="pay"),
    "another stage's loop in a branch": lambda states: child_input("review:0.Loop", loop="pay")(in_branch(states)),
    "a computed loop": computed_loop,
    "a cursor of its own making": child_input("gate.Loop", **{"cursor.$": "$.calls[0]"}),
    "another machine": call(lambda states: states["intake.Loop"], StateMachineArn="arn:aws:states:::stateMachine:x"),
    "a child that is not awaited": change("gate.Loop", Resource="arn:aws:states:::states:startExecution"),
    "the child's input for its output": change("gate.Loop", OutputPath="$.Input.cursor"),
    "a route from a selector": change("gate.Loop", ResultSelector={"Output": {"route": "to:pay"}}),
    "a failed child let through": lambda states: states["gate.Loop"]["Catch"][1].update(Next="gate.Route"),
    "on to the payment by default": change("gate.Route", Default="pay.Loop"),
    "a passing rule in another stage": add_rule("intake.Route", rule("to:pay", "pay.Loop")),
}
OF_THE_CHILD = {
    "one loop's name for another's states": loop_rule("intake", "pay.Policy"),
    "a loop entered at its tool": loop_rule("pay", "pay.Tool.send"),
    "a loop chosen by the cursor": add_rule("Start", rule("pay", "pay.Policy")),
    "a loop by default": change("Start", Default="pay.Policy"),
    "a loop's name rewritten": change("Identify", Parameters={"loop": "pay"}, ResultPath="$"),
    "a loop's name read from elsewhere": change("Start", InputPath="$.cursor"),
    "Begin for another loop": change("Begin", Next="pay.Route"),
    "a Begin that resumes": payload("Begin", op="resume"),
    "an edge inside the child": add_rule("gate.Route", rule("to:pay", "pay.Policy")),
    "back to Start": change("gate.Hold", Next="Start"),
    "another stage's policy step": payload("gate.Policy", stage="pay"),
    "a branch's policy step": payload("review.Policy", branch="0"),
    "a second policy step": second_policy,
    "a forged return": forged_return,
    "a return with another output": change("gate.Return", OutputPath="$.calls[0]"),
    "a return after the stage's own code": change("gate.Code", Next="gate.Return"),
    "an ending after the stage's own code": change("gate.Code", End=True, ResultPath="$"),
    "a route from the hooks": change("gate.Notify", ResultPath="$"),
    "a route from the hooks' failure": lambda states: states["gate.Notify"]["Catch"][1].pop("ResultPath"),
    "the payment in an earlier loop": call(lambda states: states["intake.Tool.look"], FunctionName=SEND),
    "an unlisted tool after the gate": call(lambda states: states["pay.Tool.send"], FunctionName="${tool_look}"),
    "a task token": change("gate.Code", Resource="arn:aws:states:::lambda:invoke.waitForTaskToken"),
    "a child of the child": change("gate.Code", Resource="arn:aws:states:::states:startExecution.sync:2"),
    "a loop that is missing": lambda states: states["Start"]["Choices"].pop(),
}


@pytest.mark.parametrize(
    ("which", "mutate"),
    [(which, mutate) for which, table in enumerate((OF_THE_PARENT, OF_THE_CHILD)) for mutate in table.values()],
    ids=[*(f"parent, {name}" for name in OF_THE_PARENT), *(f"child, {name}" for name in OF_THE_CHILD)],
)
def test_tampering_with_either_machine_is_caught(pair, which, mutate):
    assert not caught(*pair, LISTED)
    mutate(pair[which]["States"])
    assert caught(*pair, LISTED)


def test_no_arc_of_one_loop_may_lead_into_another(pair):
    arcs = [
        (holder, field)
        for name, state in pair[1]["States"].items()
        for holder in (state, *state.get("Choices", ()), *state.get("Catch", ()))
        for field in ("Next", "Default")
        if field in holder and not name.startswith("human.") and holder[field] != "human.Policy"
    ]
    assert len(arcs) > 100
    for holder, field in arcs:
        original, holder[field] = holder[field], "human.Policy"
        assert caught(*pair), (holder, original)
        holder[field] = original


def test_a_parents_task_stands_for_all_that_its_loop_can_call(pair):
    pair[1]["States"]["intake.Tool.look"]["Parameters"]["FunctionName"] = SEND
    assert prove_machine(pair[0], [CLAIM], pair[1])[0].counterexample == ("Start", "intake.Loop")
