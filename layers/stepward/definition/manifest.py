"""What the compiler tells the Lambdas about one workflow: its graph, and what only importing the project reveals."""

import hashlib
import json
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, NotRequired, Self, TypedDict

from stepward.definition.graph import Graph
from stepward.formats import FORMAT, Json, upcast


class Marks(TypedDict):
    """Where a type is `Vaulted`. `stepward.vault.marks` makes and follows these."""

    #: Indexes of `places`. Each place has the steps into a value there, and the places that they lead to.
    root: list[int]
    places: list[dict[str, list[int]]]
    #: The text of its enums and Literals.
    choices: list[str]


class ToolSpec(TypedDict):
    description: str
    #: JSON Schema, for the model.
    parameters: Json
    #: For `stepward.shapes`.
    shape: Json
    takes_context: bool
    #: The JSON Schema of its result, where its return type has one.
    returns: NotRequired[Json]
    #: Of its return type.
    vaulted: NotRequired[Marks]


class OutputSpec(TypedDict):
    schema: Json
    shape: Json


class About(TypedDict, total=False):
    """For people: no Lambda decides anything by it."""

    #: The JSON Schema of `State`.
    context: Json
    #: For each tool with effects, the lines of its exposure report by their headings.
    exposure: dict[str, dict[str, list[str]]]


@dataclass(frozen=True)
class Manifest:
    """Mappings by stage are keyed by its name; a branch of a `Parallel` is "stage.branch"."""

    graph: Graph
    #: "module:name" of the Python definition. Empty for a runbook.
    source: str = ""
    #: For each tool that a stage lists.
    tools: dict[str, ToolSpec] = field(default_factory=dict)
    #: Every tool of the project. Calling one that the stage does not list is a violation, not a typo.
    project_tools: list[str] = field(default_factory=list)
    instructions: dict[str, str] = field(default_factory=dict)
    #: For each agent with `output=`.
    outputs: dict[str, OutputSpec] = field(default_factory=dict)
    #: The personal-data detectors, as `stepward.vault.detectors.to_specs` writes them.
    detectors: list[Any] = field(default_factory=list)
    #: For each signal that is waited for with a type.
    signals: dict[str, OutputSpec] = field(default_factory=dict)
    #: Of `State`.
    vaulted: Marks | None = None
    about: About = field(default_factory=lambda: About())

    @cached_property
    def text(self) -> str:
        data = {each.name: getattr(self, each.name) for each in fields(self)}
        # The first release refuses a field that it lacks, but not one inside the graph.
        data = {name: value for name, value in data.items() if value or name not in ("signals", "vaulted")}
        graph = {**self.graph.to_json(), "about": data.pop("about")}
        return json.dumps({"v": FORMAT, **data, "graph": graph}, separators=(",", ":"))

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.text.encode()).hexdigest()

    def aliases(self, tool: str, parameter: str) -> list[str]:
        """The other keys under which a call may hold an argument."""
        shape = self.tools[tool]["shape"]
        root = shape["root"] if "fields" in shape["root"] else shape["definitions"][shape["root"]["schema_ref"]]
        alias = root["fields"][parameter].get("validation_alias", [])
        return [alias] if isinstance(alias, str) else [path[0] for path in alias if path[1:] == []]

    @classmethod
    def parse(cls, text: str) -> Self:
        data = upcast("manifest", json.loads(text))
        del data["v"]
        manifest = cls(**{**data, "graph": Graph.from_json(data["graph"]), "about": data["graph"].get("about", {})})
        manifest.__dict__["text"] = text  # its digest is that of the stored bytes, whichever release wrote them
        return manifest
