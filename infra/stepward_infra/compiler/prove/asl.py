"""One state machine, read as arcs between states. One that cannot be accounted for, state by state, is refused."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from stepward.errors import DefinitionError

POLICY = "${policy_function}"

_TYPES = ("Task", "Choice", "Map", "Parallel", "Pass", "Wait", "Succeed", "Fail")
_INVOKE, _CHILD = "arn:aws:states:::lambda:invoke", "arn:aws:states:::states:startExecution.sync:2"
_FUNCTION = re.compile(r"\$\{(?:(?:policy|model|stage|wait|hooks)_function|tool_([\w-]+))\}")
_POLICY_FIELDS = {"Type", "Resource", "Parameters", "TimeoutSeconds", "Retry", "Catch", "Next", "OutputPath"}
_STARTED_BY = "AWS_STEP_FUNCTIONS_STARTED_BY_EXECUTION_ID.$"


class MachineError(DefinitionError):
    """The ASL has a shape about which nothing can be proven."""


@dataclass(frozen=True, eq=False)
class Arc:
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


def states_of(scope: Mapping[str, Any]) -> Iterator[tuple[str, Mapping[str, Any], Mapping[str, Any]]]:
    """Each state's name and definition, and the machine, branch or item processor that holds it."""
    for name, state in scope["States"].items():
        yield name, state, scope
        for inner in _inner_scopes(state):
            yield from states_of(inner)


def _inner_scopes(state: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    return [*state.get("Branches", ()), *(state[key] for key in ("ItemProcessor", "Iterator") if key in state)]


class Machine:
    """`loops` has what each loop of its Express machine can act for. It is None for that machine itself."""

    def __init__(self, asl: Mapping[str, Any], loops: Mapping[str, Collection[str]] | None) -> None:
        if "QueryLanguage" in asl or asl["StartAt"] not in asl["States"]:
            raise MachineError("the state machine must use JSONPath, and start at one of its own states")
        self.start: str = asl["StartAt"]
        self.top: Mapping[str, Any] = asl["States"]
        self.states: dict[str, Mapping[str, Any]] = {}
        self.out: dict[str, list[Arc]] = {}
        self.into: dict[str, list[Arc]] = {}
        #: The states that each stage's or tool's name stands for.
        self.meanings: dict[str, set[str]] = {}
        for name, state, scope in states_of(asl):
            if name in self.out:
                raise MachineError(f"two states are called {name!r}")
            if state["Type"] not in _TYPES or {"QueryLanguage", "ItemReader", "ResultWriter"} & state.keys():
                raise MachineError(f"state {name!r} is of a kind that the prover does not know")
            self.states[name], self.out[name] = state, list(_arcs(name, state, scope))
            for arc in self.out[name]:
                self.into.setdefault(arc.target, []).append(arc)
            for meaning in _meanings(name, state, loops):
                self.meanings.setdefault(meaning, set()).add(name)

    def search(self, follows: Callable[[Arc], bool], starts: Sequence[str] = ()) -> dict[str, Arc | None]:
        """Each state that can be reached, nearest first, with the arc that first reached it."""
        walk = list(starts or [self.start])
        came_by: dict[str, Arc | None] = dict.fromkeys(walk)
        for name in walk:  # grows as it is walked
            for arc in self.out[name]:
                if arc.target not in came_by and follows(arc):
                    came_by[arc.target] = arc
                    walk.append(arc.target)
        return came_by

    def check_tools(self, listed: Mapping[str, Collection[str]]) -> None:
        """`listed` has the tools of each loop."""
        for name, state in self.states.items():
            called = _FUNCTION.fullmatch(state.get("Parameters", {}).get("FunctionName", ""))
            if called and called[1] and called[1] not in listed.get(_loop_of(name), ()):
                raise MachineError(f"state {name!r} calls {called[1]!r}, which its stage does not list")

    def check_route(self, route: str, policies: Mapping[str, Mapping[str, str | None]], notify: str = "") -> None:
        """A rule means what it says only if the `$.route` that it tests came from one of these steps of policy."""
        arcs = self.into.get(route, ())
        genuine = (
            all(_asks_policy(self.top[name], payload) for name, payload in policies.items())
            and self.top[route].keys() == {"Type", "Choices", "Default"}
            and self.start not in (route, notify)
            and all((arc.source in policies and arc.field == "Next") or arc.source == notify for arc in arcs)
        )
        if not genuine:
            raise MachineError(f"{route!r} can be given a route that policy did not decide")
        if notify in self.top:
            task = self.top[notify]
            paths = {each.get("ResultPath", "$") for each in (task, *task.get("Catch", ()))}
            is_untouched = paths <= {"$.notify", None} and not {"InputPath", "OutputPath"} & task.keys()
            if (
                task["Type"] != "Task"
                or not is_untouched
                or any(arc.source != route for arc in self.into.get(notify, ()))
            ):
                raise MachineError(f"{notify!r} can give {route!r} a route that policy did not decide")


def _asks_policy(task: Mapping[str, Any], payload: Mapping[str, str | None]) -> bool:
    """Whether its output is policy's answer. A child's is, since `_meanings` has held it to its own loop."""
    if task.keys() | {"Catch"} != _POLICY_FIELDS:
        return False
    if task["Resource"] == _CHILD:
        return bool(task["OutputPath"] == "$.Output" and task["Parameters"]["Input"]["loop"] == payload.get("stage"))
    sent = task["Parameters"]["Payload"]
    return bool(
        (task["Resource"], task["Parameters"]["FunctionName"], task["OutputPath"]) == (_INVOKE, POLICY, "$.Payload")
        and all(sent.get(name) == value for name, value in payload.items())
        and sent.keys() <= {*payload, "cursor.$", "workflow", "versions", "lasts"}
        and sent["cursor.$"] == "$"
    )


def _arcs(name: str, state: Mapping[str, Any], scope: Mapping[str, Any]) -> Iterator[Arc]:
    arcs = [Arc(name, rule["Next"], "Choices", rule) for rule in state.get("Choices", ())]
    arcs += [Arc(name, state[field], field) for field in ("Next", "Default") if field in state]
    arcs += [Arc(name, catcher["Next"], "Catch") for catcher in state.get("Catch", ())]
    inner = [(Arc(name, each["StartAt"], "StartAt"), each) for each in _inner_scopes(state)]
    for arc, holder in (*((arc, scope) for arc in arcs), *inner):
        if arc.target not in holder["States"]:
            raise MachineError(f"state {name!r} leads to {arc.target!r}, which is not beside it")
        yield arc


def _loop_of(name: str) -> str:
    """A stage's name, or "stage:branch"."""
    return name.partition(".")[0].rpartition("/")[2]


def _meanings(name: str, state: Mapping[str, Any], loops: Mapping[str, Collection[str]] | None) -> Iterator[str]:
    """The stage that a state belongs to or acts for, and the tools that it calls, whatever the state is called."""
    yield _loop_of(name).partition(":")[0]
    if state["Type"] != "Task":
        return
    parameters = state.get("Parameters", {})
    if state["Resource"] == _CHILD and loops is not None:
        given = {"loop": _loop_of(name), "cursor.$": "$", _STARTED_BY: "$$.Execution.Id"}
        expected = {"StateMachineArn": "${express_machine}", "Name.$": parameters.get("Name.$"), "Input": given}
        if parameters != expected or given["loop"] not in loops:
            raise MachineError(f"state {name!r} starts something other than its own stage's loop, by literal name")
        yield from loops[given["loop"]]
        return
    function = _FUNCTION.fullmatch(parameters.get("FunctionName", ""))
    resources = (_INVOKE,) if loops is None else (_INVOKE, f"{_INVOKE}.waitForTaskToken")
    if state["Resource"] not in resources or not function or parameters.keys() != {"FunctionName", "Payload"}:
        raise MachineError(f"state {name!r} calls something other than one of the workflow's Lambdas, by literal name")
    payload = parameters["Payload"]
    if {"stage.$", "op.$"} & payload.keys() or (payload.get("op") == "resume" and name != "Resume"):
        raise MachineError(f"state {name!r} can act for any stage")
    yield from filter(None, (function[1], payload.get("stage")))
