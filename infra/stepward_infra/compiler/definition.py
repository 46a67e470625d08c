"""What the reader of any format hands to the checks: a graph, and where its parts are written."""

from dataclasses import dataclass, field

from stepward.definition.graph import Edge, Graph, Proof
from stepward_infra.compiler.problems import Place, Problem


@dataclass
class Sites:
    """Where the parts of a workflow are written. All of it is optional: a stage's own line stands in.

    A branch is keyed as "stage.branch".
    """

    edges: dict[tuple[str, Edge], Place] = field(default_factory=dict)
    #: Each tool that a stage lists, and each that its body calls.
    tools: dict[tuple[str, str], Place] = field(default_factory=dict)
    calls: dict[tuple[str, str], Place] = field(default_factory=dict)
    #: Each tool that a runbook's node calls during a move.
    checks: dict[tuple[str, str], Place] = field(default_factory=dict)
    #: Each stage's call of `self.undo`.
    undos: dict[str, Place] = field(default_factory=dict)
    claims: dict[Proof, Place] = field(default_factory=dict)
    #: Stages that have exits which could not be read, and have been reported.
    unread: set[str] = field(default_factory=set)
    #: Names that an edge could have meant, besides the graph's stages.
    nearby: list[str] = field(default_factory=list)


@dataclass
class Definition:
    """A workflow as it was read, with what was found wrong on the way."""

    graph: Graph
    place: Place
    sites: Sites
    problems: list[Problem]

    def at(self, key: str) -> Place:
        """Where a stage or a branch is written, or else the nearest thing that holds it."""
        return self.graph.locations.get(key) or self.graph.locations.get(key.partition(".")[0], self.place)
