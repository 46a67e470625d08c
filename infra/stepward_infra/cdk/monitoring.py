"""The CloudWatch dashboard and alarms."""

import json
from collections.abc import Mapping
from typing import Any

from aws_cdk import Duration, Stack
from aws_cdk import aws_apigatewayv2 as apigateway
from aws_cdk import aws_cloudwatch as cloudwatch
from aws_cdk import aws_cloudwatch_actions as actions
from aws_cdk import aws_iam as iam
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_sns as sns
from aws_cdk import aws_stepfunctions as sfn
from constructs import Construct

from stepward.trace import NAMESPACE

#: Title -> statistics, and metrics.
_GRAPHS = {
    "Runs by outcome": (["Sum"], ["RunsStarted", "RunsCompleted", "RunsFailed", "RunsRejected", "RunsCancelled"]),
    "Approvals waiting": (["Maximum"], ["ApprovalsWaiting"]),
    "Unknown outcomes": (["Sum"], ["UnknownOutcomes"]),
    "Model latency": (["p50", "p99"], ["ModelLatency"]),
    "Tool latency": (["p50", "p99"], ["ToolLatency"]),
    "Tokens": (["Sum"], ["InputTokens", "OutputTokens"]),
    "Policy decisions": (["Sum"], ["PolicyAllowed", "PolicyInterrupted", "PolicyBlocked", "PolicyInvalid"]),
    "Errors": (["Sum"], ["ToolErrors", "Faults", "HookErrors"]),
    "Model throttles": (["Sum"], ["ModelThrottles"]),
}
#: Metric -> how many in five minutes raise the alarm, and what to do.
_ALARMS = {
    "UnknownOutcomes": (
        1,
        "A call may or may not have happened. List them with `stepward runs --paused-for outcome_unknown`, "
        "find out, then run `stepward resolve`.",
    ),
    "RunsFailed": (1, "A run failed. List them with `stepward runs --status failed`."),
    "HookErrors": (1, "A hook raised, so someone may not know of an approval. See the hooks Lambda's log."),
    "ModelThrottles": (10, "The model is throttled or down. Check its quota."),
}
_PERIOD = 300


class Monitoring(Construct):
    def __init__(
        self,
        scope: Construct,
        service: str,
        machines: Mapping[str, sfn.StateMachine],
        functions: Mapping[str, lambda_.Function],
        api: apigateway.HttpApi,
        topic: sns.ITopic | None,
    ) -> None:
        super().__init__(scope, "Monitoring")
        self._topic = topic
        self.alarms: dict[str, cloudwatch.Alarm] = {}
        for workflow, machine in machines.items():
            for name, (threshold, advice) in _ALARMS.items():
                dimensions = {"service": service, "workflow": workflow}
                metric = cloudwatch.Metric(namespace=NAMESPACE, metric_name=name, dimensions_map=dimensions)
                self._alarm(f"{workflow}.{name}", metric, threshold, advice)
            advice = "Step Functions is throttling state transitions. Ask for a higher quota."
            self._alarm(f"{workflow}.ExecutionThrottled", machine.metric_throttled(), 1, advice)
        self._alarm("ApiErrors", api.metric_server_error(), 5, "The API answers 5xx. See the API Lambda's log.")
        advice = "The API Lambda failed, so an event for `kit.target` may have started no run. See its log."
        self._alarm("StartErrors", functions["api"].metric_errors(), 1, advice)
        advice = "The sweeper failed, so lost runs stay open. See its log."
        self._alarm("SweeperErrors", functions["sweeper"].metric_errors(), 1, advice)
        advice = "The sweeper could not mend a run. Look for sweep_failed in its log, and run `stepward doctor`."
        failures = cloudwatch.Metric(
            namespace=NAMESPACE, metric_name="SweepFailures", dimensions_map={"service": service}
        )
        self._alarm("SweepFailures", failures, 1, advice)
        if topic:
            topic.add_to_resource_policy(
                iam.PolicyStatement(
                    principals=[iam.ServicePrincipal("cloudwatch.amazonaws.com")],
                    actions=["sns:Publish"],
                    resources=[topic.topic_arn],
                    conditions={"StringEquals": {"aws:SourceAccount": Stack.of(self).account}},
                )
            )
        graphs = {title: _series(service, list(machines), *graph) for title, graph in _GRAPHS.items()}
        graphs["Errors"].append([NAMESPACE, "SweepFailures", "service", service, {"stat": "Sum"}])
        graphs |= _aws_graphs(machines, functions, api)
        widgets = [self._widget(title, metrics) for title, metrics in graphs.items()]
        body = json.dumps({"widgets": widgets}, separators=(",", ":"))
        self.dashboard = cloudwatch.CfnDashboard(self, "Dashboard", dashboard_body=body)

    def _alarm(self, name: str, metric: cloudwatch.Metric, threshold: int, advice: str) -> None:
        self.alarms[name] = alarm = metric.with_(statistic="Sum", period=Duration.seconds(_PERIOD)).create_alarm(
            self,
            name,
            alarm_description=advice,
            threshold=threshold,
            evaluation_periods=1,
            treat_missing_data=cloudwatch.TreatMissingData.NOT_BREACHING,
        )
        if self._topic:
            alarm.add_alarm_action(actions.SnsAction(self._topic))

    def _widget(self, title: str, metrics: list[list[Any]]) -> dict[str, Any]:
        graph = {"title": title, "metrics": metrics, "region": Stack.of(self).region, "period": _PERIOD, "stat": "Sum"}
        return {"type": "metric", "width": 8, "height": 6, "properties": graph}


def _series(service: str, workflows: list[str], statistics: list[str], names: list[str]) -> list[list[Any]]:
    return [
        [NAMESPACE, name, "service", service, "workflow", workflow, {"stat": statistic}]
        for workflow in workflows
        for name in names
        for statistic in statistics
    ]


def _aws_graphs(
    machines: Mapping[str, sfn.StateMachine], functions: Mapping[str, lambda_.Function], api: apigateway.HttpApi
) -> dict[str, list[list[Any]]]:
    return {
        "Lambda throttles": [
            ["AWS/Lambda", "Throttles", "FunctionName", each.function_name, {"label": name}]
            for name, each in functions.items()
        ],
        "State machine throttles": [
            ["AWS/States", "ExecutionThrottled", "StateMachineArn", each.state_machine_arn, {"label": name}]
            for name, each in machines.items()
        ],
        "API requests": [["AWS/ApiGateway", name, "ApiId", api.api_id] for name in ("Count", "4xx", "5xx")],
    }
