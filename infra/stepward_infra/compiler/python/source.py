"""Reads a project's modules statement by statement, as importing them would, but runs nothing.

Whatever depends on running code becomes `Unknown`. That is an error only where the graph needs the value.
"""

import ast
import json
import re
import sys
import warnings
from importlib.util import decode_source
from pathlib import Path
from typing import Any

import stepward
from stepward_infra.compiler.imports import PACKAGES, locate
from stepward_infra.compiler.problems import Code, Problem
from stepward_infra.compiler.python.expressions import Evaluator, forget_contents, is_constant, operate
from stepward_infra.compiler.python.values import (
    STAGE,
    UNKNOWN,
    Chained,
    Class,
    Declared,
    External,
    Function,
    FunctionNode,
    Module,
    Unknown,
    is_definition,
)
from stepward_infra.compiler.walks import reachable


class Sources:
    """The modules under `root`, each read once. Outside a project, any file there can be imported."""

    def __init__(self, root: Path, shown_from: Path, *, is_project: bool) -> None:
        self.root = root
        self.is_project = is_project
        self._shown_from = shown_from
        self._modules: dict[Path, Module] = {}

    def shown(self, path: Path) -> str:
        return (path.relative_to(self._shown_from) if path.is_relative_to(self._shown_from) else path).as_posix()

    def lines(self, shown: str) -> list[str]:
        """Of a file that has been read, by the name that it is shown under."""
        raw = (self._shown_from / shown).read_bytes()
        return re.split(r"\r\n?|\n", raw.decode(json.detect_encoding(raw), errors="replace"))

    def read(self, path: Path) -> Module:
        if path not in self._modules:
            parts = (path.with_suffix("") if path.suffix == ".py" else path).relative_to(self.root).parts
            name = ".".join(parts[:-1] if parts[-1] == "__init__" else parts)
            module = self._modules[path] = Module(name, path, self.shown(path), names={"__name__": name})
            if not path.is_dir():
                self._run(module)
        return self._modules[path]

    def imported(self, importer: Module, node: ast.Import | ast.ImportFrom) -> dict[str, Any]:
        """The names that an import statement binds."""
        if isinstance(node, ast.Import):
            bound = {}
            for alias in node.names:
                found, top = self._find(importer, alias.name, node), alias.name.partition(".")[0]
                bound[alias.asname or top] = found if alias.asname else self._find(importer, top, node)
            return bound
        package = importer.name.split(".") + (["__init__"] if importer.path.name == "__init__.py" else [])
        name = ".".join([*(package[: -node.level] if node.level else []), *filter(None, [node.module])])
        origin = self._find(importer, name, node) if name else None
        names = [(alias.name, alias.asname or alias.name) for alias in node.names]
        if names == [("*", "*")]:
            names = [(each, each) for each in _exported(origin)]
        if isinstance(origin, Module):
            importer.assigned |= {alias: origin.assigned[each] for each, alias in names if each in origin.assigned}
        return {alias: self._member(importer, origin, each, node) for each, alias in names}

    def _member(self, importer: Module, origin: Module | External | None, name: str, node: ast.stmt) -> Any:
        if isinstance(origin, External):
            return False if (origin.name, name) == ("typing", "TYPE_CHECKING") else origin.child(name)
        if origin and name in origin.names:
            if isinstance(origin.names[name], Module):
                importer.imports.append(origin.names[name])
            return origin.names[name]
        dotted = f"{origin.name}.{name}" if origin else name
        return self._find(importer, dotted, node) if locate(self.root, dotted) else UNKNOWN

    def _find(self, importer: Module, name: str, node: ast.stmt) -> Module | External:
        top = name.partition(".")[0]
        if top == "stepward" or top in sys.stdlib_module_names or (self.is_project and top not in PACKAGES):
            return External(name)
        path = locate(self.root, name)
        if path is None and self.is_project:
            problem = Problem(Code.UNREADABLE, *importer.at(node), f"there is no module {name!r}", "correct the import")
            importer.problems_if_used.append(problem)
        if path is None or path == importer.path:
            return External(name)
        parent_name, _, child = name.rpartition(".")
        parent = self._find(importer, parent_name, node) if parent_name else None
        module = self.read(path)
        if isinstance(parent, Module):
            parent.names.setdefault(child, module)
        importer.imports.append(module)
        return module

    def _run(self, module: Module) -> None:
        line, fix = 0, "correct the file"
        try:
            module.source = decode_source(module.path.read_bytes())
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(module.source)
            _Block(self, module, None, _assigned_by_functions(module, tree)).run(tree.body)
        except OSError as error:
            message, fix = f"cannot be read: {error.strerror}", "check the path"
        except SyntaxError as error:
            message, line = f"syntax error: {error.msg}", error.lineno or 0
        except ValueError as error:
            message, fix = f"is not Python source: {error}", "save it as UTF-8 text"
        except (RecursionError, MemoryError):
            message, fix = "is nested too deeply to read", "split its longest expression"
        else:
            return
        module.problems.append(Problem(Code.UNREADABLE, module.file, line, message, fix))


def with_imports(modules: list[Module]) -> list[Module]:
    """The modules, and every module of the project that they import."""
    return reachable(modules, lambda module: module.imports)


def bound_name(node: ast.AST) -> str | None:
    """The name that an `except` clause or a pattern binds."""
    if isinstance(node, ast.ExceptHandler | ast.MatchAs | ast.MatchStar):
        return node.name
    return node.rest if isinstance(node, ast.MatchMapping) else None


def _exported(origin: Module | External | None) -> list[str]:
    if isinstance(origin, Module):
        listed = origin.names.get("__all__")
        if isinstance(listed, list | tuple) and all(isinstance(name, str) for name in listed):
            return list(listed)
        return [name for name in origin.names if not name.startswith("_")]
    return stepward.__all__ if origin and origin.name in ("stepward", "stepward.workflow") else []


def _assigned_by_functions(module: Module, tree: ast.Module) -> set[str]:
    if "global" not in module.source:
        return set()
    return {name for node in ast.walk(tree) if isinstance(node, ast.Global) for name in node.names}


class _Block:
    """The top level of a module, or the body of the class `owner`."""

    def __init__(self, sources: Sources, module: Module, owner: Class | None, volatile: set[str]) -> None:
        self.sources = sources
        self.module = module
        self.owner = owner
        self.volatile = volatile
        self.holder = owner or module
        self.evaluator = Evaluator(module, self.holder.names)
        #: Above zero inside a statement that may run any number of times.
        self.uncertainty = 0

    def run(self, statements: list[ast.stmt]) -> None:
        for node in statements:
            self._statement(node)

    def _statement(self, node: ast.stmt) -> None:
        value = self.evaluator.value
        match node:
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                self._bind(node.name, self._function(node), node)
            case ast.Assign():
                found = value(node.value)
                for target in node.targets:
                    self._assign(target, found, node.value)
            case ast.AnnAssign():
                self.evaluator.give_up(node.annotation)
                if node.value:
                    self._assign(node.target, value(node.value), node.value)
            case ast.AugAssign():
                self._augment(node)
            case ast.Import() | ast.ImportFrom():
                for name, found in self.sources.imported(self.module, node).items():
                    self._bind(name, found, node)
            case ast.ClassDef():
                self._bind(node.name, self._class(node), node)
            case ast.Expr():
                self._discard(value(node.value), node)
            case ast.If() if is_constant(test := self._test(node.test)):
                self.run(node.body if test else node.orelse)
            case _:
                self.uncertainty += 1
                self._uncertain(node)
                self.uncertainty -= 1

    def _test(self, node: ast.expr) -> Any:
        found = self.evaluator.value(node)
        return False if found == External("typing.TYPE_CHECKING") else found

    def _uncertain(self, node: ast.AST) -> None:
        if name := bound_name(node):
            self._bind(name, UNKNOWN, node)
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.stmt):
                self._statement(child)
            elif not isinstance(child, ast.expr):
                self._uncertain(child)
            elif isinstance(getattr(child, "ctx", None), ast.Store | ast.Del):
                self._assign(child, UNKNOWN)
            else:
                self.evaluator.give_up(child)

    def _discard(self, value: Any, node: ast.stmt) -> None:
        if isinstance(value, Chained):  # otherwise each of its agents would be deployed alone
            problem = Problem(Code.BAD_CHAIN, *self.module.at(node), "this chain has no name", "write `name = a >> b`")
            self.module.problems_if_used.append(problem)

    def _augment(self, node: ast.AugAssign) -> None:
        old, operand = self.evaluator.reference(node.target), self.evaluator.value(node.value)
        if isinstance(old, list) and isinstance(node.op, ast.Add) and isinstance(operand, list | tuple):
            old.extend([UNKNOWN] if self.uncertainty else operand)
            return
        forget_contents(old)
        self._assign(node.target, Unknown(hides=True) if is_definition(old) else operate(node.op, old, operand))

    def _assign(self, target: ast.expr, value: Any, written: ast.expr | None = None) -> None:
        if isinstance(target, ast.Name):
            self._bind(target.id, value, target)
            if written and not self.owner:
                self.module.assigned[target.id] = self.module, written
        elif isinstance(target, ast.Tuple | ast.List):
            known = isinstance(value, list | tuple) and len(value) == len(target.elts) and UNKNOWN not in value
            for index, each in enumerate(target.elts):
                self._assign(each, value[index] if known else Unknown(is_definition(value)))
        elif isinstance(target, ast.Starred):
            self._assign(target.value, Unknown(is_definition(value)))
        elif isinstance(target, ast.Subscript):
            forget_contents(self.evaluator.value(target.value))
        elif isinstance(target, ast.Attribute):
            holder = self.evaluator.reference(target.value)
            if isinstance(holder, Class | Module):
                owner = holder.owner_of(target.attr) if isinstance(holder, Class) else holder
                old = owner.names.get(target.attr) if owner else None
                holder.names[target.attr] = Unknown(is_definition(value) or is_definition(old))
                holder.lines.setdefault(target.attr, target.lineno)
            elif isinstance(holder, External) and holder.name.partition(".")[0] == "stepward":
                message, fix = f"{self.module.brief(target)} is replaced", "leave Stepward's own classes as they are"
                self.module.problems_if_used.append(Problem(Code.DYNAMIC_CODE, *self.module.at(target), message, fix))

    def _bind(self, name: str, value: Any, node: ast.AST) -> None:
        names = self.holder.names
        old = names.get(name)
        if self.owner and name in names and (name == "proofs" or is_definition(old) or is_definition(value)):
            self.owner.rebound.append(name)
        if self.uncertainty or (not self.owner and name in self.volatile):
            settled = isinstance(node, ast.Import | ast.ImportFrom) and names.get(name, value) == value
            value = value if settled else Unknown(is_definition(value) or is_definition(old))
        if isinstance(value, Declared | Chained) and not value.name:
            value.name = name
        names[name] = value
        self.holder.lines[name] = getattr(node, "lineno", 0)

    def _function(self, node: FunctionNode) -> Function | Declared | Unknown:
        decorators = [self.evaluator.value(each) for each in node.decorator_list]
        function = Function(node, self.module, decorators, self.owner)
        self.module.functions.append(function)
        for written, each in zip(node.decorator_list, decorators, strict=True):
            if each == STAGE:
                return Declared("stage", written, self.module, body=function)
            if isinstance(each, Declared) and each.kind == "stage":  # copied, as one can decorate many methods
                return Declared("stage", each.node, each.module, each.options, each.nodes, each.loose, body=function)
        wrappers = [each for each in node.decorator_list if self.owner and isinstance(each, ast.Name | ast.Call)]
        return Unknown(hides=True) if any(self.evaluator.give_up(each).hides for each in wrappers) else function

    def _class(self, node: ast.ClassDef) -> Class:
        found = Class(node, self.module, [self.evaluator.value(each) for each in node.bases])
        self.module.classes.append(found)
        _Block(self.sources, self.module, found, self.volatile).run(node.body)
        return found
