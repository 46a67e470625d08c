"""What stands between a run and a stage: the proofs that it has yet to pass, and the stage's guards."""

from typing import Any

from stepward.definition.graph import Edge, Graph, Proof, Stage
from stepward.errors import Conflict
from stepward.formats import Json
from stepward.journal.state import Run


def unpassed(graph: Graph, run: Run) -> list[Proof]:
    """The proofs whose gate this run has not passed."""
    taken = [edge.split(":", 1) for edge in run.passed]
    return [proof for proof in graph.proofs if not any(proof.passed_by(a, Edge("to", b)) for a, b in taken)]


def require_gates_ahead(graph: Graph, run: Run, stage: str) -> None:
    """Refuse to put a run at `stage` if, from there, it could reach a target without the gate that it still owes."""
    for proof in unpassed(graph, run):
        if not reachable(graph, stage, proof).isdisjoint(graph.guarded_by(proof)):
            raise Conflict("proof_would_break", f"going to {stage!r} would break the proof {proof}")


def reachable(graph: Graph, start: str, proof: Proof | None = None) -> set[str]:
    """The stages that a run can get to from `start`, without passing the proof's gate."""
    seen, waiting = {start}, [start]
    while waiting:
        name = waiting.pop()
        found = {edge.target for edge in graph.by_name[name].edges if not (proof and proof.passed_by(name, edge))}
        waiting += found - seen
        seen |= found
    return seen


def state_field(state: Json, name: str) -> Any:
    """The value at a dotted name. Raises `KeyError`, with the whole name, if it is not set."""
    value: Any = state
    for part in name.split("."):
        if not isinstance(value, dict) or part not in value:
            raise KeyError(name)
        value = value[part]
    return value


def failed_guard(stage: Stage, state: Json) -> str | None:
    """The first field in `requires` that is missing or false."""
    for name in stage.requires:
        try:
            if not state_field(state, name):
                return name
        except KeyError:
            return name
    return None
