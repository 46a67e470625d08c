"""For each tool with effects in a workflow: who calls it, what stands before it, and what it can do."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal, TypedDict

from stepward.definition.graph import Graph, Stage, ToolInfo
from stepward.invariants import Invariant, Tally
from stepward.rules import Decision
from stepward_infra.compiler.exposure.arguments import Argument, FreeKey, argument, free_keys, leaves
from stepward_infra.compiler.exposure.bounds import Most, most
from stepward_infra.compiler.invariants.policy import Policy
from stepward_infra.compiler.invariants.types import arguments_of, at, parts
from stepward_infra.compiler.prove.on_graph import prove


class Caller(TypedDict):
    stage: str
    by: Literal["model", "code"]


class Approval(TypedDict):
    #: The invariant whose breach asks for it, or None for `requires_approval`, whose terms an interrupt replaces.
    on_breach_of: str | None
    approvers: int
    group: str | None
    self_approval: bool


class Exposure(TypedDict):
    workflow: str
    tool: str
    effect: str
    callers: list[Caller]
    gates: list[str]
    invariants: list[str]
    approvals: list[Approval]
    #: Only their names: they are code, so nothing is claimed for them.
    rules: list[str]
    arguments: list[Argument]
    most: list[Most]
    free_keys: list[FreeKey]


def exposure_of(graph: Graph, policy: Policy) -> list[Exposure]:
    return [exposure_of_tool(graph, policy, tool) for tool in graph.tools if tool.effect != "read"]


def exposure_of_tool(graph: Graph, policy: Policy, tool: ToolInfo) -> Exposure:
    stages = [stage for stage in graph.stages if tool.name in stage.reachable_tools]
    invariants = [each for each in policy.invariants if tool.name in each.tools]
    tallies = [each for each in invariants if isinstance(each, Tally)]
    types = arguments_of(policy.tools[tool.name])
    paths = list(leaves(types))
    numbers = [path for path in paths if any(each.kind == "number" for each in parts(at(types, path)))]
    measures = dict.fromkeys([None, *numbers, *(each.of[tool.name] for each in tallies)])
    return Exposure(
        workflow=graph.name,
        tool=tool.name,
        effect=tool.effect,
        callers=[Caller(stage=stage.name, by="model" if _model_calls(stage) else "code") for stage in stages],
        gates=list(dict.fromkeys(_gates(graph, tool.name, tuple(stage.name for stage in stages)))),
        invariants=[each.name for each in invariants],
        approvals=list(_approvals(tool, invariants)),
        rules=list(dict.fromkeys(rule.name for rule in policy.rules if tool.name in (rule.tools or [tool.name]))),
        arguments=[argument(path, invariants) for path in paths],
        most=[most(tool.name, types, path, tallies) for path in measures],
        free_keys=list(free_keys(types, invariants)),
    )


def _model_calls(stage: Stage) -> bool:
    return stage.node.get("worker") == "model" if stage.node else stage.kind not in ("code", "collect")


def _gates(graph: Graph, tool: str, stages: tuple[str, ...]) -> Iterator[str]:
    """The claims that guard a stage which lists the tool, and hold for every such stage."""
    for claim in graph.proofs:
        is_about_it = claim.gate not in stages and not set(stages).isdisjoint(graph.guarded_by(claim))
        if is_about_it and all(each.holds for each in prove(graph, [replace(claim, targets=stages)])):
            yield str(replace(claim, targets=(tool,)))


def _approvals(tool: ToolInfo, invariants: list[Invariant]) -> Iterator[Approval]:
    asked: list[tuple[str | None, Decision]] = [(None, Decision.interrupt(""))] if tool.requires_approval else []
    asked += [(each.name, each.otherwise) for each in invariants if each.otherwise and each.asks]
    for name, terms in asked:
        yield Approval(
            on_breach_of=name, approvers=terms.approvers, group=terms.group, self_approval=terms.self_approval
        )
