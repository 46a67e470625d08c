"""What `functions/policy.py` puts in force, and the invariants that are made and left out of it."""

import ast
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stepward.invariants import MADE, NAME_CHARS, Invariant, named_in
from stepward.rules import Rule
from stepward.tools import Tool
from stepward_infra.compiler.problems import Code, Place, Problem
from stepward_infra.compiler.python.expressions import Evaluator
from stepward_infra.compiler.python.source import Sources
from stepward_infra.compiler.python.values import External, Module

_CLASS = r"After|OncePer|Limit"


@dataclass(frozen=True)
class Policy:
    """The imported objects."""

    sources: Sources
    tools: Mapping[str, Tool[..., Any]]
    rules: list[Rule]
    invariants: list[Invariant]

    @classmethod
    def of(cls, sources: Sources, tools: Mapping[str, Tool[..., Any]], variables: Mapping[str, Any]) -> "Policy":
        rules = [each for each in variables.values() if isinstance(each, Rule)]
        return cls(sources, tools, rules, named_in(variables))

    def place(self, invariant: Invariant) -> Place:
        file, line = invariant.written_at
        return (self.sources.shown(Path(file)), line) if Path(file).is_file() else ("functions/policy.py", 0)

    def problem(self, code: Code, invariant: Invariant, message: str, fix: str) -> Problem:
        return Problem(code, *self.place(invariant), f"invariant {invariant.name!r} {message}", fix)


@contextmanager
def invariants_made() -> Iterator[list[Invariant]]:
    made: list[Invariant] = []
    token = MADE.set(made)
    try:
        yield made
    finally:
        MADE.reset(token)


def makes_invariants(file: Module) -> bool:
    """Nothing may import such a file, and then only importing it shows what it makes."""
    if file.problems or not re.search(_CLASS, file.source):
        return False
    calls = (each for each in ast.walk(ast.parse(file.source)) if isinstance(each, ast.Call))
    callees = (Evaluator(file).reference(each.func) for each in calls)
    return any(
        isinstance(each, External) and re.fullmatch(rf"stepward\.(\w+\.)?({_CLASS})", each.name) for each in callees
    )


def check_in_force(policy: Policy, made: list[Invariant], variables: Mapping[str, Any]) -> Iterator[Problem]:
    held = {each for each in variables.values() if isinstance(each, Invariant)}
    for each in (each for each in made if each not in held):
        message = f"this {type(each).__name__} is not a variable of functions/policy.py, so it would not be in force"
        fix = "assign it, or import it, at the top level there, under a name of its own"
        yield Problem(Code.NOT_IN_FORCE, *policy.place(each), message, fix)


def check_names(policy: Policy) -> Iterator[Problem]:
    first: dict[str, Invariant] = {}
    for each in policy.invariants:
        if (other := first.setdefault(each.name, each)) is not each:
            file, line = policy.place(other)
            yield policy.problem(Code.SHARED_NAME, each, f"has the name of the one at {file}:{line}", "rename one")
        if len(each.name) > NAME_CHARS:
            message = f"has a name of more than {NAME_CHARS} characters"
            yield policy.problem(Code.LONG_NAME, each, message, "shorten it, or pass `name=`")
