"""Writes a server's tools as the source of one file. Whatever the server said is in it only as a literal."""

import ast
import builtins
import json
import keyword
import re
import sys
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from types import ModuleType

from stepward.definition.graph import ToolInfo
from stepward.errors import DefinitionError
from stepward.formats import Json
from stepward.mcp import McpServer
from stepward.tools import misnamed
from stepward_infra.compiler.schemas import describe_tool
from stepward_infra.mcp.annotations import IMPORTED, IMPORTS, Types, short_hash, types_of
from stepward_infra.mcp.docstrings import docstring
from stepward_infra.mcp.schemas import Inexpressible, Names, Reduced, allows_null

MAX_LISTING_BYTES = 100_000

_HEADER = '''"""The tools of an MCP server, as `stepward mcp add {name}` wrote them. Yours to edit.

Models read the descriptions that are here, and never the server's: review them.
`stepward mcp check {name}` reports what the server has changed since.
"""
'''
_HINTS = {
    "readOnlyHint": '# The server says that this only reads. If you trust it, make the effect "read".',
    "idempotentHint": '# The server says that a repeat is safe. If you trust it, use "idempotent".',
    "destructiveHint": "# The server says that this can destroy data. Consider requires_approval=True.",
}


@dataclass
class Written:
    """One tool."""

    listed: Json
    info: ToolInfo
    source: str
    classes: dict[str, str]
    unchecked: list[str]


@dataclass
class ToolFile:
    """The tools that have been added so far.

    Args:
        kept: By the server's name for it, the options of each tool in the file that this one replaces.
        elsewhere: By name, the file of each other tool of the project.
        set_aside: As `kept`, for tools that had left the file before.
        unproven: The tools that were "idempotent", perhaps by an edit that is now lost, and are "once" again.
    """

    name: str
    server: McpServer
    prefix: str = ""
    kept: Mapping[str, ToolInfo] = field(default_factory=dict)
    elsewhere: Mapping[str, str] = field(default_factory=dict)
    set_aside: Mapping[str, ToolInfo] = field(default_factory=dict)
    unproven: Sequence[str] = ()
    #: By function.
    tools: dict[str, Written] = field(default_factory=dict, init=False)
    #: By the server's name for it, why a tool was left out.
    skipped: dict[str, str] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        self._names = Names({*dir(builtins), *keyword.kwlist, *IMPORTED, "McpServer", "server", "tool"})

    @property
    def options(self) -> dict[str, ToolInfo]:
        return {**self.set_aside, **self.kept}

    def add(self, listed: Json) -> None:
        try:
            self._add(listed)
        except Inexpressible as error:
            self.skipped[listed["name"]] = str(error)
        except (SyntaxError, ValueError, RecursionError) as error:
            self.skipped[listed["name"]] = f"it cannot be written as Python ({type(error).__name__})"

    def source(self) -> str:
        """It is yet to be formatted."""
        return self._module(self.tools.values())

    def _module(self, tools: Iterable[Written]) -> str:
        classes, functions = dict[str, str](), []
        for each in tools:
            classes |= {name: source for name, source in each.classes.items() if name not in classes}
            functions.append(each.source)
        server = f"server = McpServer({', '.join([repr(self.server.url), *_options(self.server)])})"
        body = "\n\n".join([server, *classes.values(), *functions])
        return "\n".join([_HEADER.format(name=self.name), *_imports(body), "", body])

    def _add(self, listed: Json) -> None:
        if len(json.dumps(listed)) > MAX_LISTING_BYTES:
            raise Inexpressible(f"its description and schemas are more than {MAX_LISTING_BYTES:,} bytes")
        if listed.get("execution", {}).get("taskSupport") == "required":
            raise Inexpressible("the server runs it only as a task")
        if not re.search("[A-Za-z0-9]", listed["name"]):
            raise Inexpressible("its name has no ASCII letter or digit")
        name = tool_name(self.prefix, listed["name"])
        function = self._names.take(_identifier(name), f"{_identifier(name)}_")
        info = self.options.get(listed["name"], ToolInfo(name))
        if info.name in self.elsewhere:
            raise Inexpressible(f"{self.elsewhere[info.name]} has a tool {info.name!r} too; use --prefix")
        if any(each.info.name == info.name for each in self.tools.values()):
            raise Inexpressible(f"another of the server's tools is also called {info.name!r} here")
        written = self._written(listed, function, info)
        _try_out(self._module([written]), function)
        self.tools[function] = written

    def _written(self, listed: Json, function: str, info: ToolInfo) -> Written:
        schema = Reduced(listed["inputSchema"], function, self._names)
        root = schema.parameters()
        given = dict(sorted(root["properties"].items(), key=lambda each: each[0] not in root["required"]))
        variables = _variables(given)
        described = {variables[name]: each.pop("description", "") for name, each in given.items()}
        types = types_of([(each, name in root["required"]) for name, each in given.items()], schema.classes)
        parameters = [
            f"{variable}: {annotation}{f' = {default}' if default else ''}"
            for variable, (annotation, default) in zip(variables.values(), types.fields, strict=True)
        ]
        # None stands for "left out", except where it is no default and the server takes null.
        nullable = {
            name
            for name, each in given.items()
            if allows_null(each) and (name in root["required"] or "default" in each)
        }
        call = f"server.call({', '.join([repr(listed['name']), *_arguments(variables, nullable)])})"
        result, unwrap = self._result(listed.get("outputSchema"), function)
        description = listed.get("description", "").strip() or listed.get("title", "").strip() or info.name
        body = f"{docstring(description, described)}\nreturn {call}{unwrap}"

        named = [f"name={info.name!r}"] if info.name != function or misnamed(function) else []
        options = [*named, f"effect={info.effect!r}", *_options(replace(info, effect="once"))]
        lines = [
            *_hint(listed.get("annotations", {}), info),
            f"@tool({', '.join(options)})",
            f"def {function}({', '.join(parameters)}) -> {result.fields[0][0]}:",
            textwrap.indent(body, " " * 4),
        ]
        return Written(
            listed, info, "\n".join(lines), types.classes | result.classes, [*dict.fromkeys(schema.unchecked)]
        )

    def _result(self, document: Json | None, function: str) -> tuple[Types, str]:
        """Its type, and what unwraps it. Servers wrap all but objects, and `{"result": false}` would pass for true."""
        properties = (document or {}).get("properties")
        is_wrapped = (
            document and isinstance(properties, dict) and [*properties] == ["result"] == document.get("required")
        )
        unwrap = '["result"]' if is_wrapped else ""
        try:
            schema = Reduced(document or {}, function, self._names, is_result=True)
            found = schema.type_of({"$ref": "#/properties/result" if is_wrapped else "#"}, (f"{function} result",))
            return types_of([(found, True)], schema.classes, as_dicts=True), unwrap
        except Inexpressible:
            return Types(fields=[("Any", None)]), unwrap


def tool_name(prefix: str, listed: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", prefix + listed)[:64]


def _imports(body: str) -> Iterator[str]:
    used = {node.id for node in ast.walk(ast.parse(body)) if isinstance(node, ast.Name)}
    for module, names in IMPORTS.items():
        yield from (f"from {module} import {name}" for name in names if name.split()[-1] in used)
    yield from ("from stepward import tool", "from stepward.mcp import McpServer")


def _options(value: McpServer | ToolInfo) -> list[str]:
    """Those that differ from their defaults. The first field is given apart."""
    chosen = (each.name for each in fields(value)[1:] if getattr(value, each.name) != each.default)
    return [f"{name}={getattr(value, name)!r}" for name in chosen]


def _hint(hints: Json, info: ToolInfo) -> list[str]:
    undecided = info.effect == "once" and not info.requires_approval
    return [comment for hint, comment in _HINTS.items() if undecided and hints.get(hint) is True][:1]


def _identifier(name: str) -> str:
    name = re.sub(r"[^A-Za-z0-9_]", "_", name).lstrip("_")[:64]
    return name if name[:1].isalpha() else f"value_{name}".rstrip("_")


def _variables(names: Iterable[str]) -> dict[str, str]:
    """Of arguments that Python would spell alike, none gets that name: policy may know it as another's."""
    reserved = {*keyword.kwlist, "server", "ctx"}
    spelled = {name: _identifier(name) + "_" * (_identifier(name) in reserved) for name in names}
    counts = Counter(spelled.values())
    return {name: f"{each}_{short_hash(name)}" if counts[each] > 1 else each for name, each in spelled.items()}


def _arguments(variables: Mapping[str, str], nullable: set[str]) -> Iterator[str]:
    def mapping(names: Iterable[str]) -> str:
        return f"{{{', '.join(f'{name!r}: {variables[name]}' for name in names)}}}"

    if nullable:
        yield mapping(name for name in variables if name in nullable)
    others = [name for name in variables if name not in nullable]
    yield from (f"{name}={name}" for name in others if variables[name] == name)
    if renamed := [name for name in others if variables[name] != name]:
        yield f"**{mapping(renamed)}"


def _try_out(source: str, function: str) -> None:
    """As the compiler will, so that one tool cannot keep the project from compiling."""
    module = sys.modules["_stepward_trial"] = ModuleType("_stepward_trial")
    try:
        exec(compile(source, "<generated>", "exec", dont_inherit=True), vars(module))
        describe_tool(getattr(module, function))
    except DefinitionError as error:
        raise Inexpressible(str(error)) from None
    except Exception as error:
        raise Inexpressible(f"its types cannot be built ({type(error).__name__})") from None
    finally:
        del sys.modules[module.__name__]
