"""Reads a project into checked graphs, running none of its code.

    python/     each module's top level, evaluated as far as reading allows, and the workflows among its names
    runbook/    a workflow written in YAML
    checks.py   the rules for a `Definition`, whichever of those made it
    warnings/   what passes those rules, and is probably a slip

`build.py` goes on from there: it proves, emits, and only then imports the project.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from stepward.definition.graph import Graph, ToolInfo
from stepward_infra.compiler.checks import check_graph
from stepward_infra.compiler.definition import Definition
from stepward_infra.compiler.imports import PACKAGES, locate
from stepward_infra.compiler.problems import Code, CompileError, Problem
from stepward_infra.compiler.python.definitions import find_definitions, stray_problems
from stepward_infra.compiler.python.source import Sources, with_imports
from stepward_infra.compiler.python.toolfiles import ToolSource, direct_calls, read_tools
from stepward_infra.compiler.python.values import Function, Module

_RUNBOOK_SUFFIXES = (".yaml", ".yml")
_WORKFLOW_SUFFIXES = (".py", *_RUNBOOK_SUFFIXES)


@dataclass(frozen=True)
class Project:
    sources: Sources
    definitions: list[Definition]
    tools: dict[str, ToolSource]
    workflow_modules: list[Module]
    tool_modules: list[Module]

    @property
    def root(self) -> Path:
        return self.sources.root

    @property
    def graphs(self) -> list[Graph]:
        return [definition.graph for definition in self.definitions]

    def function_modules(self) -> list[Module]:
        """Every file under functions/."""
        files = _files(self.root / "functions", (".py",)) if self.sources.is_project else []
        return [self.sources.read(path) for path in files]

    def module(self, name: str) -> Module | None:
        path = locate(self.root, name) if self.sources.is_project else None
        return self.sources.read(path) if path else None

    @cached_property
    def tool_functions(self) -> dict[str, Function]:
        return {each.tool_name: each for module in self.tool_modules for each in module.functions if each.is_tool}


def is_project(folder: Path) -> bool:
    return all((folder / package).is_dir() for package in PACKAGES)


def read_graphs(root: Path, file: Path | None = None) -> list[Graph]:
    """The checked graph of each workflow in the project at `root`, or in `file` alone. Claims are not yet proven.

    A file is read as part of the project that holds it. Outside any, its tools are taken on trust.

    Raises:
        CompileError: With every problem that was found.
    """
    return read_project(root, file).graphs


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Reading makes many objects and frees few. Scanning them over and over would take half of the time."""
    was_running = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_running:
            gc.enable()


@_collector_paused()
def read_project(root: Path, file: Path | None = None) -> Project:
    shown_from = Path(root).resolve()
    file = (shown_from / file).resolve() if file else None
    sources = _sources(shown_from, file)
    everything = _files(sources.root / "state_machines", _WORKFLOW_SUFFIXES) if sources.is_project else []
    chosen = [file] if file else everything
    problems: list[Problem] = []
    tool_modules, tools = _read_tools(sources, problems)
    known = tools if sources.is_project and not any(module.problems for module in tool_modules) else None

    definitions = _read_python(sources, chosen, everything, problems)
    for path in chosen:
        if _has_suffix(path, _RUNBOOK_SUFFIXES):
            from stepward_infra.compiler.runbook.reader import read_runbook  # pydantic and ruamel are slow to import

            try:
                definitions.append(read_runbook(path, sources.shown(path)))
            except CompileError as error:
                problems += error.problems
    for definition in definitions:
        listed = sorted({tool for stage in definition.graph.stages for tool in stage.reachable_tools})
        infos = tuple(tools[name].info if name in tools else ToolInfo(name) for name in listed)
        definition.graph = replace(definition.graph, tools=infos)
        problems += definition.problems + check_graph(definition, known)
    workflow_modules = [sources.read(path) for path in chosen if path.suffix == ".py"]
    problems += _name_clashes(definitions)
    problems += direct_calls(tools, tool_modules, with_imports(workflow_modules))
    if not definitions and not problems:
        where = sources.shown(file or sources.root / "state_machines")
        fix = "define a Workflow class or an Agent, or name the file whose workflow uses these"
        problems.append(Problem(Code.NO_WORKFLOW, where, 0, "there is no workflow here", fix))
    if problems:
        raise CompileError(problems)
    definitions.sort(key=lambda each: each.graph.name)
    return Project(sources, definitions, tools, workflow_modules, tool_modules)


def read_tool_files(root: Path, problems: list[Problem]) -> dict[str, ToolSource]:
    """A project's tools, whatever state its workflows are in."""
    return _read_tools(Sources(root, root, is_project=True), problems)[1]


def _read_tools(sources: Sources, problems: list[Problem]) -> tuple[list[Module], dict[str, ToolSource]]:
    files = _files(sources.root / "functions" / "tools", (".py",)) if sources.is_project else []
    modules = [sources.read(path) for path in files]
    tools = read_tools(modules, problems)
    problems += [problem for module in modules for problem in module.problems]
    return modules, tools


def _sources(root: Path, file: Path | None) -> Sources:
    if file is None:
        if not (root / "state_machines").is_dir():
            fix = "run this in a folder that has state_machines/ and functions/, or create one with `stepward init`"
            raise CompileError([Problem(Code.UNREADABLE, str(root), 0, "this is not a project", fix)])
        return Sources(root, root, is_project=True)
    project = next(filter(is_project, file.parents), None)
    beside = file.parent.parent if file.parent.name == "state_machines" else file.parent
    sources = Sources(project or beside, root, is_project=project is not None)
    if not file.is_file() or not _has_suffix(file, _WORKFLOW_SUFFIXES):
        message = "is not a workflow file" if file.exists() else "there is no such file"
        fix = f"name a {' or '.join(_WORKFLOW_SUFFIXES)} file"
        raise CompileError([Problem(Code.UNREADABLE, sources.shown(file), 0, message, fix)])
    return sources


def _has_suffix(path: Path, suffixes: tuple[str, ...]) -> bool:
    """A runbook's suffix may be in upper case. Python could not import a file that ends in ".PY"."""
    return (path.suffix.lower() if path.suffix.lower() in _RUNBOOK_SUFFIXES else path.suffix) in suffixes


def _files(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """Hidden files, such as an editor's, are left out."""
    found = (path for path in sorted(folder.rglob("*")) if _has_suffix(path, suffixes) and not path.is_dir())
    return [path for path in found if not any(part.startswith(".") for part in path.relative_to(folder).parts)]


def _read_python(
    sources: Sources, chosen: list[Path], everything: list[Path], problems: list[Problem]
) -> list[Definition]:
    wanted = [sources.read(path) for path in chosen if path.suffix == ".py"]
    modules = list(dict.fromkeys([*wanted, *(sources.read(path) for path in everything if path.suffix == ".py")]))
    try:
        found = find_definitions(sources, modules)
    except RecursionError:
        message, fix = "a stage is nested too deeply to read", "split its longest expression"
        raise CompileError([Problem(Code.UNREADABLE, sources.shown(chosen[0]), 0, message, fix)]) from None
    involved = with_imports(wanted)
    problems += [problem for module in involved for problem in (*module.problems, *module.problems_if_used)]
    followed = {function for each in found.values() for definition in each for function in definition.followed}
    problems += stray_problems(involved, followed)
    return [definition for module in wanted for definition in found[module]]


def _name_clashes(definitions: list[Definition]) -> Iterator[Problem]:
    """Names that differ only in case would share a file on some systems."""
    first: dict[str, Definition] = {}
    for each in definitions:
        other = first.setdefault(each.graph.name.lower(), each)
        if other is not each:
            message = (
                f"workflow {each.graph.name!r} clashes with {other.graph.name!r} at {other.place[0]}:{other.place[1]}"
            )
            yield Problem(Code.DUPLICATE, *each.place, message, "rename one, by more than its case")
