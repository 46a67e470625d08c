"""Writes `surface.json` and `outcomes.json`. Run it only for a release, with that release's Python and checkout:

RELEASE/.venv/bin/python tests/released/capture.py RELEASE
"""

import dataclasses
import inspect
import json
import re
import sys
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name

import surface

#: Every name in the `__all__` of these is public.
PACKAGES = ("stepward", "stepward.models", "stepward.slots", "stepward.integrations", "stepward_infra")
#: Deployed functions name these.
HANDLERS = ("api", "hooks", "model", "policy", "stage", "sweeper", "tool", "wait")
#: These names are public too.
NAMES = {
    "stepward": "__version__",
    "stepward.errors": "Breach DefinitionError FormatError ModelError ModelUnavailable StepInterrupted StepwardError "
    "ToolError ToolInterrupted",
    "stepward.hooks": "HookEvent on",
    "stepward.ledger": "facts_of verified",
    "stepward.models.transcript": "tidy",
    "stepward.rules": "Call Decision RunInfo rule",
    "stepward.tools": "Detokenise ToolContext tool",
    "stepward.workflow": "Agent Budget Parallel Transition Vaulted Workflow stage",
    "stepward_infra.cli.display": "describe_approval print_entry",
    "stepward_infra.cli.main": "main",
    "stepward_infra.local.cloud": "LocalCloud",
    "stepward_infra.local.faults": "Faults Point",
    "stepward_infra.local.plugin": "cloud stepward_root",
    "stepward_infra.local.recording": "record stored_items",
    "stepward_infra.local.run": "LocalRun",
    "stepward_infra.loopback": "LoopbackServer",
    "stepward_infra.timeline": "timeline",
    **{f"stepward.handlers.{each}": "handler" for each in HANDLERS},
}
#: The manual uses these words, but not for these members.
INTERNAL = (
    "LocalCloud.aws",
    "LocalCloud.deployment",
    "LocalCloud.time",
    "LoopbackServer.app",
    "OpenAIModel.body",
    "Slot.functions",
    "Slot.groups",
    "Slot.info",
    "Faults.at",
)


def names(release):
    """A class's member is public if it is a field, or if the manual's code or an example names it."""
    pages = "".join(page.read_text() for page in (release / "README.md", *release.glob("docs/*.md")))
    code = re.findall(r"(?s)```.*?```|`[^`]+`", pages)
    code += [
        file.read_text() for file in (*release.glob("examples/**/*.py"), *release.glob("infra/*/templates/**/*.py"))
    ]
    words = {*re.findall(r"\w+", " ".join(code)), "__call__", "__enter__", "__getitem__"}
    paths = [f"{package}:{name}" for package in PACKAGES for name in import_module(package).__all__]
    paths += [f"{module}:{name}" for module, listed in NAMES.items() for name in listed.split()]
    seen = set()
    for path in paths:
        yield path
        if inspect.isclass(cls := resolve_name(path)) and cls not in seen:
            seen.add(cls)
            fields = {field.name for field in dataclasses.fields(cls)} if dataclasses.is_dataclass(cls) else set()
            public = surface.members(cls) & (words | fields)
            yield from (f"{path}.{each}" for each in sorted(public) if f"{cls.__name__}.{each}" not in INTERNAL)


def write(name, sections):
    """An entry a line, so that a diff shows what changed."""

    def entries(section):
        return ",\n".join(f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in section.items())

    text = ",\n".join(f" {json.dumps(title)}: {{\n{entries(section)}\n }}" for title, section in sections.items())
    (surface.HERE / name).write_text(f"{{\n{text}\n}}\n", encoding="utf-8")


def main(release):
    requests, responses = surface.routes(surface.openapi())
    first = {}  # most routes answer alike, so a later one names the first
    for route, fields in responses.items():
        same = first.setdefault(json.dumps(fields), route)
        responses[route] = fields if same == route else same
    described = {path: surface.name(path) for path in names(release)}
    write(
        "surface.json",
        {"names": described, "commands": surface.commands(), "requests": requests, "responses": responses},
    )
    write("outcomes.json", {each.name: surface.outcomes(each.name) for each in sorted(surface.PROJECTS.iterdir())})


if __name__ == "__main__":
    main(Path(sys.argv[1]))
