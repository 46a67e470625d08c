"""Describes what is public as plain data, and says what a later description has broken.

A description maps each part of a thing (a parameter, a flag, a field) to its traits. Traits that are lists may grow.
"""

import ast
import inspect
import json
import re
import textwrap
from enum import EnumType
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from typing import get_args, get_overloads, get_type_hints

from typer.main import get_command

from stepward_infra.cli.main import app
from stepward_infra.compiler.project import read_graphs
from stepward_infra.local.cloud import LocalCloud

HERE = Path(__file__).parent
PROJECTS = HERE / "projects"
#: Vault tokens, and references that are made from idempotency keys.
_RANDOM = re.compile("[0-9A-Fa-f]{8,}")


def breaks(released, now):
    """Why code that was written against `released` might fail on `now`."""
    found = [f"{part} is new, and required" for part in now if part not in released and now[part].get("required")]
    for part, traits in released.items():
        if part not in now:
            found.append(f"{part} is gone")
            continue
        if now[part].get("required") and not traits.get("required"):
            found.append(f"{part} has become required")
        for trait, was in traits.items():
            value = now[part].get(trait)
            if not _kept(trait, was, value):
                found.append(f"{part}: {trait} was {was!r}, and is {value!r}")
    return found


def _kept(trait, was, value):
    if trait == "type":  # of a response, so it may narrow, where what is accepted may widen
        return set(str(value).split(" or ")) <= set(was.split(" or "))
    return trait == "required" or (set(was) <= set(value or ()) if isinstance(was, list) else was == value)


def _traits(**traits):
    return {name: value for name, value in traits.items() if value is not None and value is not False and value != []}


def _default(value):
    value = value.value if isinstance(type(value), EnumType) else value
    return repr(value) if isinstance(value, str | int | float | tuple | None) else None


def _ours(cls):
    return [base for base in cls.__mro__ if base.__module__.startswith("stepward")]


@cache
def members(cls):
    """The public methods, fields and instance attributes that our own code gives a class."""
    names = set()
    for base in _ours(cls):
        names |= {*vars(base), *inspect.get_annotations(base)}
        for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(base)))):
            if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
                names.add(node.attr)
    return {name for name in names if not name.startswith("_") or name in ("__call__", "__enter__", "__getitem__")}


def signature(function):
    parts = {"()": _traits(awaited=repr(inspect.iscoroutinefunction(function)))} if inspect.isroutine(function) else {}
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    for index, each in enumerate(parameters):
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            parts["*" if each.kind is each.VAR_POSITIONAL else "**"] = {}
        else:
            parts[f"#{index}" if each.kind is each.POSITIONAL_ONLY else each.name] = _traits(
                position=index if each.kind is not each.KEYWORD_ONLY else None,
                required=each.default is each.empty,
                default=_default(each.default),
            )
    return parts


def name(path):
    """`path` is such as "stepward:tool" or "stepward:Client.start". Raises if there is no such thing."""
    owner, _, member = path.rpartition(".")
    if ":" in owner:
        if member not in members(cls := resolve_name(owner)):
            raise AttributeError(f"{path} is gone")
        value = getattr(cls, member, None)
        return signature(value) if inspect.isfunction(value) or inspect.ismethod(value) else {}
    value = resolve_name(path)
    if not inspect.isclass(value):
        forms = [value, *get_overloads(value)] if inspect.isfunction(value) else []
        return {part: traits for form in reversed(forms) for part, traits in signature(form).items()}
    if issubclass(value, BaseException):
        return {"except": {"bases": [base.__name__ for base in value.__mro__[1:-2]]}}
    return signature(value.__init__) if inspect.isfunction(value.__init__) else {}


def _choices(hint):
    if isinstance(hint, EnumType):
        return [each.value for each in hint]
    return [hint] if isinstance(hint, str) else [choice for inner in get_args(hint) for choice in _choices(inner)]


def commands(command=None, words="stepward"):
    command, parts = command or get_command(app), {}
    hints = get_type_hints(inspect.unwrap(command.callback)) if command.callback else {}
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for each in command.params:
        spellings = [f"argument {arguments.index(each)}"] if each in arguments else [*each.opts, *each.secondary_opts]
        for spelling in spellings:
            parts[spelling] = _traits(
                required=each.required,
                takes="nothing" if getattr(each, "is_flag", False) else "a value",
                repeats=each.multiple or each.nargs == -1,
                default=None if each.required else _default(each.default),
                variable=each.envvar,
                choices=_choices(hints.get(each.name)),
            )
    found = {words: parts}
    for word, child in getattr(command, "commands", {}).items():
        found |= commands(child, f"{words} {word}")
    return found


def _alternatives(schema, schemas):
    if "$ref" in schema:
        return _alternatives(schemas[schema["$ref"].rpartition("/")[2]], schemas)
    options = schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf")
    return [each for option in options for each in _alternatives(option, schemas)] if options else [schema]


def _fields(path, schema, required, schemas):
    """Yields (dotted path, whether it is required, its alternatives) for a schema and all that is in it."""
    alternatives = _alternatives(schema, schemas)
    yield path, required, alternatives
    for each in alternatives:
        for field, inner in each.get("properties", {}).items():
            yield from _fields(f"{path}.{field}", inner, field in each.get("required", ()), schemas)
        for inner in (each.get("items"), each.get("additionalProperties")):
            if inner and isinstance(inner, dict):
                yield from _fields(f"{path}[]", inner, False, schemas)


def _types(alternatives):
    return sorted({each["type"] for each in alternatives if "type" in each})


def routes(document):
    """Two descriptions of each route of an OpenAPI document: of what it takes, and of what it gives."""
    schemas, requests, responses = document["components"]["schemas"], {}, {}
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            route = f"{method.upper()} {path}"
            given = [
                (f"{p['in']} {p['name']}", p["schema"], p.get("required")) for p in operation.get("parameters", ())
            ]
            given += [
                ("body", c["schema"], False) for c in operation.get("requestBody", {}).get("content", {}).values()
            ]
            requests[route] = {
                field: _traits(
                    required=required,
                    types=_types(options),
                    choices=[value for each in options for value in each.get("enum", ())],
                )
                for part in given
                for field, required, options in _fields(*part, schemas)
            }
            for status, response in operation["responses"].items():
                for content in response["content"].values():
                    responses[f"{route} {status}"] = {
                        field: _traits(always=required, type=" or ".join(_types(options)) or None)
                        for field, required, options in _fields("body", content["schema"], False, schemas)
                    }
    return requests, responses


def openapi():
    with LocalCloud(PROJECTS / "template_agent") as cloud:
        return cloud.client().request("GET", "/openapi.json")


def outcomes(project):
    """A project's definition hashes, and how each of its scenarios ends."""
    root = PROJECTS / project
    found = {"definitions": {graph.name: graph.definition for graph in read_graphs(root)}}
    with LocalCloud(root, timeout=120) as cloud:
        for file in sorted(root.glob("events/scenarios/*")):
            run = cloud.run(file)
            ending = {
                "status": run.status,
                "paused_for": run.paused_for,
                "error": run.error and run.error["code"],
                "result": run.result,
                "path": run.path,
                "calls": [f"{each['name']} {each['args']}: {each['status']}" for each in run.tool_results],
                "entered": sorted(tool for run_id, tool, _ in cloud.world.calls if run_id == run.run_id),
            }
            found[file.name] = json.loads(_RANDOM.sub("*", json.dumps(ending)))
    return found
