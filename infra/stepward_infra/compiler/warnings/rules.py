"""Rules that would never be asked, whose verdict would be lost, or whose totals would not hold."""

import ast
from collections.abc import Iterator
from typing import Any

from stepward.values.hints import suggest
from stepward_infra.compiler.problems import Code, Place, Problem
from stepward_infra.compiler.project import Project
from stepward_infra.compiler.python.annotations import Search
from stepward_infra.compiler.python.expressions import Evaluator
from stepward_infra.compiler.python.scopes import scope_of
from stepward_infra.compiler.python.source import with_imports
from stepward_infra.compiler.python.values import External, Function

_HOMES = {"rule": "functions.policy", "on": "functions.hooks"}
_OBJECTIONS = [External(f"stepward.Decision.{kind}") for kind in ("reject", "interrupt", "confirm")]


def check(project: Project) -> Iterator[Problem]:
    for decorator, home in _HOMES.items():
        yield from _out_of_force(project, decorator, home)
    if policy := project.module("functions.policy"):
        functions = [function for module in with_imports([policy]) for function in module.functions]
        for function in functions:
            yield from _dropped_decisions(function)
            yield from _totals(project, function, functions)


def _decorated(function: Function, name: str) -> ast.expr | None:
    for each in function.node.decorator_list:
        if _meaning(function, each.func if isinstance(each, ast.Call) else each) == External(f"stepward.{name}"):
            return each
    return None


def _meaning(function: Function, node: ast.expr) -> Any:
    """What a literal, or a name that is not the function's own, stands for."""
    scope = scope_of(function.node)
    if isinstance(node, ast.Name) and node.id in (*scope.parameters, *scope.assigned, *scope.opaque):
        return None
    return node.value if isinstance(node, ast.Constant) else Evaluator(function.module).reference(node)


def _out_of_force(project: Project, decorator: str, home: str) -> Iterator[Problem]:
    """`compile` refuses one that is anywhere else under functions/."""
    module = project.module(home)
    in_force = [each for each in (module.names.values() if module else ()) if isinstance(each, Function)]
    shared = [each for each in project.function_modules() if each.name.startswith("functions.shared")]
    for function in (each for file in (*project.workflow_modules, *shared) for each in file.functions):
        if (written := _decorated(function, decorator)) and function not in in_force:
            message = f"{'rule' if decorator == 'rule' else 'hook'} {function.node.name!r} would never be called"
            fix = f"move it to {home.replace('.', '/')}.py, or import it there by name from functions/shared"
            yield Problem(Code.NEVER_CALLED, *function.module.at(written), message, fix)


def _dropped_decisions(function: Function) -> Iterator[Problem]:
    read = {
        each.id for each in ast.walk(function.node) if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Load)
    }
    dropped = [each.value for each in ast.walk(function.node) if isinstance(each, ast.Expr)]
    dropped += [each for name, nodes in scope_of(function.node).assigned.items() if name not in read for each in nodes]
    for node in dropped:
        if _objects(function, node, {function}):
            message = f"{function.node.name!r} drops the decision of {function.module.brief(node)}, and so allows"
            yield Problem(Code.DROPPED_DECISION, *function.module.at(node), message, "return it")


def _objects(function: Function, node: ast.expr | None, seen: set[Function]) -> bool:
    """Whether an expression may give a decision other than to allow, itself or through a function of the project."""
    if isinstance(node, ast.IfExp | ast.BoolOp):
        options = node.values if isinstance(node, ast.BoolOp) else [node.body, node.orelse]
        return any(_objects(function, each, seen) for each in options)
    callee = _meaning(function, node.func) if isinstance(node, ast.Call) else None
    if isinstance(callee, Function) and callee not in seen:
        seen.add(callee)
        return any(_objects(callee, each.value, seen) for each in scope_of(callee.node).returns)
    return callee in _OBJECTIONS


def _totals(project: Project, function: Function, policy: list[Function]) -> Iterator[Problem]:
    tools, reported = project.tool_functions, set()
    for place, tool, argument in (*_of_the_run(function), *_of_the_batch(function)):
        if tool not in tools:
            fix = suggest(tool, tools, "name a tool of functions/tools/")
            yield Problem(Code.UNKNOWN_TOTAL, *place, f"a rule counts calls of unknown tool {tool!r}", fix)
        elif argument is not None and (tool, argument) not in reported:
            reported.add((tool, argument))
            leaves = Search(tuple(argument.split(".")), summed=True).parameter(tools[tool])
            numbers = [leaf for leaf in leaves if leaf.kind in ("decimal", "number")]
            if not numbers and not any(leaf.kind in ("unknown", "choice") for leaf in leaves):
                others = [name for name in scope_of(tools[tool].node).parameters if name != argument]
                fix = suggest(argument, others, "name a number that is not `Detokenise`")
                yield Problem(Code.UNKNOWN_TOTAL, *place, f"{tool!r} has no numeric argument {argument!r}", fix)
            elif any(leaf.may_be_negative for leaf in numbers) and not _tests_sign(policy, tool, argument):
                message = f"a rule sums {argument!r} of {tool!r}, where a negative amount would make room under a limit"
                yield Problem(Code.NEGATIVE_AMOUNT, *place, message, "declare it with `Field(gt=0)`")


def _of_the_run(function: Function) -> Iterator[tuple[Place, str, str | None]]:
    """Each `run.total(tool, argument)` and `run.count(tool)` whose tool is written out."""
    scope = scope_of(function.node)
    names = scope.positional[1:2] if _decorated(function, "rule") else {"run"} & {*scope.parameters}
    for call in scope.calls:
        match call.func:
            case ast.Attribute(ast.Name(name), "total" | "count") if name in names:
                given = dict(zip(("tool", "argument"), call.args, strict=False))
                given |= {each.arg or "": each.value for each in call.keywords}
                tool, argument = (
                    _meaning(function, given[key]) if key in given else None for key in ("tool", "argument")
                )
                is_the_calls = isinstance(node := given.get("tool"), ast.Attribute) and node.attr == "name"
                for each in [tool] if isinstance(tool, str) else _judged(function) if is_the_calls else []:
                    yield function.module.at(call), each, argument if isinstance(argument, str) else None


def _of_the_batch(function: Function) -> Iterator[tuple[Place, str, str | None]]:
    """Each `sum(each.args[argument] for each in call.batch)`."""
    for call in scope_of(function.node).calls:
        match call:
            case ast.Call(ast.Name("sum"), [ast.GeneratorExp(item, [loop]) | ast.ListComp(item, [loop]), *_]):
                is_whole_batch = isinstance(loop.iter, ast.Attribute) and loop.iter.attr == "batch" and not loop.ifs
                if is_whole_batch and (argument := _argument(item)):
                    yield from ((function.module.at(call), tool, argument) for tool in _judged(function))


def _argument(node: ast.expr) -> str | None:
    """The dotted name in `each.args["payment"].amount`."""
    match node:
        case ast.Subscript(ast.Attribute(attr="args"), ast.Constant(str(name))):
            return name
        case ast.Subscript(inner, ast.Constant(str(name))) | ast.Attribute(inner, name) if outer := _argument(inner):
            return f"{outer}.{name}"
    return None


def _judged(function: Function) -> list[str]:
    """The tools in its `@rule(tools=...)`."""
    keywords = getattr(_decorated(function, "rule"), "keywords", ())
    tools = [Evaluator(function.module).value(each.value) for each in keywords if each.arg == "tools"]
    return [
        name for each in tools for name in (each if isinstance(each, list | tuple) else [each]) if type(name) is str
    ]


def _tests_sign(policy: list[Function], tool: str, argument: str) -> bool:
    """Whether any rule for the tool compares the argument, or a variable of its name, with zero."""
    name = argument.rpartition(".")[2]
    for function in (each for each in policy if tool in (_judged(each) or [tool])):
        scope = scope_of(function.node)
        held = {name, *(key for key, nodes in scope.assigned.items() if argument in map(_argument, nodes))}
        for compare in scope.comparisons:
            sides = [compare.left, *compare.comparators]
            is_ours = any(_argument(each) == argument or getattr(each, "id", None) in held for each in sides)
            if is_ours and any(isinstance(each, ast.Constant) and each.value == 0 for each in sides):
                return True
    return False
