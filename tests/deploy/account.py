"""A bootstrapped account on ministack, and the people who use what is deployed there."""

import json
import time
from contextlib import contextmanager
from decimal import Decimal
from urllib.parse import urlsplit

import boto3
import pytest
import typer
import urllib3
from typer.testing import CliRunner

from deploy.emulator import ACCOUNT, REGION, cdk, ministack
from stepward import Client
from stepward_infra.cli.versions import versions
from support.model_servers import BedrockServer

CARD = "4111 1111 1111 1111"


def agent(request):
    """A model that refunds 10 of the order that the conversation names, then says so."""
    last = request["messages"][-1]["content"][0]
    if "toolResult" in last:
        return {"text": "Refunded."}
    if "A-" not in last["text"]:
        return {"text": "Noted."}
    order = last["text"][last["text"].index("A-") :][:6]
    return {"calls": [{"name": "issue_refund", "args": {"order_id": order, "amount": "10"}}]}


def eventually(condition, seconds=120):
    give_up = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < give_up, "it never happened"
        time.sleep(0.25)
    return found


class Account:
    def __init__(self, root, model, endpoint, certificate):
        self.root, self.model, self.endpoint, self._certificate = root, model, endpoint, certificate
        self.session, self.keys = boto3.Session(), {}

    def deploy(self, **options):
        cdk("deploy", "--require-approval", "never", "--outputs-file", "outputs.json", cwd=self.root, **options)
        self.outputs = json.loads((self.root / "outputs.json").read_text())["Support"]
        self.orders = self.session.resource("dynamodb").Table(self.outputs["OrdersTable"])
        if not self.keys:
            self.customer, self.finance = self.client("customer"), self.client("finance")

    def output(self, part):
        (value,) = (value for key, value in self.outputs.items() if part in key)
        return value

    def client(self, user=None):
        """Through API Gateway, which ministack tells apart by the Host header. With no user, it is unsigned."""
        session = None
        if user:
            key = self.session.client("iam").create_access_key(UserName=user)["AccessKey"]
            self.keys[user] = key["AccessKeyId"]
            session = boto3.Session(key["AccessKeyId"], key["SecretAccessKey"])
        api = urlsplit(self.output("StepwardApiUrl")).hostname.partition(".")[0]
        host = f"{api}.execute-api.localhost:{urlsplit(self.endpoint).port}"
        client = Client(self.endpoint, session=session, headers={"Host": host})
        client._pool = urllib3.PoolManager(ca_certs=self._certificate, retries=False)
        return client

    def resources(self, kind):
        pages = self.session.client("cloudformation").get_paginator("list_stack_resources")
        found = pages.paginate(StackName="Support").search(f"StackResourceSummaries[?ResourceType=='AWS::{kind}']")
        return {each["LogicalResourceId"]: each["PhysicalResourceId"] for each in found}

    def named(self, kind, part):
        (name,) = (name for logical, name in self.resources(kind).items() if part in logical)
        return name

    def start(self, workflow, message=None):
        return self.rest(self.customer.start(workflow, message))

    def rest(self, run):
        return self.finance.wait(run["run_id"], timeout=180)

    def end(self, run):
        """Wait until it has ended and been archived."""
        eventually(lambda: self.rest(run)["status"] != "paused")
        table = self.session.resource("dynamodb").Table(self.named("DynamoDB::Table", "Index"))
        eventually(lambda: "attention" not in table.get_item(Key={"pk": f"run#{run['run_id']}"})["Item"])
        return self.rest(run)

    def order(self, order_id):
        self.orders.put_item(Item={"order_id": order_id, "item": "kettle", "total": Decimal(50), "refunded": 0})
        return f"Please refund {order_id} to {CARD}"

    def refunded(self, order_id):
        return self.orders.get_item(Key={"order_id": order_id})["Item"]["refunded"]


@contextmanager
def new_account(folder, server=BedrockServer):
    """Write the project to its `root`, then `deploy`."""
    with ministack(folder) as variables, server([agent] * 100) as model, pytest.MonkeyPatch.context() as patch:
        for name in ("AWS_PROFILE", "AWS_SESSION_TOKEN"):
            patch.delenv(name, raising=False)
        for name, value in variables.items():
            patch.setenv(name, value)
        cdk("bootstrap", f"aws://{ACCOUNT}/{REGION}", cwd=folder)
        yield Account(folder / "my project", model, variables["AWS_ENDPOINT_URL"], variables["AWS_CA_BUNDLE"])


def versions_output(*arguments, status=0):
    app = typer.Typer()
    app.command()(versions)
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stdout


def run_versions(*arguments, status=0):
    return json.loads(versions_output("--json", *arguments, status=status))
