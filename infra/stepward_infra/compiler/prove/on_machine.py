"""Proves claims again on the emitted state machine, from nothing but its ASL.

It shares no graph and no algorithm with `on_graph`: it deletes the Choice rules that pass the gate, and searches what
is left. It takes on trust only that the policy Lambda routes as the journal says. A machine that it cannot account
for, state by state, is refused.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from stepward.definition.graph import Proof
from stepward.errors import DefinitionError
from stepward_infra.compiler.prove.on_graph import Verdict

_TYPES = ("Task", "Choice", "Map", "Parallel", "Pass", "Wait", "Succeed", "Fail")
_RESOURCES = ("arn:aws:states:::lambda:invoke", "arn:aws:states:::lambda:invoke.waitForTaskToken")
_FUNCTION = re.compile(r"\$\{(?:(?:policy|model|stage|wait|hooks)_function|tool_([\w-]+))\}")
_POLICY = "${policy_function}"
_POLICY_FIELDS = {"Type", "Resource", "Parameters", "TimeoutSeconds", "Retry", "Catch", "Next", "OutputPath"}


class MachineError(DefinitionError):
    """The ASL has a shape about which nothing can be proven."""


@dataclass(frozen=True, eq=False)
class _Arc:
    source: str
    target: str
    #: "Next", "Default", "Catch", "StartAt" or "Choices".
    field: str
    rule: Mapping[str, Any] | None = None

    @property
    def route(self) -> str | None:
        """The value of `$.route` that takes this arc, if its rule tests that and nothing else."""
        plain = self.rule and self.rule.keys() == {"Variable", "StringEquals", "Next"}
        return self.rule["StringEquals"] if self.rule and plain and self.rule["Variable"] == "$.route" else None


def prove_machine(asl: Mapping[str, Any], claims: Sequence[Proof]) -> list[Verdict]:
    """One verdict for each target of each claim. A counterexample is a list of states.

    Raises:
        MachineError: The machine is malformed, or a claim names something that is not in it.
    """
    try:
        machine = _Machine(asl)
        resumes = machine.resume_rules()
        live = machine.search(lambda arc: arc not in resumes)
        return [verdict for claim in claims for verdict in _prove(machine, claim, resumes, live)]
    except (AttributeError, KeyError, TypeError) as error:
        raise MachineError(f"the state machine is malformed: {error!r}") from error


def states_of(scope: Mapping[str, Any]) -> Iterator[tuple[str, Mapping[str, Any], Mapping[str, Any]]]:
    """Each state's name and definition, and the machine, branch or item processor that holds it."""
    for name, state in scope["States"].items():
        yield name, state, scope
        for inner in _inner_scopes(state):
            yield from states_of(inner)


def _inner_scopes(state: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    return [*state.get("Branches", ()), *(state[key] for key in ("ItemProcessor", "Iterator") if key in state)]


def _prove(machine: "_Machine", claim: Proof, resumes: set[_Arc], live: Mapping[str, Any]) -> Iterator[Verdict]:
    passes = machine.passing_rules(claim)
    if f"{claim.gate}.Route" not in live or claim.gate in claim.targets:
        raise MachineError(f"claim '{claim}' has a gate that is unreachable, or is its own target")
    came_by = machine.search(lambda arc: arc not in resumes and arc not in passes)
    for target in claim.targets:
        goals = machine.meanings.get(target, set())
        if not any(goal in live for goal in goals):
            raise MachineError(f"claim '{claim}' names {target!r}, which the state machine never reaches")
        nearest = next((name for name in came_by if name in goals), None)
        if nearest is None:
            yield Verdict(claim, target, True)
            continue
        states, kinds = [nearest], []
        while arc := came_by[states[-1]]:
            states.append(arc.source)
            kinds.append(arc.route or arc.field)
        yield Verdict(claim, target, False, tuple(reversed(states)), tuple(reversed(kinds)))


class _Machine:
    def __init__(self, asl: Mapping[str, Any]) -> None:
        if "QueryLanguage" in asl or asl["StartAt"] not in asl["States"]:
            raise MachineError("the state machine must use JSONPath, and start at one of its own states")
        self.start: str = asl["StartAt"]
        self.top: Mapping[str, Any] = asl["States"]
        self.out: dict[str, list[_Arc]] = {}
        self.into: dict[str, list[_Arc]] = {}
        #: The states that each stage's or tool's name stands for.
        self.meanings: dict[str, set[str]] = {}
        for name, state, scope in states_of(asl):
            if name in self.out:
                raise MachineError(f"two states are called {name!r}")
            if state["Type"] not in _TYPES or {"QueryLanguage", "ItemReader", "ResultWriter"} & state.keys():
                raise MachineError(f"state {name!r} is of a kind that the prover does not know")
            self.out[name] = list(_arcs(name, state, scope))
            for arc in self.out[name]:
                self.into.setdefault(arc.target, []).append(arc)
            for meaning in _meanings(name, state):
                self.meanings.setdefault(meaning, set()).add(name)

    def search(self, follows: Callable[[_Arc], bool]) -> dict[str, _Arc | None]:
        """Each state that can be reached, nearest first, with the arc that first reached it."""
        came_by: dict[str, _Arc | None] = {self.start: None}
        walk = [self.start]
        for name in walk:  # grows as it is walked
            for arc in self.out[name]:
                if arc.target not in came_by and follows(arc):
                    came_by[arc.target] = arc
                    walk.append(arc.target)
        return came_by

    def resume_rules(self) -> set[_Arc]:
        """The rules by which a later execution re-enters a stage. Only an execution's first step may lead to them."""
        if "Resume.Route" not in self.top:
            return set()
        entry = {"Variable": "$.resume", "BooleanEquals": True, "Next": "Resume"}
        entered = [(arc.source, arc.rule) for arc in self.into.get("Resume", ())]
        if self.start != "Start" or "Start" in self.into or entered != [("Start", entry)]:
            raise MachineError("only the first Choice, `Start`, may lead to `Resume`, and nothing may lead back to it")
        self._check_route("Resume.Route", "Resume", {"op": "resume"})
        return {arc for arc in self.out["Resume.Route"] if _enters(arc, "at")}

    def passing_rules(self, claim: Proof) -> set[_Arc]:
        route = f"{claim.gate}.Route"
        if route not in self.top:
            raise MachineError(f"claim '{claim}' has a gate that is not in the state machine")
        self._check_route(route, f"{claim.gate}.Policy", {"op": "step", "stage": claim.gate}, f"{claim.gate}.Notify")
        rules = {arc for arc in self.out[route] if _enters(arc, "to")}
        if claim.next is not None and not (rules := {arc for arc in rules if arc.route == f"to:{claim.next}"}):
            raise MachineError(f"claim '{claim}' names an edge that is not in the state machine")
        return rules

    def _check_route(self, route: str, policy: str, payload: dict[str, str], notify: str = "") -> None:
        """A rule means what it says only if the `$.route` that it tests came from this one call of policy."""
        task = self.top[policy]
        sent = task["Parameters"]["Payload"]
        genuine = (
            task.keys() == _POLICY_FIELDS
            and task["Resource"] == _RESOURCES[0]
            and task["Parameters"].keys() == {"FunctionName", "Payload"}
            and task["Parameters"]["FunctionName"] == _POLICY
            and task["OutputPath"] == "$.Payload"
            and payload.items() <= sent.items()
            and sent.keys() <= {*payload, "cursor.$", "workflow", "versions"}
            and sent["cursor.$"] == "$"
            and self.top[route].keys() == {"Type", "Choices", "Default"}
            and self.start not in (route, notify)
        )
        arcs = self.into.get(route, ())
        if not genuine or any((arc.source, arc.field) != (policy, "Next") and arc.source != notify for arc in arcs):
            raise MachineError(f"{route!r} can be given a route that {policy!r} did not decide")
        if any(arc.source == notify for arc in arcs):
            task = self.top[notify]
            paths = {each.get("ResultPath") for each in (task, *task.get("Catch", ()))}
            untouched = (
                task["Type"] == "Task" and paths == {"$.notify"} and not {"InputPath", "OutputPath"} & task.keys()
            )
            if not untouched or any(arc.source != route for arc in self.into.get(notify, ())):
                raise MachineError(f"{notify!r} can give {route!r} a route that {policy!r} did not decide")


def _enters(arc: _Arc, kind: str) -> bool:
    """Whether it is the rule "<kind>:<stage>", and leads to the entry of that same stage."""
    return arc.target.endswith(".Policy") and arc.route == f"{kind}:{arc.target.removesuffix('.Policy')}"


def _arcs(name: str, state: Mapping[str, Any], scope: Mapping[str, Any]) -> Iterator[_Arc]:
    arcs = [_Arc(name, rule["Next"], "Choices", rule) for rule in state.get("Choices", ())]
    arcs += [_Arc(name, state[field], field) for field in ("Next", "Default") if field in state]
    arcs += [_Arc(name, catcher["Next"], "Catch") for catcher in state.get("Catch", ())]
    inner = [(_Arc(name, each["StartAt"], "StartAt"), each) for each in _inner_scopes(state)]
    for arc, holder in (*((arc, scope) for arc in arcs), *inner):
        if arc.target not in holder["States"]:
            raise MachineError(f"state {name!r} leads to {arc.target!r}, which is not beside it")
        yield arc


def _meanings(name: str, state: Mapping[str, Any]) -> Iterator[str]:
    """The stage that a state belongs to or acts for, and the tool that it calls, whatever the state is called."""
    group = name.partition(".")[0].partition(":")[0]
    yield group.rpartition("/")[2]
    if state["Type"] != "Task":
        return
    parameters = state.get("Parameters", {})
    function = _FUNCTION.fullmatch(parameters.get("FunctionName", ""))
    if state["Resource"] not in _RESOURCES or not function or parameters.keys() != {"FunctionName", "Payload"}:
        raise MachineError(f"state {name!r} calls something other than one of the workflow's Lambdas, by literal name")
    payload = parameters["Payload"]
    if {"stage.$", "op.$"} & payload.keys() or (payload.get("op") == "resume" and name != "Resume"):
        raise MachineError(f"state {name!r} can act for any stage")
    yield from filter(None, (function[1], payload.get("stage")))
