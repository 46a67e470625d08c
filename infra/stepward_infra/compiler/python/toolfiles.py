"""Reads the `@tool` declarations in `functions/tools/`."""

import ast
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from stepward.definition.graph import ToolInfo
from stepward.tools import as_written, misnamed
from stepward_infra.compiler.problems import Code, Problem
from stepward_infra.compiler.python.expressions import Evaluator
from stepward_infra.compiler.python.options import read_options
from stepward_infra.compiler.python.values import Function, Module
from stepward_infra.compiler.undos import unfit_undo

_IMPORT = re.compile(r"from\s+[\w.]*tools\b")


@dataclass(frozen=True)
class ToolSource:
    #: Such as "functions.tools.orders".
    module: str
    path: Path
    info: ToolInfo
    #: What the module calls it.
    function: str
    line: int = 0


def read_tools(modules: list[Module], problems: list[Problem]) -> dict[str, ToolSource]:
    tools: dict[str, ToolSource] = {}
    first: dict[str, Function] = {}
    for module in modules:
        for function in (each for each in module.functions if each.is_tool):
            name, own, place = function.tool_name, function.node.name, module.at(function.node)
            if name in first:
                file, line = first[name].module.at(first[name].node)
                message = f"tool {name!r} is also defined at {file}:{line}"
                problems.append(Problem(Code.DUPLICATE, *place, message, "rename or remove one"))
                continue
            first[name] = function
            rebound = sum(each.tool_name == name and each.is_tool for each in module.functions) > 1
            if module.names.get(own) is not function and not rebound:
                message = f"tool {name!r} is inside a block or a class, or is replaced later"
                problems.append(Problem(Code.OPAQUE_DEFINITION, *place, message, "define it once, at the top level"))
            declared = function.declared_tool
            if not (declared and declared.options.get("name") is not None) and (fix := misnamed(own)):
                problems.append(Problem(Code.BAD_NAME, *place, f"a tool cannot be called {own!r}", fix))
            options = read_options(declared, f"tool {name!r}", problems) if declared else {}
            info = ToolInfo(**{**options, "name": name})
            tools[name] = ToolSource(module.name, module.path, info, own, function.node.lineno)
    infos = {name: source.info for name, source in tools.items()}
    for name, info in infos.items():
        place = first[name].module.at(first[name].node)
        problems += [Problem(Code.BAD_UNDO, *place, *fault) for fault in unfit_undo(info, infos)]
    return dict(sorted(tools.items()))


def direct_calls(tools: dict[str, ToolSource], tool_modules: list[Module], others: list[Module]) -> Iterator[Problem]:
    """Code that would run a tool's function itself, with no policy, no approval and no record."""
    named = {source.function: name for name, source in tools.items()}
    for module in (each for each in others if each not in tool_modules and _IMPORT.search(each.source)):
        for node in _nodes(module):
            if isinstance(node, ast.ImportFrom) and ".tools" in f".{node.module}":
                for name in (named[alias.name] for alias in node.names if alias.name in named):
                    fix = f"list it as {name!r}, and call it with `await {as_written(name)}(...)`"
                    yield Problem(Code.DIRECT_CALL, *module.at(node), f"tool {name!r} is imported", fix)
    for module in tool_modules:
        for node in _nodes(module):
            callee = Evaluator(module).reference(node.func) if isinstance(node, ast.Call) else None
            name = callee.tool_name if isinstance(callee, Function) and callee.is_tool else ""
            if name in tools and tools[name].info.is_guarded:
                fix = "have the model or a stage ask for it, so that policy judges the call"
                yield Problem(Code.DIRECT_CALL, *module.at(node), f"tool {name!r} is called directly", fix)


def _nodes(module: Module) -> Iterable[ast.AST]:
    return () if module.problems else ast.walk(ast.parse(module.source))
