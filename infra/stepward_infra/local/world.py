"""The outside world as the Lambdas meet it: each run's scripted model and tools, and a note of what they were asked."""

import inspect
import threading
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import wraps
from typing import Any

from stepward.errors import ModelError, ToolError
from stepward.handlers.base import Handler
from stepward.handlers.hooks import HooksHandler
from stepward.handlers.stage import StageHandler
from stepward.hooks import EVENTS, Hook, HookEvent
from stepward.models.access import access
from stepward.models.protocol import Model, ModelRequest, ModelResponse
from stepward.shapes.values import canonical
from stepward.storage.aws import Aws
from stepward.tools import Tool
from stepward.values.plain import plain
from stepward_infra.local.access import LocalAccess
from stepward_infra.local.lambdas import Invocation, current
from stepward_infra.local.scenario import Result, Scenario, ToolScript


@dataclass
class World:
    #: Gives the run that a fork descends from.
    root_of: Callable[[str], str]
    access: LocalAccess = field(default_factory=LocalAccess)
    #: For runs that no scenario of their own started.
    default: Scenario | None = None
    scenarios: dict[str, Scenario] = field(default_factory=dict)
    model_requests: list[ModelRequest] = field(default_factory=list)
    #: (run id, tool, arguments), each time that a tool's code, or its script, is entered.
    calls: list[tuple[str, str, dict[str, Any]]] = field(default_factory=list)
    events: list[HookEvent] = field(default_factory=list)
    listeners: list[Callable[[HookEvent], None]] = field(default_factory=list)
    _attempts: Counter[tuple[str, str]] = field(default_factory=Counter)
    #: By run and tool, and then by call id: the place in `results` that answers it.
    _results: dict[tuple[str, str], dict[str, int]] = field(default_factory=dict)
    _choosing: threading.Lock = field(default_factory=threading.Lock)

    def scenario(self, run_id: str) -> Scenario | None:
        if run_id not in self.scenarios and self.scenarios:
            token = current.set(None)  # our own look-up is not the Lambda's request
            run_id = self.root_of(run_id)
            current.reset(token)
        return self.scenarios.get(run_id, self.default)

    def hear(self, event: HookEvent) -> None:
        self.events.append(event)
        for listener in self.listeners:
            listener(event)

    def hooks(self, aws: Aws) -> Handler:
        return HooksHandler(aws, [Hook(self.hear, EVENTS)])

    def stage(self, aws: Aws) -> Handler:
        return StageHandler(aws)

    def models(self, names: set[str], real: Mapping[str, Model]) -> dict[str, Model]:
        return {name: _Model(self, real.get(name)) for name in names}

    def tool(self, real: Tool[..., Any]) -> Tool[..., Any]:
        name, signature = real.info.name, inspect.signature(real.function)

        @wraps(real.function)
        def scripted(*positional: Any, **named: Any) -> Any:
            invocation = current.get()
            assert invocation is not None
            scenario = self.scenario(invocation.run_id)
            script = (scenario.tools.get(name) if scenario else None) or ToolScript()
            self._attempts[invocation.run_id, name] += 1
            faulty = script.times is None or self._attempts[invocation.run_id, name] <= script.times
            if faulty and script.crash == "before":
                invocation.die()
            arguments = signature.bind(*positional, **named).arguments
            arguments = {k: v for k, v in arguments.items() if k != real.signature.context}
            self.calls.append((invocation.run_id, name, arguments))
            answer = script if script.results is None else self._result(script.results, invocation, arguments)
            if faulty and (answer.error or answer.raises):
                raise ToolError(answer.error) if answer.error else RuntimeError(answer.raises)
            is_scripted = answer is not script or "returns" in script.model_fields_set
            result = answer.returns if is_scripted else real.function(*positional, **named)
            if faulty and script.crash == "after":
                if inspect.iscoroutine(result):
                    import asyncio

                    asyncio.run(result)
                invocation.die()
            return result

        return Tool(scripted, real.info)

    def _result(self, results: list[Result], invocation: Invocation, arguments: dict[str, Any]) -> Result:
        """Each answers one call, and every attempt at it."""
        call_id = invocation.event["call"]["call_id"]
        with self._choosing:
            taken = self._results.setdefault((invocation.run_id, invocation.function), {})
            left = [index for index in range(len(results)) if index not in taken.values()]
            if call_id not in taken and not left:
                raise ToolError("the scenario has no result for this call: add one to the tool's `results`")
            if call_id not in taken:
                taken[call_id] = min(left, key=lambda index: plain(results[index].args) != canonical(arguments)[0])
            return results[taken[call_id]]


@dataclass
class _Model:
    world: World
    real: Model | None

    def complete(self, request: ModelRequest) -> ModelResponse:
        self.world.model_requests.append(request)
        scenario = self.world.scenario(request.run_id)
        if scenario and "." in request.stage and (item := scenario.scripted_items.get(request.messages[0].text)):
            return item.complete(replace(request, turn=request.stage_turn))
        model = (scenario.scripted_model if scenario else None) or self.real
        if model is None:
            raise ModelError("there is no model: give the scenario a `model`, or write functions/model.py")
        access.set(self.world.access)  # each invocation has a thread, and so a context, of its own
        return model.complete(request)
