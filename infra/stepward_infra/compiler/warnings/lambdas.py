"""What would fail only once it is deployed, or once a run gets that far."""

import ast
from collections.abc import Iterator

from stepward_infra.compiler.definition import Definition
from stepward_infra.compiler.problems import Code, Problem
from stepward_infra.compiler.project import Project
from stepward_infra.compiler.python.expressions import Evaluator
from stepward_infra.compiler.python.values import Function


def handed_on_tools(project: Project) -> Iterator[Problem]:
    """As in `pool.map(refund, orders)`. A plain call is an error."""
    for function in (each for module in project.tool_modules for each in module.functions):
        calls = (each for each in ast.walk(function.node) if isinstance(each, ast.Call))
        passed = {each for call in calls for each in (*call.args, *(keyword.value for keyword in call.keywords))}
        for node, found in Evaluator(function.module).references(function.node):
            tool = project.tools.get(found.tool_name) if isinstance(found, Function) and found.is_tool else None
            if tool and node in passed and tool.info.is_guarded:
                message = f"tool {tool.info.name!r} is handed to other code, and during a run it refuses to be called"
                fix = "have a stage ask for the calls with `asyncio.gather`, so that policy judges each"
                yield Problem(Code.HANDED_ON_TOOL, *function.module.at(node), message, fix)


def no_model(project: Project, definition: Definition) -> Iterator[Problem]:
    """A project with no functions/model.py at all is one that only runs locally, on scripted models."""
    module = project.module("functions.model")
    if module is None or module.problems:
        return
    for stage in definition.graph.stages:
        if module.names.get(stage.model) is None:
            from stepward.kinds import KINDS  # it brings in the engine

            if KINDS[stage.kind].uses_model(stage) == "when_unsure":
                message = f"stage {stage.name!r} has no model for a reply that code cannot read, so it will not deploy"
                fix = f"in functions/model.py write `{stage.model} = BedrockModel(...)`, or set the stage's `model=`"
                yield Problem(Code.NO_FALLBACK_MODEL, *definition.at(stage.name), message, fix)
