"""Which of the project's files each Lambda gets: those that it imports, found by reading them."""

import ast
import re
import sys
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from importlib.util import resolve_name
from pathlib import Path

from stepward.errors import DefinitionError
from stepward_infra.cdk.archives import read_files
from stepward_infra.compiler.build import Compiled
from stepward_infra.compiler.imports import PACKAGES, locate

KIT_FUNCTIONS = ("api", "model", "stage", "policy", "wait", "hooks", "sweeper")

#: With `__file__`, the ways in which code finds the files beside it.
_FINDS_FILES = {"pkgutil", "importlib.resources"}
_IMPORTERS = {"import_module", "__import__"}
#: How a shape in a manifest names a type or a function of the project.
_NAMED_BY_SHAPE = re.compile(r'"(functions\.shared(?:\.\w+)*):[\w.]+"')


@dataclass
class _Needs:
    """What one source file asks for."""

    modules: set[str] = field(default_factory=set)
    #: The modules that it cannot do without, each with a line.
    required: dict[str, int] = field(default_factory=dict)
    data: bool = False
    #: It imports by a computed name.
    everything: bool = False


class Bundler:
    def __init__(self, compiled: Compiled, in_layer: Collection[str]) -> None:
        self._compiled, self._root = compiled, compiled.root
        self._importable = {*in_layer, *sys.stdlib_module_names}
        self._needs: dict[Path, _Needs] = {}
        self._all = [path for package in PACKAGES for path in _shipped(self._root / package)]

    def files(self, function: str) -> dict[str, bytes]:
        """The asset of one of `KIT_FUNCTIONS`, or of "tool:<name>".

        Raises:
            DefinitionError: Its code or a manifest imports what neither it nor the layer would hold.
        """
        paths = self._closure(self._entry_points(function))
        if function == "policy":
            self._require_shapes(paths)
        files = read_files(self._root, paths)
        if function in ("api", "policy", "stage"):
            files |= {f"manifests/{name}.json": each.text.encode() for name, each in self._compiled.manifests.items()}
        return files or {"README": b"The handler is in the layer, and Lambda refuses an empty archive.\n"}

    def _entry_points(self, function: str) -> list[str]:
        if function.startswith("tool:"):
            return [self._compiled.tools[function.removeprefix("tool:")].module]
        if function == "stage":
            return [each.source.partition(":")[0] for each in self._compiled.manifests.values() if each.source]
        if function == "policy":  # a manifest may name any type of functions/shared
            return ["functions.policy", *self._modules_under("functions.shared")]
        return [f"functions.{function}"] if function in ("model", "hooks") else []

    def _require_shapes(self, paths: set[Path]) -> None:
        for name, manifest in self._compiled.manifests.items():
            for module in _NAMED_BY_SHAPE.findall(manifest.text):
                if locate(self._root, module) not in paths:
                    raise DefinitionError(
                        f"the workflow {name!r} needs {module!r} to check its values, and that would be missing on "
                        "Lambda; make it a file under functions/shared"
                    )

    def _modules_under(self, package: str) -> list[str]:
        names = (self._name(path) for path in self._all if path.suffix == ".py")
        return [name for name in names if f"{name}.".startswith(f"{package}.")]

    def _name(self, path: Path) -> str:
        return ".".join(path.relative_to(self._root).with_suffix("").parts).removesuffix(".__init__")

    def _closure(self, modules: Iterable[str]) -> set[Path]:
        waiting, seen, paths = list(modules), set[str](), set[Path]()
        while waiting:
            name = waiting.pop()
            if name.endswith(".*"):  # `__all__` may name submodules
                waiting += self._modules_under(name.removesuffix(".*"))
            elif name not in seen and (path := locate(self._root, name)):
                seen.add(name)
                waiting += [name.rpartition(".")[0]] if "." in name else []
                paths.add(path)
                if path.is_file():
                    needs = self._read(path)
                    waiting += needs.modules
                    waiting += [f"{package}.*" for package in PACKAGES if needs.everything]
                    paths.update(each for each in self._all if needs.data and each.suffix != ".py")
        return paths

    def _read(self, path: Path) -> _Needs:
        if path not in self._needs:
            name = self._name(path)
            package = name if path.stem == "__init__" else name.rpartition(".")[0]
            needs = _needs(ast.parse(path.read_bytes(), str(path)), package)
            for module, line in sorted(needs.required.items()):
                if fix := self._lacking(module):
                    place = f"{path.relative_to(self._root).as_posix()}:{line}"
                    raise DefinitionError(f"{place}: {module!r} is imported, and would be missing on Lambda; {fix}")
            self._needs[path] = needs
        return self._needs[path]

    def _lacking(self, module: str) -> str | None:
        """The fix, if a Lambda could not import it."""
        if module in self._importable:
            return None
        local = locate(self._root, module)
        if module.partition(".")[0] in PACKAGES:
            return None if local else "the project has no such file, so check the name, and any link on its path"
        return "move it under functions/" if local else "add its package to layers/requirements.txt"


def _shipped(path: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Links are followed, as Python's imports follow them, unless they lead back up."""
    if path.name.startswith(".") or path.name.endswith(("__pycache__", ".asl.json", ".pyc", "~")):
        return
    if path.is_file():
        yield path
    elif path.is_dir() and not any(each.is_relative_to(path.resolve()) for each in above):
        for child in sorted(path.iterdir()):
            yield from _shipped(child, (*above, path.resolve()))


def _needs(tree: ast.Module, package: str) -> _Needs:
    needs = _Needs()
    for node, certain in _walk(tree):
        names = _imported(node, package)
        if isinstance(node, ast.Call) and _last_name(node.func) in _IMPORTERS:
            first = node.args[0] if node.args else None
            literal = first.value if isinstance(first, ast.Constant) and isinstance(first.value, str) else "."
            needs.everything |= literal.startswith(".")
            names = [] if literal.startswith(".") else [literal]
        for name in names:
            top = name.partition(".")[0]
            if name == "stepward.mcp":  # which the layer holds, but without the SDK
                needs.required.setdefault("mcp", getattr(node, "lineno", 0))
            needs.data |= name in _FINDS_FILES or top in _FINDS_FILES
            if top in PACKAGES:
                needs.modules.add(name)
            if certain and (name == names[0] or not isinstance(node, ast.ImportFrom)):
                needs.required.setdefault(name if top in PACKAGES else top, getattr(node, "lineno", 0))
        needs.data |= _last_name(node) in ("__file__", "__path__") or _is_project_path(node)
    return needs


def _walk(root: ast.AST) -> Iterator[tuple[ast.AST, bool]]:
    """Each node that can run, and whether an import there is unconditional."""
    waiting = [(root, True)]
    while waiting:
        node, certain = waiting.pop()
        yield node, certain
        for_types = isinstance(node, ast.If) and _last_name(node.test) == "TYPE_CHECKING"
        children = node.orelse if for_types and isinstance(node, ast.If) else ast.iter_child_nodes(node)
        waiting += [(child, certain and not isinstance(node, ast.If | ast.Try | ast.With)) for child in children]


def _imported(node: ast.AST, package: str) -> list[str]:
    """`from a import b` gives "a" and "a.b": only the files can tell whether `b` is a module."""
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom) and node.level <= package.count(".") + 1:
        base = resolve_name("." * node.level + (node.module or ""), package)
        return [base, *(f"{base}.{alias.name}" for alias in node.names)]
    return []


def _last_name(node: ast.AST) -> str:
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""


def _is_project_path(node: ast.AST) -> bool:
    """Such as "functions/rates.csv", which is relative to the Lambda's working folder."""
    text = node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""
    return text.removeprefix("./").partition("/")[0] in PACKAGES and "\n" not in text
