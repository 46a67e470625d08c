"""Whether a run can have an `After`'s evidence by the time that it comes to a tool which needs it."""

from collections.abc import Iterator
from functools import cache

from stepward.definition.graph import Graph
from stepward.invariants import After
from stepward_infra.compiler.invariants.policy import Policy
from stepward_infra.compiler.problems import Code, Problem
from stepward_infra.compiler.walks import reachable

#: A stage, and a tool that it lists.
Use = tuple[str, str]


def check_evidence(policy: Policy, graph: Graph) -> Iterator[Problem]:
    afters = [each for each in policy.invariants if isinstance(each, After) and each.evidence in policy.tools]
    listed = [(stage.name, tool) for stage in graph.stages for tool in stage.reachable_tools]
    earlier = cache(lambda stage: _earlier(graph, stage))

    def lacking(use: Use, among: set[Use]) -> list[After]:
        stage, tool = use
        binding = (after for after in afters if tool in after.tools)
        return [after for after in binding if all((each, after.evidence) not in among for each in earlier(stage))]

    possible: set[Use] = set()
    # Grown from nothing, so that no call can rest on itself. A person can let one through without its evidence.
    while fresh := {use for use in set(listed) - possible if all(each.asks for each in lacking(use, possible))}:
        possible |= fresh
    for stage, tool in listed:
        for after in lacking((stage, tool), possible):
            message = f"needs {after.evidence!r} before {tool!r} in stage {stage!r} of workflow {graph.name!r}"
            if after in lacking((stage, tool), set(listed)):
                why, fix = "no stage on the way lists it", f"list it in {stage!r}, or in a stage that leads there"
            else:
                why, fix = "it needs evidence that it cannot have", "let some tool be called first, with no `After`"
            yield policy.problem(Code.NO_EVIDENCE, after, f"{message}, but {why}", fix)


def _earlier(graph: Graph, name: str) -> list[str]:
    """The stage, those that lead to it, and the digressions that come back to any of them."""
    sources: dict[str, list[str]] = {}
    for stage in graph.stages:
        for edge in stage.edges:
            sources.setdefault(edge.target, []).append(stage.name)

    def asides(caller: str) -> list[str]:
        return [each for each in graph.by_name[caller].targets("digress") if "pop" in graph.by_name[each].endings]

    return reachable(reachable([name], lambda each: sources.get(each, ())), asides)
