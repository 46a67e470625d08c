"""A cancel lets a clean-up that has begun finish. This finds work that would go on under that cover."""

from collections.abc import Iterator

from stepward.definition.graph import ON_CANCEL
from stepward_infra.compiler.definition import Definition
from stepward_infra.compiler.problems import Code, Problem
from stepward_infra.compiler.walks import reachable


def check(definition: Definition) -> Iterator[Problem]:
    """The stage that `on_cancel` names may have effects of its own, such as telling someone, but not the work's."""
    graph = definition.graph
    clean_up = graph.by_name[graph.initial].edge(ON_CANCEL)
    if not clean_up:
        return
    effects = {tool.name for tool in graph.tools if tool.effect != "read"} - {tool.undo for tool in graph.tools}
    of_work = {tool for stage in graph.stages if stage.edge(ON_CANCEL) for tool in stage.tools}

    def onward(name: str) -> list[str]:
        return [edge.target for edge in graph.by_name[name].edges if edge.kind != ON_CANCEL]

    for name in reachable([graph.initial], onward):
        stage = graph.by_name[name]
        tools = [tool for tool in stage.tools if tool in effects and (name != clean_up.target or tool in of_work)]
        if tools and not stage.edge(ON_CANCEL):
            message = (
                f"a cancel does not stop stage {name!r} from calling {', '.join(tools)}: it is part of the clean-up"
            )
            fix = f"reach that call by a stage that `on_cancel` does not name, and keep {clean_up.target!r} for undoing"
            yield Problem(Code.BEYOND_CANCEL, *definition.at(name), message, fix)
