"""`stepward mcp add`: from a server's listing to a file of tools, its pins, and the SDK in the layer."""

import ast
import keyword
import re
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

from stepward.definition.graph import ToolInfo
from stepward.errors import StepwardError
from stepward.formats import Json
from stepward.ledger import sha256
from stepward.mcp import McpServer
from stepward.values.hints import suggest
from stepward_infra.compiler.problems import Problem
from stepward_infra.compiler.project import is_project, read_tool_files
from stepward_infra.compiler.python.values import FunctionNode
from stepward_infra.mcp.pins import FOLDER, SUFFIX, Pins, pinned, server_in
from stepward_infra.mcp.toolfile import ToolFile, tool_name

REQUIREMENTS = Path("layers/requirements.txt")


def add_tools(
    root: Path, name: str, server: McpServer | None, chosen: Sequence[str], prefix: str | None, *, force: bool
) -> ToolFile:
    """With no `server`, `chosen` or `prefix`, each is as it was. If no tool can be written, no file is touched."""
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,63}", name) or keyword.iskeyword(name):
        raise StepwardError("NAME names a Python file: use up to 64 small letters, digits and underscores")
    if not re.fullmatch(r"[A-Za-z0-9_-]{0,32}", prefix or ""):
        raise StepwardError("--prefix takes up to 32 ASCII letters, digits, underscores and hyphens")
    if not is_project(root):
        raise StepwardError("this is not a project: run it beside functions/ and state_machines/, or `stepward init`")
    path, pins = root / FOLDER / f"{name}.py", Pins.read(root, name)
    if path.with_suffix("").is_dir() or path.is_dir():
        raise StepwardError(f"{FOLDER} has a folder called {name}: choose another NAME")
    if path.exists() and not force and not (pins and pins.sha256 == _digest(path)):
        why = "has edits of yours" if pins else f"has no {name}{SUFFIX} to show that this command wrote it"
        raise StepwardError(
            f"{FOLDER / name}.py {why}, so it is left alone. Commit it and pass --force, which keeps only "
            "each tool's @tool options; or choose another NAME"
        )
    if server is None and not path.exists():
        raise StepwardError("give the server's address with --url")
    server = server or server_in(root, name)

    file = _empty(root, path, server, pins or Pins(sha256="", tools={}), prefix)
    listing = server.tools()
    names = [each["name"] for each in listing]
    for each in chosen:
        if each not in names:
            fix = suggest(each, names, f"it has {', '.join(names[:50]) or 'none'}")
            raise StepwardError(f"{server} has no tool {each!r}; {fix}")
    wanted = dict.fromkeys(chosen or (pins.tools if pins else names))
    file.skipped |= {each: "the server no longer lists it" for each in wanted if each not in names}
    for listed in (each for each in listing if each["name"] in wanted):
        file.add(listed)
    if file.tools:
        _write(path, file, listing)
        _require_sdk(root / REQUIREMENTS)
    return file


def _empty(root: Path, path: Path, server: McpServer, pins: Pins, prefix: str | None) -> ToolFile:
    problems: list[Problem] = []
    tools = read_tool_files(root, problems).values()
    for problem in (each for each in problems if each.file == path.relative_to(root).as_posix()):
        raise StepwardError(f"its tools' options would be lost, so correct the file or delete it first: {problem}")
    called = _called(path) if path.exists() else {}
    kept: dict[str, ToolInfo] = {}
    for each in (each for each in tools if each.path == path):
        name, *others = called.get(each.function) or [None]
        if name is None or others or name in kept:
            raise StepwardError(
                f"the options of {each.info.name!r} would be lost, since it is not the one tool that makes one "
                f'`server.call("NAME")`: move it from {FOLDER / path.name} to another file first'
            )
        kept[name] = each.info
    elsewhere = {each.info.name: each.path.relative_to(root).as_posix() for each in tools if each.path != path}
    prefix = pins.prefix if prefix is None else prefix
    carried, set_aside = (_carried(each, pins.prefix, prefix) for each in (kept, pins.set_aside))
    unproven = [carried[name].name for name, info in kept.items() if info.effect == "idempotent"]
    return ToolFile(path.stem, server, prefix, carried, elsewhere, set_aside, unproven)


def _carried(options: dict[str, ToolInfo], old_prefix: str, prefix: str) -> dict[str, ToolInfo]:
    """What still holds of them in a new file. The edit that made a repeat safe, such as sending a key, is not in it."""
    return {
        listed: replace(
            info,
            name=tool_name(prefix, listed) if info.name == tool_name(old_prefix, listed) else info.name,
            effect="once" if info.effect == "idempotent" else info.effect,
        )
        for listed, info in options.items()
    }


def _called(path: Path) -> dict[str, set[str]]:
    """By function, the tools of the server's that it calls. Options follow those, however the names have changed."""
    found: dict[str, set[str]] = {}
    for function in (each for each in ast.parse(path.read_bytes()).body if isinstance(each, FunctionNode)):
        for node in ast.walk(function):
            match node:
                case ast.Call(ast.Attribute(ast.Name("server"), "call"), [ast.Constant(str(name)), *_]):
                    found.setdefault(function.name, set()).add(name)
    return found


def _write(path: Path, file: ToolFile, listing: list[Json]) -> None:
    """The draft is beside its place, so that ruff finds the project's settings, and hidden from the compiler."""
    draft = path.with_name(f".{path.name}")
    draft.parent.mkdir(exist_ok=True)
    try:
        draft.write_text(file.source(), encoding="utf-8")
        _ruff(draft, "check", "--fix-only", "--target-version", "py311", "--select", "I001,F401,UP007,UP045")
        _ruff(draft, "format")
        _ruff(draft, "check", "--add-noqa")  # a server's words are not ours to correct
        tools = {each.listed["name"]: pinned(each.listed) for each in file.tools.values()}
        others = sorted({each["name"] for each in listing} - tools.keys())
        chosen = {name: info for name, info in file.options.items() if info != ToolInfo(info.name)}
        set_aside = {name: info for name, info in chosen.items() if name not in tools}
        pins = Pins(sha256=_digest(draft), prefix=file.prefix, tools=tools, others=others, set_aside=set_aside)
        draft.replace(path)
        path.with_suffix(SUFFIX).write_text(pins.text(), encoding="utf-8")
    finally:
        draft.unlink(missing_ok=True)


def _ruff(path: Path, *arguments: str) -> None:
    command = [sys.executable, "-I", "-m", "ruff", *arguments, "--quiet", "--no-cache", "--no-force-exclude", str(path)]
    done = subprocess.run(
        command, cwd=path.parents[2], check=False, capture_output=True, encoding="utf-8", errors="replace"
    )
    if done.returncode:
        raise StepwardError(f"ruff could not tidy the file, so nothing was written: {done.stderr.strip()}")


def _digest(path: Path) -> str:
    """Git may change its line endings, and that is no edit."""
    return sha256(path.read_text(encoding="utf-8", errors="replace"))


def _require_sdk(path: Path) -> None:
    text = path.read_text(encoding="utf-8", errors="replace") if path.exists() else ""
    if not re.search(r"(?im)^\s*mcp(?![\w.-])", text):
        path.parent.mkdir(exist_ok=True)
        start = "\n" if text and not text.endswith("\n") else ""
        with path.open("a", encoding="utf-8") as requirements:
            requirements.write(f"{start}mcp=={version('mcp')}\n")
