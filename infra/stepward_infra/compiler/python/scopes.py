"""Sorts the nodes of one function into what it binds, what it refers to and what it returns."""

import ast
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from stepward_infra.compiler.python.source import bound_name
from stepward_infra.compiler.python.values import FunctionNode


@dataclass
class Scope:
    """Lambdas, comprehensions and classes count as part of the function, with their own variables opaque."""

    positional: list[str]
    parameters: list[str]
    #: For each variable, the expressions that are plainly assigned to it.
    assigned: dict[str, list[ast.expr]] = field(default_factory=dict)
    #: Variables that are bound in any other way.
    opaque: set[str] = field(default_factory=set)
    imports: list[ast.Import | ast.ImportFrom] = field(default_factory=list)
    functions: list[FunctionNode] = field(default_factory=list)
    #: Each name and attribute that is read, with the node that it is part of.
    references: list[tuple[ast.expr, ast.AST]] = field(default_factory=list)
    stores: list[ast.Attribute] = field(default_factory=list)
    calls: list[ast.Call] = field(default_factory=list)
    returns: list[ast.Return] = field(default_factory=list)
    #: Expressions that are operands, or are thrown away.
    consumed: list[ast.expr] = field(default_factory=list)
    #: Expressions whose truth is taken.
    tested: list[ast.expr] = field(default_factory=list)
    comparisons: list[ast.Compare] = field(default_factory=list)
    yields: bool = False


_SCOPES: WeakKeyDictionary[FunctionNode, Scope] = WeakKeyDictionary()


def scope_of(function: FunctionNode) -> Scope:
    if function not in _SCOPES:
        _SCOPES[function] = _read(function)
    return _SCOPES[function]


def _read(function: FunctionNode) -> Scope:
    args = function.args
    positional = [each.arg for each in (*args.posonlyargs, *args.args)]
    scope = Scope(positional, positional + [each.arg for each in args.kwonlyargs])
    scope.opaque |= {each.arg for each in (args.vararg, args.kwarg) if each}
    plain: set[ast.expr] = set()
    pending: list[tuple[ast.AST, ast.AST]] = [(each, each) for each in function.body]
    for node, parent in pending:  # grows as it is walked, parents first
        if isinstance(node, ast.Name | ast.Attribute):
            if isinstance(node.ctx, ast.Load):
                scope.references.append((node, parent))
            elif isinstance(node, ast.Attribute):
                scope.stores.append(node)
            elif node not in plain:
                scope.opaque.add(node.id)
            if isinstance(node, ast.Attribute):
                pending.append((node.value, node))
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            scope.functions.append(node)
            scope.opaque.update(
                name for each in ast.walk(node) if isinstance(each, ast.Nonlocal) for name in each.names
            )
            pending += [
                (each, node) for each in (*node.decorator_list, *node.args.defaults, *node.args.kw_defaults) if each
            ]
        elif not isinstance(node, ast.Constant):
            _note(scope, node, plain)
            scope.consumed += _consumed(node)
            scope.tested += _tested(node)
            owner = parent if isinstance(node, ast.keyword) else node
            pending += [(child, owner) for child in ast.iter_child_nodes(node)]
    return scope


def _note(scope: Scope, node: ast.AST, plain: set[ast.expr]) -> None:
    match node:
        case ast.Call():
            scope.calls.append(node)
        case ast.Compare():
            scope.comparisons.append(node)
        case ast.Return():
            scope.returns.append(node)
        case ast.Assign() | ast.AnnAssign() | ast.NamedExpr():
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                if isinstance(target, ast.Name):
                    plain.add(target)
                    scope.assigned.setdefault(target.id, []).extend([node.value] if node.value else [])
        case ast.Import() | ast.ImportFrom():
            scope.imports.append(node)
        case ast.Yield() | ast.YieldFrom():
            scope.yields = True
        case ast.Global() | ast.Nonlocal():
            scope.opaque.update(node.names)
        case ast.arg():
            scope.opaque.add(node.arg)
        case ast.ClassDef():
            stored = (each for each in ast.walk(node) if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store))
            scope.opaque.update([node.name, *(each.id for each in stored)])
            scope.opaque.update(each.name for each in node.body if isinstance(each, FunctionNode))
        case _ if name := bound_name(node):
            scope.opaque.add(name)


def items_of(node: ast.expr) -> list[ast.expr]:
    """The expressions that a display or a comprehension is made of."""
    if isinstance(node, ast.GeneratorExp | ast.ListComp | ast.SetComp):
        return [node.elt]
    return node.elts if isinstance(node, ast.List | ast.Tuple | ast.Set) else []


def _tested(node: ast.AST) -> list[ast.expr]:
    match node:
        case ast.If(test) | ast.IfExp(test) | ast.While(test) | ast.Assert(test) | ast.UnaryOp(ast.Not(), test):
            return [test]
        case ast.Call(ast.Name("bool"), [test]) | ast.match_case(guard=ast.expr() as test):
            return [test]
        case ast.Call(ast.Name("all" | "any"), [items]):
            return items_of(items)
        case ast.Call(ast.Name("filter"), [ast.Lambda(body=test), _]):
            return [test]
        case ast.BoolOp(ast.And(), tests) | ast.comprehension(ifs=tests):
            return tests
    return []


def _consumed(node: ast.AST) -> list[ast.expr]:
    if isinstance(node, ast.Expr):
        return [node.value]
    if isinstance(node, ast.BoolOp):
        return node.values
    if isinstance(node, ast.Compare):
        return [node.left, *node.comparators]
    if isinstance(node, ast.Match):
        return [node.subject]
    return [node.operand] if isinstance(node, ast.UnaryOp) else []
