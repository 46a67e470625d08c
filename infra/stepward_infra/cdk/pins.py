"""What an open run is pinned to: Lambda versions and Express machines. A changed one must be another resource.

An app may change a function after the construct is made, so their logical ids are settled last, by an aspect.
"""

import json
from collections.abc import Callable

import jsii
from aws_cdk import AspectPriority, Aspects, CfnResource, IAspect, RemovalPolicy, Stack
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_stepfunctions as sfn
from constructs import IConstruct

from stepward.ledger import sha256

#: Even if the deploy that creates it is rolled back: a run may have started on it meanwhile.
PINNED = RemovalPolicy.RETAIN
#: Always on within the construct, so that a version follows its layer, and not what Lambda leaves out of a version.
VERSION_FLAGS = ("@aws-cdk/aws-lambda:recognizeLayerVersion", "@aws-cdk/aws-lambda:recognizeVersionProps")
#: Each new value of this context key publishes every function again.
REPUBLISH = "stepward:republish"

#: After every aspect that may change a function. Versions go first, since a machine's id follows theirs.
_VERSIONS, _MACHINES = AspectPriority.READONLY, AspectPriority.READONLY + 1


@jsii.implements(IAspect)
class _Late:
    def __init__(self, resource: CfnResource, priority: float, settle: Callable[[], None]) -> None:
        self._settle = settle
        Aspects.of(resource).add(self, priority=priority)

    def visit(self, node: IConstruct) -> None:
        self._settle()


def pin_function(function: lambda_.Function) -> None:
    """Give it a version, used or not, and make each new id of that version a change to the function.

    Lambda refuses to publish an unchanged function. The CDK's id is a hash of the template's text, which can change
    where the function does not: with `env=` on the stack, or another CDK. So the description holds that hash.
    """
    version, resource = function.current_version.node.default_child, function.node.default_child
    assert isinstance(version, CfnResource) and isinstance(resource, lambda_.CfnFunction)
    version.apply_removal_policy(PINNED)
    function.invalidate_version_based_on(str(function.node.try_get_context(REPUBLISH) or ""))
    description = resource.description

    def settle() -> None:
        logical_id = Stack.of(function).resolve(version.logical_id)
        version.override_logical_id(logical_id)  # or the new description would change it
        resource.description = f"{description}, version {sha256(logical_id)[:12]}"

    _Late(version, _VERSIONS, settle)


def pin_machine(machine: sfn.StateMachine, definition: str, versions: dict[str, str]) -> None:
    """An open run starts its children by ARN, so another definition or version makes another machine."""
    resource, stack = machine.node.default_child, Stack.of(machine)
    assert isinstance(resource, CfnResource)
    name = stack.get_logical_id(resource)

    def settle() -> None:
        pinned = sha256(json.dumps([definition, stack.resolve(versions)], sort_keys=True))
        resource.override_logical_id(f"{name[:240]}{pinned[:8]}")

    _Late(resource, _MACHINES, settle)


def retain(scope: IConstruct) -> None:
    for child in scope.node.find_all():
        if isinstance(child, CfnResource):
            child.apply_removal_policy(PINNED)
