"""A body reads results and the state as JSON data. These find where it takes them for what they were in Python."""

import ast
from collections.abc import Iterator

from stepward.vault.results import VERDICT
from stepward_infra.compiler.definition import Definition
from stepward_infra.compiler.problems import Code, Problem
from stepward_infra.compiler.project import Project
from stepward_infra.compiler.python.annotations import Leaf, Search
from stepward_infra.compiler.python.bodies import Body, Data
from stepward_infra.compiler.python.definitions import PythonDefinition
from stepward_infra.compiler.python.expressions import Evaluator
from stepward_infra.compiler.python.scopes import scope_of
from stepward_infra.compiler.python.values import Class, External, Function, Module, target_of


def check(project: Project, definition: Definition) -> Iterator[Problem]:
    if isinstance(definition, PythonDefinition):
        reader = _Data(project, definition)
        yield from reader.required_decimals()
        for stage, body in definition.bodies.items():
            for function in body.followed:
                yield from reader.tested_decimals(body, function)
                yield from reader.open_verdicts(stage, body, function)


class _Data:
    def __init__(self, project: Project, definition: PythonDefinition) -> None:
        self.definition, self.tools = definition, project.tool_functions

    def leaves(self, data: Data) -> list[Leaf]:
        if data.source == "state" and isinstance(self.definition.state, Class):
            return Search(data.path).member(self.definition.state)
        return Search(data.path).result(self.tools[data.tool]) if data.tool in self.tools else []

    def required_decimals(self) -> Iterator[Problem]:
        for name, part in self.definition.parts.items():
            for field in part.stage.requires:
                if any(map(_may_be_zero, self.leaves(Data("state", tuple(field.split(".")))))):
                    message = f'stage {name!r} requires {field!r}, a Decimal, which is stored as text: "0" is true'
                    fix = "declare it with `Field(gt=0)`, or require a bool"
                    yield Problem(Code.DECIMAL_AS_TEXT, *part.declared.at("requires"), message, fix)

    def tested_decimals(self, body: Body, function: Function) -> Iterator[Problem]:
        scope, module = scope_of(function.node), function.module
        doubts = [(node, _may_be_zero, '"0" is true') for node in scope.tested]
        for compare in scope.comparisons:
            sides = [compare.left, *compare.comparators]
            if any(_is_number(module, each) for each in sides):
                doubts += [(node, _is_decimal, "it equals no number") for node in sides]
        for node, is_misread, why in doubts:
            if any(is_misread(leaf) for data in body.data.get(node, ()) for leaf in self.leaves(data)):
                message = f"{module.brief(node)} is a Decimal, which a body gets as text: {why}"
                yield Problem(Code.DECIMAL_AS_TEXT, *module.at(node), message, "convert it with `Decimal(...)` first")

    def open_verdicts(self, stage: str, body: Body, function: Function) -> Iterator[Problem]:
        """A gate that passes unless a check gives some text. If the user's secret is that text, it is scrubbed."""
        module, proofs = function.module, [each for each in self.definition.graph.proofs if each.gate == stage]
        for branch in (
            (node for node in ast.walk(function.node) if isinstance(node, ast.If | ast.IfExp)) if proofs else ()
        ):
            test = branch.test
            if not isinstance(test, ast.Compare) or not (words := _words(test.comparators[0])):
                continue
            exits = [each for node in _returned(branch) for each in _exits(module, node)]
            passes = any(kind == "to" and proof.next in (None, target) for kind, target in exits for proof in proofs)
            if not exits or passes != isinstance(test.ops[0], ast.NotEq | ast.NotIn):
                continue
            if any(self.can_be_scrubbed(data, words) for data in body.data.get(test.left, ())):
                message = f"a secret reply of {words[0]!r} turns {module.brief(test.left)} into a token, which passes"
                fix = "test for the answer that passes, or declare the tool's answers as a Literal or an Enum"
                yield Problem(Code.OPEN_VERDICT, *module.at(test), message, fix)

    def can_be_scrubbed(self, data: Data, words: list[str]) -> bool:
        if (tool := self.tools.get(data.tool)) is None or (not data.path and all(map(VERDICT.fullmatch, words))):
            return False
        returned = (each.value for each in scope_of(tool.node).returns if each.value)
        written = {node.value for each in returned for node in ast.walk(each) if isinstance(node, ast.Constant)}
        given = (leaf for name in scope_of(tool.node).parameters for leaf in Search((name,), True).parameter(tool))
        is_open = any(leaf.kind in ("text", "unknown") for leaf in self.leaves(data))
        return is_open and Leaf("token") in given and not written.issuperset(words)


def _is_decimal(leaf: Leaf) -> bool:
    return leaf.kind == "decimal"


def _may_be_zero(leaf: Leaf) -> bool:
    return _is_decimal(leaf) and leaf.may_be_zero


def _is_number(module: Module, node: ast.expr) -> bool:
    if isinstance(node, ast.Call):
        return bool(Evaluator(module).reference(node.func) == External("decimal.Decimal"))
    return isinstance(node, ast.Constant) and type(node.value) in (int, float)


def _words(node: ast.expr) -> list[str]:
    items = node.elts if isinstance(node, ast.Tuple | ast.List | ast.Set) else [node]
    return [
        each.value for each in items if isinstance(each, ast.Constant) and isinstance(each.value, str) and each.value
    ]


def _returned(branch: ast.If | ast.IfExp) -> list[ast.expr | None]:
    if isinstance(branch, ast.IfExp):
        return [branch.body]
    return [line.value for line in branch.body if isinstance(line, ast.Return)]


def _exits(module: Module, node: ast.expr | None) -> Iterator[tuple[str, object]]:
    """The kind and the written target of a transition."""
    meaning = Evaluator(module).reference
    if isinstance(node, ast.Call) and isinstance(callee := meaning(node.func), External) and callee.exit:
        target = target_of(node)
        yield callee.exit, target.value if isinstance(target, ast.Constant) else target and meaning(target)
