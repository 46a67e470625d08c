"""What a manifest holds for people alone: the context that a run takes, and each tool's exposure."""

from dataclasses import replace
from itertools import islice
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from stepward.definition.graph import Graph, ToolInfo
from stepward.definition.manifest import About, Manifest
from stepward_infra.compiler.exposure.arguments import leaves
from stepward_infra.compiler.exposure.table import rows_of
from stepward_infra.compiler.exposure.tools import exposure_of_tool
from stepward_infra.compiler.invariants.policy import Policy
from stepward_infra.compiler.invariants.types import arguments_of

#: Every Lambda loads the manifest, and the report has a line for each field of a tool's arguments.
_FIELDS = 100


class _WithoutDefaults(GenerateJsonSchema):
    """One that is computed on import would give each compilation another manifest."""

    def default_schema(self, schema: Any) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def about_state(state: Any) -> About:
    """A workflow need not have a `State`, nor that a JSON Schema."""
    try:
        return About(context=state.model_json_schema(schema_generator=_WithoutDefaults))
    except Exception:
        return About()


def with_exposure(manifest: Manifest, policy: Policy) -> Manifest:
    graph = manifest.graph
    exposure = {tool.name: _report(graph, policy, tool) for tool in graph.tools if tool.effect != "read"}
    return replace(manifest, about={**manifest.about, "exposure": exposure})


def _report(graph: Graph, policy: Policy, tool: ToolInfo) -> dict[str, list[str]]:
    if any(islice(leaves(arguments_of(policy.tools[tool.name])), _FIELDS, None)):
        return {"calls": [f"its arguments have over {_FIELDS} fields: see `stepward verify --exposure`"]}
    return {heading: lines for heading, lines in rows_of(exposure_of_tool(graph, policy, tool)) if lines}
