"""A workflow for an audit file: as JSON, and as a Mermaid flowchart."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from stepward.definition.graph import Graph, Stage
from stepward_infra.compiler.prove.on_graph import Verdict


def to_json(graph: Graph, verdicts: Sequence[Verdict]) -> dict[str, Any]:
    """`graph` is exactly what `definition` is the hash of. The other keys lay the same facts out for a reader."""
    return {
        "workflow": graph.name,
        "definition": graph.definition,
        "initial": graph.initial,
        "stages": [stage.name for stage in graph.stages],
        "edges": [
            {"from": stage.name, "to": edge.target, "kind": edge.kind} for stage in graph.stages for edge in stage.edges
        ],
        "tools_by_stage": {stage.name: list(stage.reachable_tools) for stage in graph.stages},
        "tools": [asdict(tool) for tool in graph.tools],
        "guards": {stage.name: list(stage.requires) for stage in graph.stages if stage.requires},
        "proofs": [verdict.to_json() for verdict in verdicts],
        "graph": graph.to_json(),
    }


def to_mermaid(graph: Graph, verdicts: Sequence[Verdict]) -> str:
    """Ordinary exits are solid and all other edges dotted. A gate is a hexagon, and a counterexample is red."""
    # Numbered, as a stage may be called `end` or `graph`, which are Mermaid's own words.
    ids = {stage.name: f"s{index}" for index, stage in enumerate(graph.stages)}
    gates = {verdict.claim.gate for verdict in verdicts}
    bypasses = {
        step
        for each in verdicts
        for step in zip(each.counterexample, each.edges, each.counterexample[1:], strict=False)
    }
    lines = [f"%% {graph.name}, definition {graph.definition}"]
    lines += [f"%% {'holds' if each.holds else 'BROKEN'} for {each.target}: {each.claim}" for each in verdicts]
    lines.append("start((start))")
    for stage in graph.stages:
        before, after = ("{{", "}}") if stage.name in gates else ("[", "]")
        lines.append(f'{ids[stage.name]}{before}"{_label(stage)}"{after}')
    endings = sorted({ending for stage in graph.stages for ending in stage.endings} - {"pop"})
    lines += [f"{ending}([{ending}])" for ending in endings]
    links, red = [f"start --> {ids[graph.initial]}"], []
    for stage in graph.stages:
        for edge in stage.edges:
            if (stage.name, edge.kind, edge.target) in bypasses:
                red.append(str(len(links)))
            returns = edge.kind == "digress" and "pop" in graph.by_name[edge.target].endings
            arrow = "-->" if edge.kind == "to" else f"{'<' if returns else ''}-.->|{edge.kind}|"
            links.append(f"{ids[stage.name]} {arrow} {ids[edge.target]}")
        links += [f"{ids[stage.name]} --> {ending}" for ending in stage.endings if ending != "pop"]
    styles = [f"linkStyle {','.join(red)} stroke:#d00,stroke-width:3px"] if red else []
    return "flowchart TD\n" + "".join(f"    {line}\n" for line in (*lines, *links, *styles))


def _label(stage: Stage) -> str:
    facts = {
        "branches": [each.name for each in stage.branches],
        "tools": stage.reachable_tools,
        "requires": stage.requires,
    }
    rows = [stage.name, *(f"{title}: {', '.join(names)}" for title, names in facts.items() if names)]
    return "<br/>".join("".join(c if c.isalnum() or c in " _-:,." else f"#{ord(c)};" for c in row) for row in rows)
