"""What moto lacks for a nested Express execution. Its own interpreter still runs both machines.

Its `startExecution.sync:2` spells every key in the wrong case, polls twice a second, and times out at once when it is
retried. Its Wait states really sleep.
"""

import json
from collections.abc import Callable, Iterator
from typing import Any, Protocol
from unittest.mock import patch

from stepward.formats import Json
from stepward_infra.local.moto_patches import ACCOUNT, REGION, Patch

# isort: split
from moto.stepfunctions.parser.asl.component.common.error_name.failure_event import FailureEvent, FailureEventException
from moto.stepfunctions.parser.asl.component.common.error_name.states_error_name import StatesErrorName
from moto.stepfunctions.parser.asl.component.common.error_name.states_error_name_type import StatesErrorNameType
from moto.stepfunctions.parser.asl.component.state.exec.state_task.service import (
    state_task_service_lambda,
    state_task_service_sfn,
)
from moto.stepfunctions.parser.asl.component.state.wait.wait_function.wait_function import WaitFunction
from moto.stepfunctions.parser.backend.execution import BaseExecutionWorkerCommunication
from moto.stepfunctions.parser.models import stepfunctions_parser_backends


class Lost(Exception):
    """The child has died before it could invoke a Lambda."""


class Nest(Protocol):
    def start(self, machine: str, name: str, text: str) -> str: ...
    def ended(self, arn: str) -> None: ...
    def outcome(self, arn: str, is_awaited: Callable[[], bool]) -> Json: ...
    def task(self, arn: str, invoke: Callable[[], None]) -> None: ...
    def wait(self, arn: str, seconds: float) -> None: ...


def start(machine: str, name: str, text: str) -> Any:
    return stepfunctions_parser_backends[ACCOUNT][REGION].start_execution(machine, name, text)


def describe(execution: Any, status: str = "") -> Json:
    """As the integration gives it to the parent."""
    found = {"ExecutionArn": execution.exec_arn, "Name": execution.name, "Status": status or execution.status}
    if found["Status"] == "SUCCEEDED":
        return {**found, "Output": execution.output}
    return found if status else {**found, "Error": execution.error, "Cause": execution.cause}


def nesting(nest: Nest) -> Iterator[Patch]:
    nested, lambdas = state_task_service_sfn.StateTaskServiceSfn, state_task_service_lambda.StateTaskServiceLambda
    invoke, terminated = lambdas._eval_service_task, BaseExecutionWorkerCommunication.terminated

    def start_child(_task: Any, env: Any, normalised_parameters: Json, **_rest: Any) -> None:
        given = (normalised_parameters[name] for name in ("StateMachineArn", "Name", "Input"))
        env.stack.append({"ExecutionArn": nest.start(*given)})

    def await_child(task: Any, env: Any, **_rest: Any) -> Callable[[], Json]:
        outcome = nest.outcome(env.stack.pop()["ExecutionArn"], env.is_running)
        if outcome["Status"] == "SUCCEEDED":
            return lambda: outcome
        details = {"resource": task._get_sfn_resource(), "resourceType": "states", "error": "States.TaskFailed"}
        event: Any = {"taskFailedEventDetails": {**details, "cause": json.dumps(outcome)}}
        name = StatesErrorName(StatesErrorNameType.StatesTaskFailed)
        raise FailureEventException(FailureEvent(env, name, "TaskFailed", event))  # type: ignore[arg-type]

    def in_task(task: Any, env: Any, **options: Any) -> None:
        nest.task(_execution(env), lambda: invoke(task, env=env, **options))

    def wait(_state: Any, env: Any, wait_seconds: float) -> None:
        nest.wait(_execution(env), wait_seconds)

    def end(worker: Any) -> None:
        terminated(worker)
        nest.ended(worker.execution.exec_arn)

    yield patch.object(nested, "_eval_service_task", start_child)
    yield patch.object(nested, "_build_sync2_resolver", await_child)
    yield patch.object(nested, "_eval_sync", lambda _task, sync_resolver, **_rest: sync_resolver())
    yield patch.object(lambdas, "_eval_service_task", in_task)
    yield patch.object(WaitFunction, "_wait_interval", wait)
    yield patch.object(BaseExecutionWorkerCommunication, "terminated", end)


def _execution(env: Any) -> str:
    return str(env.states.context_object.context_object_data["Execution"]["Id"])
