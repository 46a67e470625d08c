"""`functions/tools/NAME.mcp.json`: what a server listed when its tools were added, and how it has drifted since."""

import difflib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from pydantic import BaseModel, ValidationError

from stepward.definition.graph import ToolInfo
from stepward.errors import StepwardError
from stepward.formats import Json
from stepward.mcp import McpServer
from stepward_infra.compiler.imports import project_modules

FOLDER = Path("functions/tools")
SUFFIX = ".mcp.json"
#: The parts of a tool's entry that its source is made from, and what people call them.
PINNED = {
    "title": "title",
    "description": "description",
    "inputSchema": "arguments",
    "outputSchema": "result",
    "annotations": "hints",
}


class Pins(BaseModel):
    #: Of the Python file as it was written. Another means that the author has edited it.
    sha256: str
    prefix: str = ""
    #: By the server's name for each.
    tools: dict[str, Json]
    #: Those that the server listed too, and that were not written.
    others: list[str] = []
    #: The author's options for tools that have left the file, so that none comes back without its approval.
    set_aside: dict[str, ToolInfo] = {}

    @classmethod
    def read(cls, root: Path, name: str) -> "Pins | None":
        try:
            return cls.model_validate_json((root / FOLDER / f"{name}{SUFFIX}").read_bytes())
        except FileNotFoundError:
            return None
        except (OSError, ValidationError):
            raise StepwardError(
                f"{FOLDER / name}{SUFFIX} cannot be read: restore it, or delete it and add the tools again"
            ) from None

    def text(self) -> str:
        return json.dumps(self.model_dump(), indent=2) + "\n"


@dataclass(frozen=True)
class Drift:
    tool: str
    #: "removed", or a value of `PINNED`.
    change: str
    diff: tuple[str, ...] = ()


def pinned(listed: Json) -> Json:
    return {key: listed[key] for key in PINNED if key in listed}


def drift(pins: Pins, listing: list[Json]) -> Iterator[Drift]:
    for name, then in pins.tools.items():
        entries = [each for each in listing if each["name"] == name]
        if not entries:
            yield Drift(name, "removed")
        for now in entries:
            for key, change in PINNED.items():
                if diff := tuple(difflib.unified_diff(_lines(then.get(key)), _lines(now.get(key)), n=2, lineterm="")):
                    yield Drift(name, change, diff[2:])


def _lines(value: object) -> list[str]:
    text = value if isinstance(value, str) else json.dumps(value, indent=2, sort_keys=True, ensure_ascii=False)
    return [] if value is None else text.split("\n")


def added(root: Path) -> list[str]:
    return sorted(path.name.removesuffix(SUFFIX) for path in (root / FOLDER).glob(f"[!.]*{SUFFIX}"))


def server_in(root: Path, name: str) -> McpServer:
    """As the file has it now, with the author's edits."""
    try:
        with project_modules(root):
            server = getattr(import_module(f"functions.tools.{name}"), "server", None)
    except Exception as error:
        raise StepwardError(f"{FOLDER / name}.py cannot be imported: {type(error).__name__}: {error}") from None
    if not isinstance(server, McpServer):
        raise StepwardError(f"{FOLDER / name}.py has no `server = McpServer(...)`")
    return server
