"""One project through a series of ordinary edits and back again, as CloudFormation and Lambda would take it."""

import json
import re
from dataclasses import replace
from itertools import pairwise, permutations

import pytest

from cdk.stacks import Synthesised, project

TOOL = 'from stepward import tool\n@tool()\ndef {}() -> int:\n    """Work."""\n    return {}\n'
PSEUDO = {"Partition": "aws", "Region": "us-east-1", "AccountId": "123456789012", "URLSuffix": "amazonaws.com"}

#: Each is made on top of those before it. With it: the functions that get a new version, or "all" that have one.
EDITS = {
    "first deploy": ({}, "all"),
    "a tool is unlisted": ({"listed": ["pay"]}, "Policy Stage"),
    "env= is added": ({"env": {"account": PSEUDO["AccountId"], "region": PSEUDO["Region"]}}, "all"),
    "it is listed again": ({"listed": ["pay", "mail"]}, "Policy Stage"),
    "a feature flag is switched": ({"context": {"@aws-cdk/aws-lambda:recognizeVersionProps": False}}, ""),
    "the app sets a variable": ({"variable": "1"}, "Toolpay"),
    "a tool is edited, and one added": (
        {"tools": {"pay": 1, "mail": 2, "file": 1}, "listed": ["pay", "mail", "file"]},
        "Toolmail Toolfile Policy Stage",
    ),
    "the layer changes": ({"layer": "another"}, "all"),
    "another CDK hashes otherwise": ({"hashing": "another"}, "all"),
    "all is published again": ({"context": {"stepward:republish": 2}}, "all"),
}


def synthesise(folder, tools, listed, env=None, context=None, variable="", layer="", hashing=""):
    from aws_cdk import App, Stack
    from aws_cdk import aws_lambda as lambda_

    from stepward_infra import Stepward
    from stepward_infra.cdk import lambdas

    files = {f"functions/tools/{name}.py": TOOL.format(name, result) for name, result in tools.items()}
    flow = f'agent = Agent(instructions="Help.", tools={listed})'
    root = project(folder / "project", flow=flow, files=files | {"functions/tools/kit.py": ""})
    stack, build = Stack(App(outdir=str(folder / "out"), context=context), "Test", env=env), lambdas.build_layer
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lambdas, "build_layer", lambda _, *more: replace(build(folder, *more), digest=f"layer{layer}"))
        kit = Stepward(stack, "Agents", root=root)
    if variable:
        kit.tool("pay").add_environment("MODE", variable)
    for each in kit.node.find_all() if hashing else ():
        if isinstance(each, lambda_.Function):
            each.invalidate_version_based_on(hashing)
    return resolved(Synthesised(stack).raw["Resources"])


def resolved(value):
    """As it is deployed: a Region that was written out cannot be told from one that was referred to."""
    if isinstance(value, list):
        return [resolved(each) for each in value]
    if not isinstance(value, dict):
        return value
    if "Fn::Join" in value:
        return value["Fn::Join"][0].join(resolved(value["Fn::Join"][1]))
    if "Fn::Sub" in value:
        return re.sub(r"\$\{AWS::(\w+)\}", lambda name: PSEUDO[name[1]], value["Fn::Sub"])
    if name := value.get("Ref") or value.get("Fn::GetAtt", [None])[0]:
        return PSEUDO.get(name.removeprefix("AWS::"), f"<{name}>")
    return {key: resolved(each) for key, each in value.items()}


def of(template, kind):
    return {name: each["Properties"] for name, each in template.items() if each["Type"] == f"AWS::{kind}"}


def published(template):
    """For each function that has a version: that one's id, and what Lambda compares before it publishes."""
    functions, found = of(template, "Lambda::Function"), {}
    for version, properties in of(template, "Lambda::Version").items():
        function = functions[name := properties["FunctionName"].strip("<>")]
        layers = [template[each.strip("<>")]["Properties"] for each in function["Layers"]]
        found[re.match("Agents(.+)Function", name)[1]] = version, function | {"Layers": layers, "Tags": None}
    return found


@pytest.fixture(scope="module")
def templates(tmp_path_factory, _one_layer_for_each_project):
    state, made = {"tools": {"pay": 1, "mail": 1}, "listed": ["pay", "mail"]}, {}
    folder = tmp_path_factory.mktemp("edits")
    for name, (edit, _) in EDITS.items():
        state |= edit
        made[name] = synthesise(folder, **state)
    return made


def test_through_the_edits_and_back_every_new_version_is_of_a_function_that_differs_from_its_last(templates):
    last, stack, count = {}, {}, 0
    for name in [*templates, *reversed(templates)]:
        for function, (version, seen) in published(templates[name]).items():
            if version not in stack:
                assert seen != last.get(function), f"{name}: Lambda would refuse to publish {function}"
                last[function], count = seen, count + 1
        stack = templates[name]
        assert len(published(stack)) == len(of(stack, "Lambda::Function")) - 2  # all but the API and the sweeper
    assert count > 60


def test_between_any_two_of_them_a_version_changes_exactly_when_its_function_does(templates):
    for before, after in permutations(map(published, templates.values()), 2):
        for function in before.keys() & after.keys():
            assert (before[function][0] == after[function][0]) == (before[function][1] == after[function][1])


def test_an_edit_publishes_only_what_it_touches(templates):
    for (_, before), (name, after) in pairwise((name, published(each)) for name, each in templates.items()):
        new = {function for function in after if after[function] != before.get(function)}
        assert new == (set(after) if EDITS[name][1] == "all" else set(EDITS[name][1].split())), name


def test_an_express_machine_is_never_changed_under_its_open_runs(templates):
    children = {}
    for name, template in templates.items():
        for logical_id, machine in of(template, "StepFunctions::StateMachine").items():
            if machine.get("StateMachineType") == "EXPRESS":
                assert children.setdefault(logical_id, machine) == machine, name
    assert len(children) == len(templates) - 1  # the feature flag changes nothing


def test_a_rollback_deletes_nothing_that_a_run_started_meanwhile_has_pinned(templates):
    created = set()
    for before, after in permutations(templates.values(), 2):
        needed = list(of(after, "StepFunctions::StateMachine"))
        texts = {name: json.dumps(each) for name, each in after.items()}
        for name in needed:  # grows as it is walked
            needed += {each for each in after if each in texts[name]} - set(needed)
        created |= {(after[name]["Type"], after[name].get("DeletionPolicy")) for name in needed if name not in before}
    kinds = ("Lambda::Version", "Lambda::Function", "IAM::Role", "IAM::Policy", "StepFunctions::StateMachine")
    assert {(f"AWS::{kind}", "Retain") for kind in kinds} <= created
    assert {policy for _, policy in created} == {"Retain"}
