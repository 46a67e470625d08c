"""Imports a project whose graphs are already checked, for what only its objects can tell: schemas, text and models."""

import ast
import builtins
import inspect
import traceback
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from operator import attrgetter
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

from pydantic import BaseModel

from stepward.definition.manifest import Manifest
from stepward.errors import DefinitionError
from stepward.hooks import Hook
from stepward.invariants import Invariant
from stepward.kinds import KINDS
from stepward.kinds.collect import collector
from stepward.models.protocol import models_in
from stepward.rules import Rule
from stepward.slots.encoder import ModelFiles
from stepward.slots.onnx import models_named
from stepward.tools import Tool
from stepward.values.hints import suggest
from stepward.vault.detectors import to_specs
from stepward.vault.marks import marks_of
from stepward.workflow import Agent
from stepward_infra.compiler import schemas
from stepward_infra.compiler.about import about_state, with_exposure
from stepward_infra.compiler.definition import Definition
from stepward_infra.compiler.imports import locate, project_modules
from stepward_infra.compiler.invariants.comparisons import WARNINGS, check_comparisons
from stepward_infra.compiler.invariants.evidence import check_evidence
from stepward_infra.compiler.invariants.lock import Lock
from stepward_infra.compiler.invariants.policy import (
    Policy,
    check_in_force,
    check_names,
    invariants_made,
    makes_invariants,
)
from stepward_infra.compiler.problems import Code, CompileError, Place, Problem
from stepward_infra.compiler.project import Project
from stepward_infra.compiler.python.crosscheck import compare, differs, unread_definitions
from stepward_infra.compiler.python.definitions import PythonDefinition
from stepward_infra.compiler.python.expressions import Evaluator
from stepward_infra.compiler.python.values import External, Unknown, is_definition
from stepward_infra.compiler.undos import unfilled


@dataclass(frozen=True)
class Imported:
    manifests: dict[str, Manifest]
    models: dict[str, object]
    sentence_models: frozenset[ModelFiles]
    policy: Policy
    lock: Lock
    #: Not yet silenced.
    warnings: list[Problem]


def import_project(project: Project) -> Imported:
    """The manifest of each workflow, the models by name, and the checked policy.

    Raises:
        CompileError: Something does not import, or is not what its source shows.
    """
    with project_modules(project.root), invariants_made() as made, models_named() as sentence_models:
        importer = _Importer(project)
        tools, models = importer.tools(), importer.models()
        importer.check_rules()
        importer.check_in_force("rule", "functions.policy", Rule)
        importer.check_in_force("on", "functions.hooks", Hook)
        importer.check_workflow_files()
        manifests = {each.graph.name: importer.manifest(each, tools) for each in project.definitions}
        policy, warnings = importer.policy(made)
    if importer.problems:
        raise CompileError(importer.problems)
    lock = Lock(project.root, policy)
    manifests = {name: with_exposure(each, policy) for name, each in manifests.items()}
    return Imported(manifests, models, frozenset(sentence_models), policy, lock, [*warnings, *lock.vanished()])


class _Importer:
    def __init__(self, project: Project) -> None:
        self.project = project
        self.problems: list[Problem] = []
        self.modules: dict[str, ModuleType | None] = {}
        self.real_tools: dict[str, Tool[..., Any]] = {}

    def shown(self, path: Path | str) -> str:
        return self.project.sources.shown(Path(path))

    def load(self, name: str) -> ModuleType | None:
        """None if the module is absent, or has failed and been reported."""
        if name not in self.modules:
            self.modules[name] = None
            if path := locate(self.project.root, name):
                try:
                    self.modules[name] = import_module(name)
                except (Exception, SystemExit) as error:
                    self.problems.append(self._import_problem(error, path))
        return self.modules[name]

    def _import_problem(self, error: BaseException, path: Path) -> Problem:
        places = [(self.shown(each.filename), each.lineno or 0) for each in traceback.extract_tb(error.__traceback__)]
        if isinstance(error, SyntaxError) and error.filename:
            place = self.shown(error.filename), error.lineno or 0
            return Problem(Code.UNREADABLE, *place, f"syntax error: {error.msg}", "correct the file")
        own = [each for each in places if each[0].startswith(("functions/", "state_machines/"))]
        place = own[-1] if own else (self.shown(path), 0)
        if isinstance(error, DefinitionError):
            return Problem(Code.IMPORT_FAILED, *place, str(error), "")
        fix = "compiling imports this file, so move work that needs AWS or the environment into a function"
        if isinstance(error, ImportError):
            fix = "correct the import, or install the package and add it to layers/requirements.txt"
        elif isinstance(error, NameError | AttributeError | TypeError):
            fix = "correct this line"
        return Problem(Code.IMPORT_FAILED, *place, f"importing it raised {type(error).__name__}: {error}", fix)

    def described(self, place: Place, describe: Callable[[Any], Any], value: Any) -> Any:
        try:
            return describe(value)
        except DefinitionError as error:
            self.problems.append(Problem(Code.BAD_TYPE, *place, str(error), ""))
            return []

    def tools(self) -> dict[str, Any]:
        described = {}
        for name, source in self.project.tools.items():
            place = self.shown(source.path), source.line
            if module := self.load(source.module):
                tool = getattr(module, source.function, None)
                if isinstance(tool, Tool) and tool.info == source.info:
                    self.real_tools[name] = tool
                    described[name] = self.described(place, schemas.describe_tool, tool)
                else:
                    self.problems.append(
                        differs(place, f"{name!r} is not the tool that its source shows, with @tool outermost")
                    )
        for file in self.project.tool_modules:
            for tool in vars(self.load(file.name) or object).values():
                if isinstance(tool, Tool) and tool.info.name not in self.project.tools:
                    what = f"there is a tool {tool.info.name!r} with no `@tool` and `def` in functions/tools/"
                    self.problems.append(differs((file.file, 0), what))
        for source in self.project.tools.values():
            place = self.shown(source.path), source.line
            self.problems += [Problem(Code.BAD_UNDO, *place, *fault) for fault in unfilled(source.info, described)]
        return described

    def models(self) -> dict[str, object]:
        module = self.load("functions.model")
        if module is None:
            return {}
        models: dict[str, object] = {**models_in(vars(module))}
        for definition in self.project.definitions:
            for key, stage in definition.graph.lanes:
                if KINDS[stage.kind].uses_model(stage) == "always" and stage.model not in models:
                    message = f"stage {key!r} uses model {stage.model!r}, which functions/model.py does not define"
                    fix = suggest(
                        stage.model, models, f"assign an instance there, as in `{stage.model} = BedrockModel(...)`"
                    )
                    place = definition.graph.locations.get(key.partition(".")[0], definition.place)
                    self.problems.append(Problem(Code.BAD_MODEL, *place, message, fix))
        return models

    def check_rules(self) -> None:
        for rule in vars(self.load("functions.policy") or object).values():
            for name in (*(rule.tools or ()), *rule.reads) if isinstance(rule, Rule) else ():
                if name not in self.project.tools:
                    place = self.written_at(rule.function) or ("functions/policy.py", 0)
                    code, what = Code.BAD_RULE, f"names unknown tool {name!r}, so it would never be asked"
                    if name not in (rule.tools or ()):
                        code, what = Code.UNKNOWN_BOUND_TOOL, f"reads unknown tool {name!r}"
                    fix = suggest(name, self.project.tools, "name a tool of functions/tools/")
                    self.problems.append(Problem(code, *place, f"rule {rule.name!r} {what}", fix))

    def policy(self, made: list[Invariant]) -> tuple[Policy, list[Problem]]:
        """With its warnings. Its invariants are checked once all else has imported as it should."""
        for file in filter(makes_invariants, self.project.function_modules()):
            self.load(file.name)
        variables = vars(self.load("functions.policy") or object)
        policy = Policy.of(self.project.sources, self.real_tools, variables)
        if any(each.code not in (Code.BAD_RULE, Code.UNKNOWN_BOUND_TOOL) for each in self.problems):
            return policy, []
        found = [*check_in_force(policy, made, variables), *check_names(policy), *check_comparisons(policy)]
        found += [problem for graph in self.project.graphs for problem in check_evidence(policy, graph)]
        self.problems += [each for each in found if each.code not in WARNINGS]
        return policy, [each for each in found if each.code in WARNINGS]

    def check_in_force(self, decorator: str, home: str, kind: type[Rule | Hook]) -> None:
        """A rule in the wrong file, or replaced by another of its name, would be a gate that is silently open."""
        module = self.load(home)
        if module is None and locate(self.project.root, home):
            return
        found = vars(module or object).values()
        in_force = {
            self.written_at(each.function) for each in found if isinstance(each, Rule | Hook) and isinstance(each, kind)
        }
        for file in self.project.function_modules():
            for function in () if file.name.startswith("functions.shared") else file.functions:
                name, written = function.node.name, function.node.decorator_list
                callees = [each.func if isinstance(each, ast.Call) else each for each in written]
                if External(f"stepward.{decorator}") not in map(Evaluator(file).reference, callees):
                    continue
                if (file.file, written[0].lineno) not in in_force and not isinstance(file.names.get(name), Unknown):
                    message = f"{kind.__name__.lower()} {name!r} would never be called"
                    wanted = f"{home.replace('.', '/')}.py"
                    fix = f"define or import it in {wanted}, under a name of its own, with @{decorator} outermost"
                    self.problems.append(Problem(Code.BAD_RULE, *file.at(function.node), message, fix))

    def written_at(self, function: Any) -> Place | None:
        code = getattr(inspect.unwrap(function), "__code__", None)
        return (self.shown(code.co_filename), code.co_firstlineno) if code else None

    def check_workflow_files(self) -> None:
        for file in self.project.workflow_modules:
            if module := self.load(file.name):
                read = {name: value for name, value in file.names.items() if is_definition(value)}
                self.problems += unread_definitions(module, file.file, read)

    def manifest(self, definition: Definition, tools: dict[str, Any]) -> Manifest:
        graph = definition.graph
        manifest = Manifest(
            graph,
            definition.source if isinstance(definition, PythonDefinition) else "",
            tools={tool.name: tools[tool.name] for tool in graph.tools if tool.name in tools},
            project_tools=list(self.project.tools),
        )
        module_name, _, name = manifest.source.partition(":")
        if not isinstance(definition, PythonDefinition):
            manifest.detectors.extend(to_specs(None))
        elif module := self.load(module_name):
            differences = list(compare(definition, module))
            self.problems += differences
            if not differences:
                self._fill(manifest, definition, module, workflow := getattr(module, name))
                marks = self.described(definition.place, marks_of, state := getattr(workflow, "State", None))
                return replace(manifest, vaulted=marks or None, about=about_state(state))
        elif not self.problems:
            self.problems.append(
                Problem(
                    Code.IMPORT_FAILED, *definition.place, "this file cannot be imported", "leave dots out of its name"
                )
            )
        return manifest

    def _fill(self, manifest: Manifest, definition: PythonDefinition, module: ModuleType, workflow: Any) -> None:
        is_class = isinstance(workflow, type)
        detectors = [(definition.place, workflow.detectors)] if is_class else []
        if is_class and workflow.State is not None:
            self._expect_model(definition.place, "State", workflow.State)
        for name, part in definition.parts.items():
            found, at = getattr(workflow if is_class else module, name), part.declared.at
            if part.options.get("collect") is not None:
                self._expect_model(at("collect"), "collect", found.options.collect)
                if isinstance(found.options.collect, type) and issubclass(found.options.collect, BaseModel):
                    self.described(at("collect"), partial(collector.check, workflow), found.options)
            if part.stage.has_reducer and not callable(found.reduce):
                self._expect(at("reduce"), "reduce", "a function that takes the list of answers")
            agents = [(name, at, found)] if isinstance(found, Agent) else []
            for branch, agent in zip(part.branches, getattr(found, "branches", ()), strict=True):
                agents.append((f"{name}.{branch.stage.name}", branch.declared.at, agent))
            for key, at, agent in agents:
                if not isinstance(agent.instructions, str):
                    self._expect(at("instructions"), "instructions", "text")
                manifest.instructions[key] = agent.instructions
                if agent.output is not None:
                    manifest.outputs[key] = self.described(at("output"), schemas.describe_type, agent.output)
                if not is_class:
                    detectors.append((at("detectors"), agent.detectors))
        self._describe_signals(manifest, definition)
        for place, chosen in detectors:
            manifest.detectors.extend(
                each for each in self.described(place, to_specs, chosen) if each not in manifest.detectors
            )

    def _describe_signals(self, manifest: Manifest, definition: PythonDefinition) -> None:
        shapes: dict[str, Any] = {}
        for wait in (wait for body in definition.bodies.values() for wait in body.waits):
            names = SimpleNamespace(**vars(builtins) | vars(self.load(wait.module) or object))
            try:
                shape = attrgetter(wait.shape)(names) if wait.shape else None
            except AttributeError:
                shape = ...
            spec = self.described(wait.place, schemas.describe_type, shape) if shape not in (None, ...) else None
            if shape is ... or (spec and spec["schema"].get("type") != "object"):
                message = f"{wait.shape} is not a type of JSON object, which is what signal {wait.name!r} brings"
                self.problems.append(Problem(Code.BAD_SIGNAL, *wait.place, message, "use a pydantic model"))
            elif shapes.setdefault(wait.name, shape) != shape:
                message = f"signal {wait.name!r} is waited for with two types"
                self.problems.append(Problem(Code.BAD_SIGNAL, *wait.place, message, "use one, or give each a name"))
            elif spec:
                manifest.signals[wait.name] = spec

    def _expect_model(self, place: Place, option: str, value: Any) -> None:
        if not (isinstance(value, type) and issubclass(value, BaseModel)):
            self._expect(place, option, "a subclass of pydantic's BaseModel")

    def _expect(self, place: Place, option: str, expected: str) -> None:
        self.problems.append(Problem(Code.BAD_OPTION, *place, f"`{option}` is of the wrong type", f"pass {expected}"))
