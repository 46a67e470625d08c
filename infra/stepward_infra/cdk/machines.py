"""The state machines of each workflow: the committed ASL, with retained Lambda versions put in."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from aws_cdk import RemovalPolicy
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_logs as logs
from aws_cdk import aws_stepfunctions as sfn
from constructs import Construct

from stepward_infra.cdk.pins import PINNED, pin_machine
from stepward_infra.cdk.rights import Rights, allow
from stepward_infra.cdk.roles import acknowledge, permit, service_role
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
    """Returns the Standard ones. All share a role, which stays in the stack, and so serves a retained machine too."""
    scope = Construct(parent, "Machines")
    role = service_role(scope, "Role", "states", role_path(rights.place.region, rights.deployment))
    permit(role, [*map(invoking, functions.values()), rights.invoking_tools(), *rights.nesting(), _DELIVERY, _TRACING])
    group = logs.LogGroup(
        scope,
        "Logs",
        # Outside this prefix, each group takes room in the one resource policy that CloudWatch Logs keeps for them.
        log_group_name=f"/aws/vendedlogs/states/{rights.deployment}",
        retention=log_retention,
        removal_policy=RemovalPolicy.DESTROY,
    )

    def machine(name: str, file: Path, arns: dict[str, str], level: sfn.LogLevel, **options: Any) -> sfn.StateMachine:
        return sfn.StateMachine(
            scope,
            name,
            definition_body=sfn.DefinitionBody.from_file(str(file)),
            definition_substitutions={emit.placeholder(function): arn for function, arn in arns.items()},
            role=role,
            logs=sfn.LogOptions(destination=group, level=level, include_execution_data=False),
            tracing_enabled=True,
            removal_policy=PINNED,
            **options,
        )

    machines = {}
    for name, manifest in compiled.manifests.items():
        arns = {each: functions[each].current_version.function_arn for each in emit.functions_of(manifest.graph)}
        if name in compiled.express:
            file, kind = compiled.express_path(name), sfn.StateMachineType.EXPRESS
            child = machine(f"Express-{name}", file, arns, sfn.LogLevel.ERROR, state_machine_type=kind)
            pin_machine(child, compiled.express[name], arns)
            acknowledge(child, "SF1", "Logging every state would cost more than the turn. Policy logs each transition.")
            arns = arns | {emit.EXPRESS: child.state_machine_arn}
        machines[name] = machine(f"Workflow-{name}", compiled.path(name), arns, sfn.LogLevel.ALL)
    return machines
