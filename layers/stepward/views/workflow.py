"""A workflow as the API shows it to those who may see its instructions."""

from stepward.definition.manifest import Manifest
from stepward.views import responses


def workflow_view(manifest: Manifest) -> responses.WorkflowGraph:
    graph, about = manifest.graph, manifest.about
    schemas = responses.Schemas(
        signals={name: spec["schema"] for name, spec in manifest.signals.items()},
        results={name: spec["returns"] for name, spec in manifest.tools.items() if "returns" in spec},
    )
    if "context" in about:
        schemas["context"] = about["context"]
    view = responses.WorkflowGraph(definition=graph.definition, graph=graph.to_json(), schemas=schemas)
    return {**view, "exposure": about["exposure"]} if "exposure" in about else view
