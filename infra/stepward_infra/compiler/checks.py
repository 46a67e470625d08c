"""The rules that every graph must meet, whichever format it was read from. Each rule is one function."""

import re
from collections.abc import Collection, Iterator

from stepward.definition.graph import HANDOFF_PREFIX, MAX_DIGRESSION_DEPTH, ON_CANCEL, Edge
from stepward.values.hints import closest, suggest
from stepward_infra.compiler.definition import Definition
from stepward_infra.compiler.problems import Code, Place, Problem
from stepward_infra.compiler.prove.claims import ClaimError, check_claim
from stepward_infra.compiler.walks import reachable

#: What a workflow, a stage, a branch or a tool may be called.
NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
#: The state machine has groups of states under these names, beside one for each stage.
_RESERVED = ("Start", "Begin", "Resume", "Crashed", "Closing", "Completed", "Ended", "Lost")
#: Suggestions cost a comparison with every stage, so a file of nothing but mistakes gets only so many.
_SUGGESTIONS = 50


def check_graph(definition: Definition, tools: Collection[str] | None) -> list[Problem]:
    """`tools` are the project's, or None outside a project."""
    checks = _Checks(definition, tools)
    rules = (
        checks.names,
        checks.hidden_tools,
        checks.unknown_stages,
        checks.unknown_tools,
        checks.unlisted_tools,
        checks.branch_effects,
        checks.node_effects,
        checks.unlisted_undos,
        checks.digressions,
        checks.unreachable_stages,
        checks.dead_ends,
        checks.claims,
    )
    return [problem for rule in rules for problem in rule()]


class _Checks:
    def __init__(self, definition: Definition, tools: Collection[str] | None) -> None:
        self.graph = graph = definition.graph
        self.place, self.sites, self.at = definition.place, definition.sites, definition.at
        self.tools = tools
        self.with_effects = {tool.name for tool in graph.tools if tool.effect != "read" and tool.name in (tools or ())}
        self.edges = [(stage.name, edge) for stage in graph.stages for edge in stage.edges]
        unknown = list(dict.fromkeys(edge.target for _, edge in self.edges if edge.target not in graph.by_name))
        #: What each misspelt target probably means. Later rules follow it, so that one slip is one problem.
        self.meant = {name: closest(name, [*graph.by_name, *self.sites.nearby]) for name in unknown[:_SUGGESTIONS]}

    def at_tool(self, key: str, tool: str) -> Place:
        return self.sites.tools.get((key, tool)) or self.at(key)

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
        for key, stage in self.graph.lanes:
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
                if not NAME.fullmatch(tool):
                    yield Problem(Code.BAD_NAME, *self.at_tool(key, tool), f"a tool cannot be called {tool!r}", fix)
        for name, edge in self.edges:
            if edge.kind == "handoff" and len(HANDOFF_PREFIX + edge.target) > 64:
                message = f"stage {name!r} hands off to {edge.target!r}, which is too long a name for a model's tool"
                fix = f"use at most {64 - len(HANDOFF_PREFIX)} characters"
                yield Problem(Code.BAD_NAME, *self.at_edge(name, edge), message, fix)

    def hidden_tools(self) -> Iterator[Problem]:
        """A model asks for a handoff, or for a runbook's move, as it asks for a tool."""
        for key, stage in self.graph.lanes:
            for target in (*stage.targets("handoff"), *(stage.node["exits"] if stage.node else ())):
                if (tool := HANDOFF_PREFIX + target) in stage.tools:
                    message = f"stage {key!r} lists {tool!r}, which is also the name of its way to {target!r}"
                    yield Problem(Code.DUPLICATE, *self.at_tool(key, tool), message, "rename the tool, or that stage")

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
        for key, stage in self.graph.lanes:
            for tool in stage.tools:
                if self.tools is not None and tool not in self.tools:
                    fix = suggest(tool, self.tools, "declare it with @tool in functions/tools/")
                    place = self.at_tool(key, tool)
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
        for key, stage in self.graph.lanes:
            for tool in stage.tools if key != stage.name else ():
                if tool in self.with_effects:
                    message = f"branch {key!r} lists {tool!r}, which has effects"
                    fix = 'branches get only effect="read" tools, so call it from a later stage'
                    yield Problem(Code.BAD_BRANCH, *self.at_tool(key, tool), message, fix)

    def node_effects(self) -> Iterator[Problem]:
        """A runbook's move can be tried many times, and a model may repeat what a hook has done."""
        for (name, tool), place in self.sites.calls.items():
            if tool in self.with_effects and (name, tool) in self.sites.checks:
                message = f"node {name!r} calls {tool!r}, which has effects, in a move that may be tried many times"
                fix = 'use a tool with effect="read", or call this one in an `in_hook`'
                yield Problem(Code.EFFECT_IN_CHECK, *self.sites.checks[name, tool], message, fix)
            elif tool in self.with_effects and "worker" in (self.graph.by_name[name].node or {}):
                message = f"the `in_hook` of node {name!r} calls {tool!r}, and the model there could repeat it"
                yield Problem(Code.EFFECT_IN_CHECK, *place, message, "give the hook a node of its own")

    def unlisted_undos(self) -> Iterator[Problem]:
        sources: dict[str, list[str]] = {}
        for name, edge in self.edges:
            sources.setdefault(edge.target, []).append(name)
            if edge.kind == "digress" and edge.target in self.graph.by_name:  # which comes back
                sources.setdefault(name, []).append(edge.target)
        for name, place in self.sites.undos.items():
            earlier = reachable([name], lambda each: sources.get(each, ()))
            for tool in dict.fromkeys(tool for each in earlier for tool in self.graph.by_name[each].tools):
                undo, listed = self.graph.undo_of(tool), self.graph.by_name[name].tools
                if undo and undo not in listed and undo in (self.tools or ()):
                    message = f"stage {name!r} may have to undo {tool!r}, but does not list {undo!r}"
                    yield Problem(Code.UNLISTED_TOOL, *place, message, f"add {undo!r} to the stage's `tools`")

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
                kind = "chat" if stage.chat else "ForEach" if stage.items else "Parallel"
                fix = "use a @stage, or an Agent that answers once"
                message = f"stage {stage.name!r} is a digression, so it cannot be a {kind}"
                yield Problem(Code.BAD_DIGRESSION, *self.at(stage.name), message, fix)

    def unreachable_stages(self) -> Iterator[Problem]:
        if self.graph.initial not in self.graph.by_name:
            return

        def onward(visit: tuple[str, int]) -> Iterator[tuple[str, int]]:
            """A visit is a stage, and how many digressions deep it is."""
            name, depth = visit
            for edge in self.graph.by_name[name].edges:
                target, deeper = self.target(edge), depth + 1 if edge.kind == "digress" else 0
                if target and deeper <= MAX_DIGRESSION_DEPTH:
                    yield target, deeper

        reached = {name for name, _ in reachable([(self.graph.initial, 0)], onward)}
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
            if edge.kind not in ("digress", ON_CANCEL):
                sources.setdefault(self.target(edge), []).append(name)
        last = [stage.name for stage in self.graph.stages if stage.endings or stage.name in self.sites.unread]
        ends = set(reachable([*last, *sources.get(None, ())], lambda name: sources.get(name, ())))
        for name in self.graph.by_name:
            if name not in ends:
                fix = "return Transition.complete, .reject or .fail, or lead to a stage that ends the run"
                if self.graph.by_name[name].node:
                    fix = "add an edge towards a node that has no edge out"
                yield Problem(Code.NO_ENDING, *self.at(name), f"stage {name!r} cannot reach an ending", fix)

    def claims(self) -> Iterator[Problem]:
        for claim in self.graph.proofs:
            if claim.gate not in self.sites.unread:
                try:
                    check_claim(self.graph, claim)
                except ClaimError as error:
                    yield error.at(self.sites.claims.get(claim, self.place))
