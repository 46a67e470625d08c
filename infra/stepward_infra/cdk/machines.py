"""A state machine for each workflow: the committed ASL, with retained Lambda versions put in."""

from collections.abc import Mapping

from aws_cdk import RemovalPolicy
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_logs as logs
from aws_cdk import aws_stepfunctions as sfn
from constructs import Construct

from stepward_infra.cdk.rights import Rights, allow
from stepward_infra.cdk.roles import permit, service_role
from stepward_infra.cdk.storage import RETAINED
from stepward_infra.compiler import emit
from stepward_infra.compiler.build import Compiled
from stepward_infra.deployments import role_path

_DELIVERY = allow(
    "logs:CreateLogDelivery logs:GetLogDelivery logs:UpdateLogDelivery logs:DeleteLogDelivery logs:ListLogDeliveries "
    "logs:PutResourcePolicy logs:DescribeResourcePolicies logs:DescribeLogGroups",
    "*",
)
_TRACING = allow("xray:PutTraceSegments xray:PutTelemetryRecords xray:GetSamplingRules xray:GetSamplingTargets", "*")


def invoking(function: lambda_.Function) -> dict[str, object]:
    """Any published version: a paused run calls the one that it began with."""
    return allow("lambda:InvokeFunction", f"{function.function_arn}:*")


def create_machines(
    parent: Construct,
    compiled: Compiled,
    functions: Mapping[str, lambda_.Function],
    rights: Rights,
    log_retention: logs.RetentionDays,
) -> dict[str, sfn.StateMachine]:
    """They share a role, which stays in the stack, and so serves a retained machine too."""
    scope = Construct(parent, "Machines")
    role = service_role(scope, "Role", "states", role_path(rights.place.region, rights.deployment))
    permit(role, [*map(invoking, functions.values()), rights.invoking_tools(), _DELIVERY, _TRACING])
    group = logs.LogGroup(
        scope,
        "Logs",
        # Outside this prefix, each group takes room in the one resource policy that CloudWatch Logs keeps for them.
        log_group_name=f"/aws/vendedlogs/states/{rights.deployment}",
        retention=log_retention,
        removal_policy=RemovalPolicy.DESTROY,
    )
    machines = {}
    for name, manifest in compiled.manifests.items():
        versions = {
            emit.placeholder(each): functions[each].current_version.function_arn
            for each in emit.functions_of(manifest.graph)
        }
        machines[name] = sfn.StateMachine(
            scope,
            f"Workflow-{name}",
            definition_body=sfn.DefinitionBody.from_file(str(compiled.path(name))),
            definition_substitutions=versions,
            role=role,
            logs=sfn.LogOptions(destination=group, level=sfn.LogLevel.ALL, include_execution_data=False),
            tracing_enabled=True,
            removal_policy=RETAINED,
        )
    return machines
