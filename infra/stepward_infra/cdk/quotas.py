"""Limits that CloudFormation would enforce only halfway through a deploy. They are checked at synth, with the fix."""

import json
from collections.abc import Mapping
from typing import Any

import jsii
from aws_cdk import CfnResource, Stack, TreeInspector
from aws_cdk import aws_lambda as lambda_
from constructs import Construct, IConstruct, IValidation

from stepward_infra.cdk.options import misnamed

STACK_RESOURCES = 500
ENVIRONMENT_BYTES = 4096
#: Allowed for a name or an ARN that is known only at deploy time.
_UNKNOWN_BYTES = 120


@jsii.implements(IValidation)
class Quotas:
    """A validation, so that it sees what the app adds after the construct is made."""

    def __init__(self, scope: Construct, functions: Mapping[str, lambda_.Function]) -> None:
        self._stack, self._functions = Stack.of(scope), functions

    def validate(self) -> list[str]:
        problems = [problem for name in self._functions if (problem := self._environment(name))]
        count = _resources(self._stack)
        if count > STACK_RESOURCES:
            problems.append(
                f"the stack has {count} resources, and CloudFormation allows {STACK_RESOURCES}. A tool takes 4, and a "
                "workflow 7: give Stepward a stack of its own, or split the project in two"
            )
        return problems

    def _environment(self, name: str) -> str | None:
        resource = self._functions[name].node.default_child
        assert isinstance(resource, lambda_.CfnFunction)
        inspector = TreeInspector()  # jsii reads `resource.environment`, which is lazy, as an empty struct
        resource.inspect(inspector)
        properties = inspector.attributes["aws:cdk:cloudformation:props"]
        variables = self._stack.resolve(properties["environment"])["variables"]
        if problem := next(filter(None, map(misnamed, variables)), None):
            return f"in the {name} Lambda, {problem}"
        size = sum(len(key) + 4 + _size(value) for key, value in variables.items())
        if size <= ENVIRONMENT_BYTES:
            return None
        fix = "move long values to a secret or a file"
        if name in ("api", "sweeper"):
            fix = "it lists every workflow, queue and `kit.grant`: grant fewer roles, use JwtAuth, or split the project"
        return f"the {name} Lambda's environment may reach {size} bytes, and Lambda allows {ENVIRONMENT_BYTES}; {fix}"


def _size(value: Any) -> int:
    """Lambda measures the variables as JSON."""
    if isinstance(value, str):
        return len(json.dumps(value, ensure_ascii=False).encode())
    if "Fn::Join" in value:
        return sum(map(_size, value["Fn::Join"][1]))
    return 20 if str(value.get("Ref")).startswith("AWS::") else _UNKNOWN_BYTES


def _resources(scope: IConstruct) -> int:
    children = (child for child in scope.node.children if not isinstance(child, Stack))
    return sum(CfnResource.is_cfn_resource(child) + _resources(child) for child in children)
