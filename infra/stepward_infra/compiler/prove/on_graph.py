"""Proves claims on a graph.

Each gate's ordinary exits are routed through nodes of their own, one for them all and then one for each:

    gate -+-> (gate, any exit) -+-> (gate, pay) ----> pay
          |                     +-> (gate, review) -> review
          +-- on_error ------------------------------> review

A claim holds if its node dominates every stage that the target stands for, so one dominator tree settles them all.
Pops are left out: a digression has no ordinary exit, so popping only returns to where the path has already been.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from stepward.definition.graph import Graph, Proof
from stepward_infra.compiler.prove.claims import ClaimError, check_claim
from stepward_infra.compiler.prove.dominators import Dominators


@dataclass(frozen=True)
class Verdict:
    """The answer for one target of a claim."""

    claim: Proof
    target: str
    holds: bool
    #: A shortest path that reaches the target without passing the gate, and the kind of each edge on it.
    counterexample: tuple[str, ...] = ()
    edges: tuple[str, ...] = ()

    @property
    def path(self) -> str:
        """The counterexample as text: "intake -> verify -[on_error]-> pay"."""
        arrows = ["", *(" -> " if kind == "to" else f" -[{kind}]-> " for kind in self.edges)]
        return "".join(arrow + name for arrow, name in zip(arrows, self.counterexample, strict=False))

    def to_json(self) -> dict[str, Any]:
        return {
            "claim": str(self.claim),
            "target": self.target,
            "holds": self.holds,
            "counterexample": list(self.counterexample),
            "edges": list(self.edges),
        }


def prove(graph: Graph, claims: Sequence[Proof] | None = None) -> list[Verdict]:
    """One verdict for each target of each claim, by default those of `graph.proofs`.

    Raises:
        ClaimError: A claim names something that is unknown or unreachable.
    """
    claims = graph.proofs if claims is None else claims
    for claim in claims:
        check_claim(graph, claim)
    if not claims:
        return []
    nodes, successors = _split_gates(graph, {claim.gate for claim in claims})
    tree = Dominators(successors, nodes[graph.initial])
    meanings: dict[str, list[str]] = {}
    for stage in graph.stages:
        if tree.reaches(nodes[stage.name]):
            for name in (stage.name, *stage.reachable_tools):
                meanings.setdefault(name, []).append(stage.name)
    verdicts = []
    for claim in claims:
        unreachable = [name for name in claim.targets if name not in meanings]
        if unreachable or not tree.reaches(nodes[claim.gate]):
            name = unreachable[0] if unreachable else claim.gate
            raise ClaimError(f"claim '{claim}' names {name!r}, which no run can reach", "add an edge that leads there")
        passed = nodes[claim.gate, claim.next]
        for target in claim.targets:
            if all(tree.dominates(passed, nodes[stage]) for stage in meanings[target]):
                verdicts.append(Verdict(claim, target, True))
            else:
                verdicts.append(Verdict(claim, target, False, *_shortest_bypass(graph, claim, set(meanings[target]))))
    return verdicts


def _split_gates(graph: Graph, gates: Collection[str]) -> tuple[dict[Any, int], list[list[int]]]:
    nodes: dict[Any, int] = {stage.name: index for index, stage in enumerate(graph.stages)}
    successors = [
        [nodes[edge.target] for edge in stage.edges if edge.kind != "to" or stage.name not in gates]
        for stage in graph.stages
    ]
    for gate in gates:
        exits = nodes[gate, None] = len(successors)
        successors[nodes[gate]].append(exits)
        successors.append([])
        for target in dict.fromkeys(graph.by_name[gate].targets("to")):
            nodes[gate, target] = len(successors)
            successors[exits].append(len(successors))
            successors.append([nodes[target]])
    return nodes, successors


def _shortest_bypass(graph: Graph, claim: Proof, goals: Collection[str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    came_by: dict[str, tuple[str, str]] = {graph.initial: ("", "")}
    walk = [graph.initial]
    for name in walk:  # breadth first: it grows as it is walked
        if name in goals:
            stages, kinds = [name], []
            while stages[-1] != graph.initial:
                source, kind = came_by[stages[-1]]
                stages.append(source)
                kinds.append(kind)
            return tuple(reversed(stages)), tuple(reversed(kinds))
        for edge in graph.by_name[name].edges:
            if edge.target not in came_by and not claim.passed_by(name, edge):
                came_by[edge.target] = name, edge.kind
                walk.append(edge.target)
    raise AssertionError(f"'{claim}' does not hold, yet nothing gets round its gate")
