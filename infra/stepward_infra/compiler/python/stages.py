"""Turns one declaration (`@stage`, `Agent`, `Parallel` or `ForEach`) into a stage of the graph."""

import ast
from dataclasses import dataclass, field, fields, replace
from typing import Any

from stepward.definition.graph import CONTINUABLE, FALLBACKS, Edge, Stage
from stepward.values.hints import suggest
from stepward_infra.compiler.definition import Sites
from stepward_infra.compiler.problems import Code, Place, Problem
from stepward_infra.compiler.python.bodies import TRANSPARENT, Body, read_body
from stepward_infra.compiler.python.options import Unfit, defaults, read_options, text, unfit_option
from stepward_infra.compiler.python.source import Sources
from stepward_infra.compiler.python.values import (
    STAGE,
    STAGE_KINDS,
    UNKNOWN,
    Class,
    Declared,
    External,
    Function,
    Unknown,
)

_EDGE_OPTIONS = {"then": "to", "handoffs": "handoff", "digressions": "digress", **{name: name for name in FALLBACKS}}
_NEED_COLLECT: tuple[str, ...] = ("digressions", "on_refusal", "on_breach", "allow_slot_overrides")
_NEED_COLLECT += ("questions", "templates", "phrasing", "extractor")
_NOT_ON_BRANCHES = ("initial", "requires", "max_visits", "chat", "save_as", *_EDGE_OPTIONS)
#: For each kind that has branches: the option that gives them, and what that takes.
_BRANCH_OPTIONS = {"parallel": ("branches", "a list of one or more agents"), "each": ("agent", "an Agent")}
#: Options that the graph holds under the same name.
_COPIED = [each.name for each in fields(Stage) if each.name not in ("instructions", "branches")]


@dataclass
class Part:
    """A stage or a branch, with what it was read from."""

    declared: Declared
    options: dict[str, Any]
    stage: Stage
    branches: list["Part"] = field(default_factory=list)


def named_targets(declared: Declared) -> list[str]:
    """The stages that a declaration's options lead to, as far as they can be read."""
    values = [declared.options.get(option) for option in _EDGE_OPTIONS]
    names = [each for value in values for each in (value if isinstance(value, list | tuple) else [value])]
    return [name for name in names if isinstance(name, str)]


def branches_of(declared: Declared) -> list[Declared]:
    branches = [declared.options.get("agent")] if declared.kind == "ForEach" else declared.options.get("branches")
    return [each for each in branches if isinstance(each, Declared)] if isinstance(branches, list | tuple) else []


class StageReader:
    """Reads the stages of one workflow, which is the class `owner` unless it is made of top-level agents."""

    def __init__(self, sources: Sources, owner: Class | None) -> None:
        self.sources = sources
        self.owner = owner
        self.sites = Sites()
        self.problems: list[Problem] = []
        self.bodies: dict[str, Body] = {}

    def read(self, name: str, declared: Declared, *, is_branch: bool = False) -> Part:
        subject = f"{'branch' if is_branch else 'stage'} {name!r}"
        options = read_options(declared, subject, self.problems)
        kind = STAGE_KINDS.get(declared.kind, "code" if options.get("collect") is None else "collect")
        if is_branch:
            self._restrict_branch(subject, declared, options)
        self._check_until(subject, declared, options)
        edges, continues = self._edges(name, declared, options)
        self.sites.tools |= {(name, tool): declared.at("tools") for tool in options.get("tools", ())}
        endings = set() if options.get("then") else {"completed"}
        if declared.body:
            endings = self._read_body(name, declared, declared.body, options, edges)
        budget = self._budget(subject, declared, options)
        branches = self._branches(name, declared) if kind in _BRANCH_OPTIONS else []
        body = self.bodies.get(name, Body())
        stage = Stage(
            name=name.rpartition(".")[2],
            kind=kind,
            edges=tuple(sorted(edges)),
            endings=tuple(sorted(endings)),
            continues=continues,
            instructions=self._instructions(subject, declared),
            budget_tokens=budget["tokens"],
            budget_tool_calls=budget["tool_calls"],
            branches=tuple(branch.stage for branch in branches),
            has_reducer=options.get("reduce") is not None,
            signals=tuple(sorted({wait.name for wait in body.waits})),
            undoes=body.undo is not None,
            **{option: options[option] for option in _COPIED if not isinstance(options.get(option, UNKNOWN), Unknown)},
        )
        return Part(declared, options, stage, branches)

    def _refuse(self, code: Code, place: Place, message: str, fix: str) -> None:
        self.problems.append(Problem(code, *place, message, fix))

    def _check_until(self, subject: str, declared: Declared, options: dict[str, Any]) -> None:
        for tool in options.get("until", ()):
            if tool not in options["tools"]:
                message = f"{subject} ends on tool {tool!r} but does not list it"
                fix = suggest(tool, options["tools"], f"add {tool!r} to its `tools`")
                self._refuse(Code.UNLISTED_TOOL, declared.at("until"), message, fix)
        if options.get("until") and options["output"] is not None:
            fix = "remove `output`: the tool's result is the answer"
            self._refuse(Code.BAD_OPTION, declared.at("output"), f"{subject} has both `until` and `output`", fix)

    def _edges(self, name: str, declared: Declared, options: dict[str, Any]) -> tuple[set[Edge], tuple[str, ...]]:
        edges, continues = set(), []
        for option, kind in _EDGE_OPTIONS.items():
            if not (value := options.get(option)):
                continue
            if value == "continue" and declared.kind == "Agent" and option in CONTINUABLE:
                continues.append(option)
            elif value == "continue":
                fix = f'name a stage: only an agent can "continue", and only after {", ".join(CONTINUABLE)}'
                self._refuse(
                    Code.BAD_OPTION, declared.at(option), f"stage {name!r} cannot continue after {option}", fix
                )
            else:
                for target in (value,) if isinstance(value, str) else value:
                    edges.add(Edge(kind, target))
                    self.sites.edges[name, Edge(kind, target)] = declared.at(option)
        return edges, tuple(continues)

    def _read_body(
        self, name: str, declared: Declared, method: Function, options: dict[str, Any], edges: set[Edge]
    ) -> set[str]:
        """Add the body's edges, and return its endings."""
        for option in _NEED_COLLECT:
            if options[option] and options["collect"] is None:
                message = f"stage {name!r} sets `{option}` but collects nothing"
                self._refuse(Code.BAD_OPTION, declared.at(option), message, "add `collect=`, or remove the option")
        self._check_method(name, declared, method)
        assert self.owner  # a method outside a class is refused before it gets here
        body = read_body(self.sources, self.owner, name, method)
        self.problems += body.problems
        self.bodies[name] = body
        if body.problems:
            self.sites.unread.add(name)
        if body.undo:
            self.sites.undos[name] = body.undo
        self.sites.calls |= {(name, tool): place for tool, place in body.tools.items()}
        for (_, target), place in body.exits.items():
            if target is not None:
                edges.add(Edge("to", target))
                self.sites.edges[name, Edge("to", target)] = place
        return {kind for kind, target in body.exits if target is None}

    def _check_method(self, name: str, declared: Declared, method: Function) -> None:
        node, place = method.node, method.module.at(method.node)
        args = node.args
        if STAGE in method.decorators:
            self._refuse(Code.BAD_METHOD, declared.at(), f"stage {name!r} has a bare @stage", "write `@stage()`")
        if sum(not (isinstance(each, External) and each in TRANSPARENT) for each in method.decorators) > 1:
            message = f"stage {name!r} has another decorator, which could change what it returns"
            self._refuse(Code.BAD_METHOD, place, message, "leave only @stage, and call the shared code from the body")
        if not isinstance(node, ast.AsyncFunctionDef):
            self._refuse(Code.BAD_METHOD, place, f"stage {name!r} is not async", f"write `async def {name}(self)`")
        if len(args.posonlyargs + args.args) != 1 or args.kwonlyargs:
            fix = f"write `async def {name}(self)`, and read what it needs from `self`"
            self._refuse(Code.BAD_METHOD, place, f"stage {name!r} must take `self` and nothing else", fix)

    def _instructions(self, subject: str, declared: Declared) -> str:
        value = declared.options.get("instructions", "")
        if isinstance(value, Unknown | External):
            return declared.module.text(declared.nodes["instructions"])
        try:
            return text(value)
        except Unfit as unfit:
            self.problems.append(unfit_option(declared, subject, "instructions", str(unfit)))
            return ""

    def _budget(self, subject: str, declared: Declared, options: dict[str, Any]) -> dict[str, Any]:
        budget = options.get("budget")
        if isinstance(budget, Declared) and budget.kind == "Budget":
            return read_options(budget, f"the budget of {subject}", self.problems)
        if budget is not None:
            self.problems.append(unfit_option(declared, subject, "budget", "Budget(tokens=, tool_calls=)"))
        return defaults("Budget")

    def _branches(self, name: str, declared: Declared) -> list[Part]:
        (option, expected), agents = _BRANCH_OPTIONS[STAGE_KINDS[declared.kind]], branches_of(declared)
        if option not in declared.options:
            return []
        is_whole = agents and (option == "agent" or agents == list(declared.options[option]))
        if not is_whole or any(each.kind != "Agent" for each in agents):
            self.problems.append(unfit_option(declared, f"stage {name!r}", option, expected))
            return []
        names = (each.name or (option if option == "agent" else index) for index, each in enumerate(agents))
        return [self.read(f"{name}.{own}", each, is_branch=True) for own, each in zip(names, agents, strict=True)]

    def _restrict_branch(self, subject: str, declared: Declared, options: dict[str, Any]) -> None:
        for option, default in defaults("Agent").items():
            if option in _NOT_ON_BRANCHES and options[option] not in (default, "continue"):
                fix = "remove it: a branch only answers, and its stage decides where the run goes and what is saved"
                self._refuse(Code.BAD_BRANCH, declared.at(option), f"{subject} sets `{option}`", fix)
                options[option] = default


def apply_incoming_edges(parts: dict[str, Part]) -> None:
    """Fill in what depends on how other stages lead to each one."""
    offered = {(edge.kind, edge.target) for part in parts.values() for edge in part.stage.edges}
    for name, part in parts.items():
        is_digression = ("digress", name) in offered
        if is_digression and part.stage.kind == "agent" and part.stage.endings:
            part.stage = replace(part.stage, endings=("pop",))
        # Only where a model is shown it, so that editing any other docstring leaves the definition's hash alone.
        if (is_digression or ("handoff", name) in offered) and part.declared.body and not part.stage.description:
            summary = (ast.get_docstring(part.declared.body.node) or "").partition("\n\n")[0]
            part.stage = replace(part.stage, description=" ".join(summary.encode(errors="ignore").decode().split()))
