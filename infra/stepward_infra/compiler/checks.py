"""The rules that every graph must meet, whichever format it was read from. Each rule is one function."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from stepward.definition.graph import HANDOFF_PREFIX, MAX_DIGRESSION_DEPTH, Claim, Edge, Graph, Stage
from stepward.values.hints import closest, suggest
from stepward_infra.compiler.problems import Code, Place, Problem
from stepward_infra.compiler.prove.claims import ClaimError, check_claim

#: What a workflow, a stage, a branch or a tool may be called.
NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
#: The state machine has groups of states under these names, beside one for each stage.
_RESERVED = ("Start", "Begin", "Resume", "Crashed", "Closing", "Completed", "Ended", "Lost")
#: Suggestions cost a comparison with every stage, so a file of nothing but mistakes gets only so many.
_SUGGESTIONS = 50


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
    claims: dict[Claim, Place] = field(default_factory=dict)
    #: Stages that have exits which could not be read, and have been reported.
    unread: set[str] = field(default_factory=set)
    #: Names that an edge could have meant, besides the graph's stages.
    nearby: list[str] = field(default_factory=list)


def check_graph(graph: Graph, place: Place, sites: Sites, tools: Collection[str] | None) -> list[Problem]:
    """`place` is where the workflow is written. `tools` are the project's, or None outside a project."""
    checks = _Checks(graph, place, sites, tools)
    rules = (
        checks.names,
        checks.unknown_stages,
        checks.unknown_tools,
        checks.unlisted_tools,
        checks.branch_effects,
        checks.node_effects,
        checks.digressions,
        checks.unreachable_stages,
        checks.dead_ends,
        checks.claims,
    )
    return [problem for rule in rules for problem in rule()]


def keyed_stages(graph: Graph) -> Iterator[tuple[str, Stage]]:
    """Each stage by its name, and each branch as "stage.branch"."""
    for stage in graph.stages:
        yield stage.name, stage
        yield from ((f"{stage.name}.{branch.name}", branch) for branch in stage.branches)


class _Checks:
    def __init__(self, graph: Graph, place: Place, sites: Sites, tools: Collection[str] | None) -> None:
        self.graph = graph
        self.place = place
        self.sites = sites
        self.tools = tools
        self.edges = [(stage.name, edge) for stage in graph.stages for edge in stage.edges]
        unknown = list(dict.fromkeys(edge.target for _, edge in self.edges if edge.target not in graph.by_name))
        #: What each misspelt target probably means. Later rules follow it, so that one slip is one problem.
        self.meant = {name: closest(name, [*graph.by_name, *sites.nearby]) for name in unknown[:_SUGGESTIONS]}

    def at(self, key: str) -> Place:
        return self.graph.locations.get(key) or self.graph.locations.get(key.partition(".")[0], self.place)

    def at_edge(self, stage: str, edge: Edge) -> Place:
        return self.sites.edges.get((stage, edge)) or self.at(stage)

    def target(self, edge: Edge) -> str | None:
        name = self.meant.get(edge.target, edge.target)
        return name if name in self.graph.by_name else None

    def names(self) -> Iterator[Problem]:
        fix = "use at most 64 ASCII letters, digits, underscores and hyphens"
        if not NAME.fullmatch(self.graph.name):
            yield Problem(Code.BAD_NAME, *self.place, f"a workflow cannot be called {self.graph.name!r}", fix)
        seen = set()
        for key, stage in keyed_stages(self.graph):
            if not NAME.fullmatch(stage.name):
                yield Problem(Code.BAD_NAME, *self.at(key), f"a stage cannot be called {stage.name!r}", fix)
            elif key in _RESERVED:
                yield Problem(
                    Code.BAD_NAME, *self.at(key), f"the state machine uses the name {key!r}", "write it in lower case"
                )
            if key in seen:
                yield Problem(Code.DUPLICATE, *self.at(key), f"{key!r} is there twice", "give each its own name")
            seen.add(key)
            for tool in stage.tools:
                if not NAME.fullmatch(tool) or tool.startswith(HANDOFF_PREFIX):
                    place = self.sites.tools.get((key, tool)) or self.at(key)
                    yield Problem(
                        Code.BAD_NAME,
                        *place,
                        f"a tool cannot be called {tool!r}",
                        f"{fix}, and do not start with {HANDOFF_PREFIX!r}",
                    )
        for name, edge in self.edges:
            if edge.kind == "handoff" and len(HANDOFF_PREFIX + edge.target) > 64:
                message = f"stage {name!r} hands off to {edge.target!r}, which is too long a name for a model's tool"
                yield Problem(
                    Code.BAD_NAME,
                    *self.at_edge(name, edge),
                    message,
                    f"use at most {64 - len(HANDOFF_PREFIX)} characters",
                )

    def unknown_stages(self) -> Iterator[Problem]:
        for name, edge in self.edges:
            if edge.target not in self.graph.by_name:
                meant = self.meant.get(edge.target)
                fix = f"did you mean {meant!r}?" if meant else "declare it, or name a stage of this workflow"
                message = f"stage {name!r} leads to unknown stage {edge.target!r}"
                yield Problem(Code.UNKNOWN_STAGE, *self.at_edge(name, edge), message, fix)
        if self.graph.initial and self.graph.initial not in self.graph.by_name:
            fix = suggest(self.graph.initial, self.graph.by_name, "name a stage of this workflow")
            yield Problem(Code.UNKNOWN_STAGE, *self.place, f"the initial stage {self.graph.initial!r} is unknown", fix)

    def unknown_tools(self) -> Iterator[Problem]:
        for key, stage in keyed_stages(self.graph):
            for tool in stage.tools:
                if self.tools is not None and tool not in self.tools:
                    fix = suggest(tool, self.tools, "declare it with @tool in functions/tools/")
                    place = self.sites.tools.get((key, tool)) or self.at(key)
                    yield Problem(Code.UNKNOWN_TOOL, *place, f"stage {key!r} lists unknown tool {tool!r}", fix)

    def unlisted_tools(self) -> Iterator[Problem]:
        for (name, tool), place in self.sites.calls.items():
            listed = self.graph.by_name[name].tools
            if tool not in listed:
                fix = f"add {tool!r} to the stage's `tools`"
                if self.tools is None or tool not in self.tools:
                    fix = suggest(tool, listed, fix)
                yield Problem(
                    Code.UNLISTED_TOOL, *place, f"stage {name!r} calls tool {tool!r} but does not list it", fix
                )

    def branch_effects(self) -> Iterator[Problem]:
        writers = {tool.name for tool in self.graph.tools if tool.effect != "read" and tool.name in (self.tools or ())}
        for key, stage in keyed_stages(self.graph):
            for tool in stage.tools if key != stage.name else ():
                if tool in writers:
                    message = f"branch {key!r} lists {tool!r}, which has effects"
                    fix = 'branches get only effect="read" tools, so call it from a later stage'
                    yield Problem(Code.BAD_BRANCH, *(self.sites.tools.get((key, tool)) or self.at(key)), message, fix)

    def node_effects(self) -> Iterator[Problem]:
        """A runbook's move can be tried many times, and a model may repeat what a hook has done."""
        writers = {tool.name for tool in self.graph.tools if tool.effect != "read" and tool.name in (self.tools or ())}
        for (name, tool), place in self.sites.calls.items():
            if tool in writers and (name, tool) in self.sites.checks:
                message = f"node {name!r} calls {tool!r}, which has effects, in a move that may be tried many times"
                fix = 'use a tool with effect="read", or call this one in an `in_hook`'
                yield Problem(Code.EFFECT_IN_CHECK, *self.sites.checks[name, tool], message, fix)
            elif tool in writers and (self.graph.by_name[name].node or {}).get("worker") == "model":
                message = f"the `in_hook` of node {name!r} calls {tool!r}, and the model there could repeat it"
                yield Problem(Code.EFFECT_IN_CHECK, *place, message, "give the hook a node of its own")

    def digressions(self) -> Iterator[Problem]:
        """With no ordinary way out of a digression, a pop can only return to where the run has already been."""
        children = {self.target(edge) for _, edge in self.edges if edge.kind == "digress"}
        popping = {stage.name for stage in self.graph.stages if "pop" in stage.endings}
        for name, edge in self.edges:
            if name in children and edge.kind in ("to", "handoff"):
                message = f"stage {name!r} is a digression, but leads on to {edge.target!r}"
                fix = "a digression pops, ends the run or takes a fallback edge"
                yield Problem(Code.BAD_DIGRESSION, *self.at_edge(name, edge), message, fix)
            if edge.target in popping and edge.kind != "digress":
                message = f"stage {name!r} leads to {edge.target!r}, which would pop with nowhere to return to"
                fix = "reach it only through `digressions=`, or declare a second stage"
                yield Problem(Code.BAD_DIGRESSION, *self.at_edge(name, edge), message, fix)
        for stage in self.graph.stages:
            if stage.name == self.graph.initial and stage.name in popping:
                message = f"the initial stage {stage.name!r} would pop with nowhere to return to"
                yield Problem(Code.BAD_DIGRESSION, *self.at(stage.name), message, "only a digression can pop")
            if stage.name in children and (stage.chat or stage.branches):
                message = (
                    f"stage {stage.name!r} is a digression, so it cannot be a {'chat' if stage.chat else 'Parallel'}"
                )
                yield Problem(
                    Code.BAD_DIGRESSION, *self.at(stage.name), message, "use a @stage, or an Agent that answers once"
                )

    def unreachable_stages(self) -> Iterator[Problem]:
        if self.graph.initial not in self.graph.by_name:
            return
        walk = [(self.graph.initial, 0)]
        seen = set(walk)
        for name, depth in walk:  # grows as it is walked
            for edge in self.graph.by_name[name].edges:
                target, deeper = self.target(edge), depth + 1 if edge.kind == "digress" else 0
                if target and deeper <= MAX_DIGRESSION_DEPTH and (target, deeper) not in seen:
                    seen.add((target, deeper))
                    walk.append((target, deeper))
        reached = {name for name, _ in walk}
        if not reached.isdisjoint(self.sites.unread):  # an exit that could not be read may lead anywhere
            return
        too_deep = {edge.target for name, edge in self.edges if name in reached}
        for name in self.graph.by_name:
            if name not in reached:
                fix = (
                    f"digressions nest at most {MAX_DIGRESSION_DEPTH} deep"
                    if name in too_deep
                    else "add an edge to it, or remove it"
                )
                message = f"stage {name!r} is unreachable from {self.graph.initial!r}"
                yield Problem(Code.UNREACHABLE, *self.at(name), message, fix)

    def dead_ends(self) -> Iterator[Problem]:
        """A digression comes back, so it is no way to an ending for the stage that it left."""
        sources: dict[str | None, list[str]] = {}
        for name, edge in self.edges:
            if edge.kind != "digress":
                sources.setdefault(self.target(edge), []).append(name)
        walk = [stage.name for stage in self.graph.stages if stage.endings or stage.name in self.sites.unread]
        walk += sources.get(None, [])
        ends = set(walk)
        for name in walk:  # grows as it is walked
            fresh = set(sources.get(name, ())) - ends
            ends |= fresh
            walk += fresh
        for name in self.graph.by_name:
            if name not in ends:
                fix = "return Transition.complete, .reject or .fail, or lead to a stage that ends the run"
                if self.graph.by_name[name].kind == "node":
                    fix = "add an edge towards a node that has no edge out"
                yield Problem(Code.NO_ENDING, *self.at(name), f"stage {name!r} cannot reach an ending", fix)

    def claims(self) -> Iterator[Problem]:
        for claim in self.graph.proofs:
            if claim.gate not in self.sites.unread:
                try:
                    check_claim(self.graph, claim)
                except ClaimError as error:
                    yield error.at(self.sites.claims.get(claim, self.place))
