"""Whether each tool, argument and result path that an invariant names exists, and can be compared as it asks."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import combinations, takewhile
from typing import Any

from stepward.invariants import After, Invariant, Tally
from stepward.shapes.exact import written
from stepward.values.hints import closest, suggest
from stepward.vault.annotations import return_type
from stepward.vault.marks import is_marked, marks_of
from stepward_infra.compiler.invariants.policy import Policy
from stepward_infra.compiler.invariants.types import Type, arguments_of, at, flat, kind_of, parts, result_of
from stepward_infra.compiler.problems import Code, Problem

WARNINGS = (Code.UNTYPED_RESULT, Code.UNPAIRED_ITEMS)

_WORDS = {"number": "a number", "bool": "a bool", "null": "None", "object": "an object"}
#: How far two types are followed into their items and fields, since either may hold itself.
_DEPTH = 4


def check_comparisons(policy: Policy) -> Iterator[Problem]:
    """The problems, among which are `WARNINGS`."""
    for invariant in policy.invariants:
        yield from _Checks(policy, invariant).run()


class _Checks:
    def __init__(self, policy: Policy, invariant: Invariant) -> None:
        self.policy, self.invariant = policy, invariant
        self.found: list[Problem] = []
        self.arguments = cache(lambda tool: arguments_of(policy.tools[tool]))

    def report(self, code: Code, message: str, fix: str) -> None:
        self.found.append(self.policy.problem(code, self.invariant, message, fix))

    def run(self) -> list[Problem]:
        tools = [tool for tool in self.invariant.tools if self.is_known(tool)]
        if isinstance(self.invariant, After) and self.is_known(self.invariant.evidence):
            self.after(self.invariant, tools)
        elif isinstance(self.invariant, Tally):
            self.tally(self.invariant, tools)
        return self.found

    def is_known(self, tool: str) -> bool:
        if tool not in self.policy.tools:
            fix = suggest(tool, self.policy.tools, "name a tool of functions/tools/")
            self.report(Code.UNKNOWN_BOUND_TOOL, f"names unknown tool {tool!r}", fix)
        return tool in self.policy.tools

    def after(self, after: After, tools: list[str]) -> None:
        whole = result_of(self.policy.tools[after.evidence])
        results = {path: self.result(after, whole, path) for path in after.paths}
        names = {path: f"{f'{path!r} in ' if path else ''}the result of {after.evidence!r}" for path in after.paths}
        for path, value in after.returned.items():
            if any(each.is_secret for each in results[path]):
                message = f"wants {written(value)}, but {names[path]} is `Vaulted`, and policy cannot read a token"
                self.report(Code.INCOMPARABLE, message, "name a field that is not `Vaulted`")
            elif results[path] and not _can_hold(results[path], value):
                message = f"wants {written(value)}, but {names[path]} is {_described(results[path])}"
                choices = [each.node["value"] for each in results[path] if each.is_choice and each.kind == "text"]
                fix = "name a value that it can have, or a path to one"
                self.report(Code.INCOMPARABLE, message, suggest(str(value), choices, fix))
        for path in after.at_most.values():
            self.number(names[path], results[path])
        self.pairing(whole, [*after.equal.values(), *after.at_most.values()])
        for tool in tools:
            for ours, theirs in after.same.items():
                self.compare(tool, ours, f"{theirs!r} of {after.evidence!r}", self.argument(after.evidence, theirs))
            for ours, path in after.equal.items():
                self.compare(tool, ours, names[path], results[path], by_item=True)
            for ours in after.at_most:
                self.number(f"{ours!r} of {tool!r}", self.argument(tool, ours))

    def pairing(self, whole: list[Type], paths: list[str]) -> None:
        for one, other in combinations(dict.fromkeys(paths), 2):
            steps = zip(one.split("."), other.split("."), strict=False)
            shared = ".".join(step for step, _ in takewhile(lambda pair: pair[0] == pair[1], steps))
            crosses = any(each.kind == "list" or each.times != 1 for each in at(whole, shared))
            if crosses and not any(path.removeprefix(shared).lstrip(".")[:1].isdigit() for path in (one, other)):
                message = f"reads {one!r} and {other!r} from one list, and each may match a different item"
                self.report(Code.UNPAIRED_ITEMS, message, "have the evidence's tool look up one item, named in `same`")

    def tally(self, tally: Tally, tools: list[str]) -> None:
        for tool in tools:
            if (summed := tally.of[tool]) is not None:
                self.number(f"{summed!r} of {tool!r}", self.argument(tool, summed))
            for key in () if isinstance(tally.per, str) else tally.per:
                if any(each.is_secret for each in parts(self.argument(tool, key))):
                    message = f"is keyed on {key!r} of {tool!r}, where a vault token cannot be compared across runs"
                    self.report(Code.TOKEN_IN_KEY, message, "use an argument with no `Detokenise` in it")

    def argument(self, tool: str, path: str) -> list[Type]:
        whole = self.arguments(tool)
        found = at(whole, path) if path else []
        if not found:
            self.report(Code.UNKNOWN_ARGUMENT, f"names {path!r}, which {tool!r} does not take", _nearest(whole, path))
        return found

    def result(self, after: After, whole: list[Type], path: str) -> list[Type]:
        found, what = at(whole, path), f"the result of {after.evidence!r}"
        if not found:
            self.report(Code.UNKNOWN_PATH, f"reads {path!r}, which {what} does not have", _nearest(whole, path))
        elif any(each.is_guessed or each.kind == "any" for each in flat(found)):
            message = f"reads {f'{path!r} in ' if path else ''}{what}, which no type declares, so it is not checked"
            fix = "annotate the result with a plain type, a pydantic model or a dataclass"
            self.report(Code.UNTYPED_RESULT, message, fix)
        marks = marks_of(return_type(self.policy.tools[after.evidence].function))
        return [replace(each, is_secret=True) for each in found] if marks and is_marked(marks, path) else found

    def number(self, name: str, types: list[Type]) -> None:
        if secret := next((each for each in flat(types) if each.is_secret), None):
            mark = "`Vaulted`" if secret.is_result else "`Detokenise`"
            message = f"needs a number, but {name} is {mark}, and policy cannot read a token"
            self.report(Code.INCOMPARABLE, message, f"name a number that is not {mark}")
        elif types and not any(each.kind in ("number", "any") for each in flat(types)):
            message = f"needs a number, but {name} is {_described(flat(types))}"
            self.report(Code.INCOMPARABLE, message, "name an int, a float or a Decimal")

    def compare(self, tool: str, argument: str, name: str, theirs: list[Type], *, by_item: bool = False) -> None:
        ours = self.argument(tool, argument)
        if by_item or any(each.times != 1 for each in (*ours, *theirs)):
            ours, theirs = flat(ours), flat(theirs)
        if ours and theirs and not _can_equal(_present(ours), _present(theirs)):
            message = f"compares {argument!r} of {tool!r}, which is {_described(ours)}, with {name}"
            self.report(Code.INCOMPARABLE, f"{message}, which is {_described(theirs)}", "give both the same type")


def _present(types: list[Type]) -> list[Type]:
    """A null fails every invariant, even against another."""
    return [each for each in types if each.kind != "null"]


def _can_equal(ours: list[Type], theirs: list[Type], depth: int = _DEPTH) -> bool:
    return not depth or any(_alike(one, other, depth - 1) for one in ours for other in theirs)


def _alike(one: Type, other: Type, depth: int) -> bool:
    tokens = [each.is_secret or each.is_free_text for each in (one, other)]
    if "any" in (one.kind, other.kind) or (all(tokens) and not {one.kind, other.kind} & {"list", "object"}):
        return True
    if one.is_choice or other.is_choice:
        choice, rest = (one, other) if one.is_choice else (other, one)
        return _can_hold([rest], choice.node["value"])
    if one.kind == other.kind == "list":
        return _can_equal(one.items(), other.items(), depth)
    if one.kind == other.kind == "object":
        return all(_can_equal(one.step(name), other.step(name), depth) for name in one.fields() | other.fields())
    return one.kind == other.kind


def _can_hold(types: list[Type], value: Any) -> bool:
    return any(each.kind == "any" or (each.kind == kind_of(value) and _holds(each, value)) for each in types)


def _holds(type_: Type, value: Any) -> bool:
    if type_.is_choice:
        return bool(type_.node["value"] == value)
    if isinstance(value, list):
        return all(_can_hold(type_.items(index), item) for index, item in enumerate(value))
    if isinstance(value, dict):
        return all(_can_hold(type_.step(name), item) for name, item in value.items())
    return bool(type_.node["type"] != "int" or value == int(value))


def _described(types: list[Type]) -> str:
    return " or ".join(dict.fromkeys(map(_word, types))) or "empty"


def _word(type_: Type) -> str:
    if type_.is_choice:
        return written(type_.node["value"])
    if type_.kind == "list":
        return f"a list of ({_described(flat([type_]))})"
    return "a whole number" if type_.node["type"] == "int" else _WORDS.get(type_.kind, type_.kind)


def _nearest(whole: list[Type], path: str) -> str:
    """The fix for a path, from the last place on it that exists."""
    steps = path.split(".")
    good = next(count for count in reversed(range(len(steps))) if at(whole, ".".join(steps[:count])))
    there = at(whole, ".".join(steps[:good]))
    names = dict.fromkeys(name for each in flat(there) for name in each.fields())
    if match := closest(steps[good], names):
        return f"did you mean {'.'.join([*steps[:good], match, *steps[good + 1 :]])!r}?"
    place = repr(".".join(steps[:good])) if good else "it"
    return f"{place} has {', '.join(names)}" if names else f"{place} is {_described(there)}"
