"""Single states, and their retries."""

from typing import Any

from stepward import limits
from stepward.errors import Transient

State = dict[str, Any]
States = dict[str, State]

#: Stands beside the functions' names, for the Express machine.
EXPRESS = "express"

_LAMBDA_FAULTS = [
    "Lambda.ServiceException",
    "Lambda.AWSLambdaException",
    "Lambda.SdkClientException",
    "Lambda.ClientExecutionTimeoutException",
    "Lambda.Unknown",
    "Sandbox.Timedout",
    "Runtime.ExitError",
    "Runtime.OutOfMemory",
]
#: Lambda takes the network from a function in a VPC that is idle for 14 days. A call has it restored, in minutes.
_WAKING = [
    "Lambda.ResourceNotReadyException",
    "Lambda.ResourceConflictException",
    "Lambda.ENINotReadyException",
    "Lambda.EC2ThrottledException",
    "Lambda.EC2UnexpectedException",
]
_RETRY = {
    "ErrorEquals": [*(error.__name__ for error in Transient.__subclasses__()), *_LAMBDA_FAULTS],
    "IntervalSeconds": 2,
    "BackoffRate": 2,
    "MaxAttempts": 6,
    "MaxDelaySeconds": 30,
    "JitterStrategy": "FULL",
}
#: Five minutes in all, so only for the Standard machine. With jitter, there would be no least time.
PATIENTLY = {"IntervalSeconds": 2, "BackoffRate": 2, "MaxAttempts": 9, "MaxDelaySeconds": 60}
#: Half a minute. After that, the Standard machine does the waiting.
BRIEFLY = {**PATIENTLY, "MaxAttempts": 4}
#: A Task outlasts what it calls, so that a timeout is that one's own.
MARGIN = 15


def placeholder(function: str) -> str:
    """The key in `DefinitionSubstitutions` for one of the kit's functions, "tool:<name>" or `EXPRESS`."""
    if function == EXPRESS:
        return "express_machine"
    return function.replace(":", "_", 1) if function.startswith("tool:") else f"{function}_function"


def reference(function: str) -> str:
    return f"${{{placeholder(function)}}}"


def task(function: str, payload: State, then: str, caught: str, timeout: int = 0, waiting: State = PATIENTLY) -> State:
    not_yet = [limits.THROTTLED, *(_WAKING if function.startswith("tool:") else ())]
    return {
        "Type": "Task",
        "Resource": "arn:aws:states:::lambda:invoke",
        "Parameters": {"FunctionName": reference(function), "Payload": payload},
        "TimeoutSeconds": (timeout or limits.LAMBDA_TIMEOUTS[function]) + MARGIN,
        "Retry": [_RETRY, {"ErrorEquals": not_yet, **waiting}],
        "ResultPath": None,
        "Catch": catch(caught),
        "Next": then,
    }


def policy(payload: State, then: str, caught: str | None) -> State:
    """In a child there is nowhere to be `caught`: the child fails with the Lambda's error, for its parent to see."""
    state = task("policy", {**payload, "cursor.$": "$"}, then, caught or "", waiting=PATIENTLY if caught else BRIEFLY)
    return {**without(state, "ResultPath", *(() if caught else ("Catch",))), "OutputPath": "$.Payload"}


def notify(then: str) -> State:
    """Success and failure both overwrite `$.notify`: a broken hook never holds a run up."""
    state = task("hooks", {"cursor.$": "$"}, then, then)
    return {**state, "ResultSelector": {"sent": True}, "ResultPath": "$.notify", "Catch": catch(then, "$.notify")}


def if_notifying(then: str) -> State:
    return {"Variable": "$.notify.seq", "IsPresent": True, "Next": then}


def catch(then: str, path: str | None = "$.caught") -> list[State]:
    # States.ALL is documented to miss States.DataLimitExceeded.
    return [
        {"ErrorEquals": [name], "ResultPath": path, "Next": then} for name in ("States.DataLimitExceeded", "States.ALL")
    ]


def when(value: str, then: str, variable: str = "$.route") -> State:
    return {"Variable": variable, "StringEquals": value, "Next": then}


def choice(rules: list[State], otherwise: str) -> State:
    return {"Type": "Choice", "Choices": rules, "Default": otherwise}


def without(state: State, *fields: str) -> State:
    return {name: value for name, value in state.items() if name not in fields}
