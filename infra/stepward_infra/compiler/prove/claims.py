"""Reads claims, and refuses those that would hold only because they say nothing."""

import re

from stepward.definition.graph import Graph, Proof
from stepward.errors import DefinitionError
from stepward.values.hints import suggest
from stepward_infra.compiler.problems import Code, Place, Problem

_NAME = r"[\w-]+"
_CLAIM = re.compile(rf"({_NAME})\s*(?::\s*({_NAME})\s*)?->\s*\[\s*({_NAME}(?:\s*,\s*{_NAME})*)\s*(?:,\s*)?\]")


class ClaimError(DefinitionError):
    """A claim can be neither proven nor disproven."""

    def __init__(self, message: str, fix: str, code: Code = Code.EMPTY_CLAIM) -> None:
        super().__init__(message, fix, code)
        self.message, self.fix, self.code = message, fix, code

    def __str__(self) -> str:
        return f"{self.message}; {self.fix}"

    def at(self, place: Place) -> Problem:
        return Problem(self.code, *place, self.message, self.fix)


def parse_claim(text: str) -> Proof:
    match = _CLAIM.fullmatch(text.strip())
    if not match:
        fix = 'write "gate -> [target, ...]" or "gate:next -> [target, ...]"'
        raise ClaimError(f"{text!r} is not a claim", fix, Code.MALFORMED_CLAIM)
    return Proof(match[1], tuple(dict.fromkeys(name.strip() for name in match[3].split(","))), match[2])


def check_claim(graph: Graph, claim: Proof) -> None:
    """Raise `ClaimError` unless each name in the claim stands for something in the graph."""
    subject = f"claim '{claim}'"
    if claim.gate not in graph.by_name:
        fix = suggest(claim.gate, graph.by_name, f"a gate is a stage of workflow {graph.name!r}")
        raise ClaimError(f"{subject} names unknown stage {claim.gate!r}", fix)
    exits = graph.by_name[claim.gate].targets("to")
    if claim.next is not None and claim.next not in exits:
        fix = f"its ordinary exits lead to {', '.join(exits)}" if exits else "it has no Transition.to and no `then`"
        raise ClaimError(
            f"{subject}: {claim.gate!r} has no ordinary edge to {claim.next!r}", suggest(claim.next, exits, fix)
        )
    if not claim.targets:
        raise ClaimError(f"{subject} has no target", "name a stage or a tool", Code.MALFORMED_CLAIM)
    if claim.gate in claim.targets:
        raise ClaimError(f"{subject} has its gate as a target", "a stage cannot guard itself, so name what follows it")
    tools = {tool.name for tool in graph.tools}
    for target in claim.targets:
        if target not in graph.by_name and target not in tools:
            fix = suggest(target, [*graph.by_name, *sorted(tools)], "name a stage, or a tool that a stage lists")
            raise ClaimError(f"{subject} names {target!r}, which no stage of {graph.name!r} is called or lists", fix)
