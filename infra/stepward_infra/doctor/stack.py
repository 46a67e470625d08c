"""What is deployed, and what can be found of it."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any, Literal

from botocore.config import Config

from stepward.client import Client
from stepward.formats import Json
from stepward.limits import LAMBDA_TIMEOUTS
from stepward.settings import Settings
from stepward_infra.deployments import Deployment, DeploymentError, pages

#: The checks make hundreds of requests, and IAM throttles them.
_PATIENT = Config(retries={"mode": "adaptive", "max_attempts": 10})
_ONCE = Config(read_timeout=max(LAMBDA_TIMEOUTS.values()) + 15, retries={"total_max_attempts": 1})


@dataclass(frozen=True)
class Finding:
    status: Literal["ok", "warning", "failed", "unchecked"]
    text: str
    fix: str | None = None


@dataclass(frozen=True)
class Function:
    arn: str
    role: str
    logs: str
    settings: Settings


class FunctionFailed(DeploymentError):
    """A Lambda was invoked, and raised or died."""


@dataclass
class Deployed:
    session: Any
    deployment: Deployment
    #: From the API's address, makes a client with the credentials of whoever asks.
    connect: Callable[[str], Client]
    tenant: str | None = None

    def client(self, service: str) -> Any:
        return self.session.client(service, config=_PATIENT)

    @cached_property
    def resources(self) -> list[Json]:
        stack = self.deployment.stack
        return list(
            pages(self.client("cloudformation"), "list_stack_resources", "StackResourceSummaries", StackName=stack)
        )

    @cached_property
    def functions(self) -> dict[str, Function]:
        """The kit's by name, and the tools as "tool:<name>". The stack may hold other deployments' too."""
        client, found = self.client("lambda"), {}
        for resource in (each for each in self.resources if each["ResourceType"] == "AWS::Lambda::Function"):
            config = client.get_function_configuration(FunctionName=resource["PhysicalResourceId"])
            if not (named := re.match(r"Stepward (\S+) of ", config.get("Description", ""))):
                continue
            settings = Settings.from_environment(config.get("Environment", {}).get("Variables", {}))
            if settings.service == self.deployment.name:
                logs = config.get("LoggingConfig", {}).get("LogGroup") or f"/aws/lambda/{config['FunctionName']}"
                found[named[1]] = Function(config["FunctionArn"], config["Role"], logs, settings)
        if missing := sorted(LAMBDA_TIMEOUTS.keys() - found.keys()):
            raise DeploymentError(f"{self.deployment.name} has no {missing[0]} Lambda whose variables you may read")
        return found

    @property
    def machines(self) -> dict[str, str]:
        return self.functions["api"].settings.machines

    def invoke(self, name: str, event: Json) -> Any:
        function = self.functions[name]
        client = self.session.client("lambda", config=_ONCE)
        response = client.invoke(FunctionName=function.arn, Payload=json.dumps(event).encode())
        if response.get("FunctionError"):
            raise FunctionFailed(f"the {name} Lambda failed")
        return json.loads(response["Payload"].read() or "null")

    def where_logged(self, name: str, event: str = "handler_failed") -> str:
        return f"look for {event} in the log group {self.functions[name].logs}"

    def total(self, namespace: str, metric: str, period: timedelta, **dimensions: str) -> int:
        """A metric's sum over the period that ends now."""
        now = datetime.now(UTC)
        points = self.client("cloudwatch").get_metric_statistics(
            Namespace=namespace,
            MetricName=metric,
            Dimensions=[{"Name": name, "Value": value} for name, value in dimensions.items()],
            StartTime=now - period,
            EndTime=now + timedelta(minutes=1),
            Period=300,
            Statistics=["Sum"],
        )["Datapoints"]
        return int(sum(point["Sum"] for point in points))
