"""What `stepward versions --prune` deletes, and when. tests/deploy has the rest, on a deployed stack."""

import json
import time

import boto3
import moto
import pytest
import typer
from typer.testing import CliRunner

from stepward_infra import deployments
from stepward_infra.cdk.rights import NETWORKING, allow
from stepward_infra.cli.versions import versions


@pytest.fixture
def iam(monkeypatch):
    monkeypatch.setenv("AWS_REGION", "us-east-1")
    monkeypatch.setattr(deployments, "find_deployments", lambda session: [])  # moto's CloudFormation is not installed
    with moto.mock_aws():
        client = boto3.Session().client("iam")
        for name, statements in {"Networked": NETWORKING, "Plain": [allow("xray:PutTraceSegments", "*")]}.items():
            path = deployments.role_path("us-east-1", "Gone")
            client.create_role(RoleName=name, Path=path, AssumeRolePolicyDocument="{}")
            document = json.dumps({"Version": "2012-10-17", "Statement": statements})
            client.put_role_policy(RoleName=name, PolicyName="Default", PolicyDocument=document)
        yield client


def test_a_role_in_a_vpc_is_left_until_lambda_has_had_time_to_delete_its_interfaces(iam, monkeypatch):
    app, began = typer.Typer(), time.time()
    app.command()(versions)

    def after(minutes, *options):
        monkeypatch.setattr(time, "time", lambda: began + minutes * 60)
        result = CliRunner().invoke(app, ["--destroyed", "Gone", *options], catch_exceptions=False)
        return result.stdout, sorted(role["RoleName"] for role in iam.list_roles()["Roles"])

    assert after(0)[1] == ["Networked", "Plain"]  # and a look starts no clock
    printed, left = after(60, "--prune")
    assert ("Networked  needed by Lambda" in printed, "1 needed, 1 deleted" in printed) == (True, True)
    assert left == after(81, "--prune")[1] == ["Networked"]
    assert after(91, "--prune")[1] == []
