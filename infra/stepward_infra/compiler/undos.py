"""Checks each `@tool(undo=)`: that it names a tool which could reverse it, and whose parameters can all be filled."""

from collections.abc import Iterator, Mapping
from typing import Any

from stepward.definition.graph import ToolInfo
from stepward.values.hints import suggest


def unfit_undo(tool: ToolInfo, tools: Mapping[str, ToolInfo]) -> Iterator[tuple[str, str]]:
    """A message and its fix."""
    subject = f"tool {tool.name!r} is undone by {tool.undo!r}"
    if tool.undo is None:
        return
    if tool.undo not in tools:
        yield f"{subject}, which is unknown", suggest(tool.undo, tools, "declare it with @tool in functions/tools/")
    elif tool.undo == tool.name:
        yield f"{subject}, which would only repeat it", "name another tool"
    elif "read" in (tool.effect, tools[tool.undo].effect):
        yield f"{subject}, but one of them only reads", 'give both an effect of "once" or "idempotent"'


def unfilled(tool: ToolInfo, specs: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """`specs` are the tools' entries in a manifest. Nothing can be said of a result that has no declared fields."""
    if not (specs.get(tool.name) and specs.get(tool.undo or "")):
        return
    returns = specs[tool.name].get("returns", {"type": "object"})
    offered = [*specs[tool.name]["parameters"]["properties"], "result", *returns.get("properties", ())]
    if "properties" in returns or returns.get("type", "object") != "object":
        for name in specs[tool.undo or ""]["parameters"].get("required", ()):
            if name not in offered:
                message = f"{tool.undo!r} undoes {tool.name!r}, which has no argument or result called {name!r}"
                yield message, suggest(name, offered, f"its parameters may be {', '.join(offered)}")
