"""Two releases of one project: the support example, with more for the second release to change and remove."""

import shutil
from textwrap import dedent

from stepward_infra.compiler.build import compile_project
from support.projects import REPO

APP = """
import platform
from pathlib import Path

from aws_cdk import App, CfnOutput, Stack, aws_dynamodb as dynamodb, aws_events as events, aws_iam as iam
from aws_cdk import aws_lambda as lambda_, aws_sns as sns, aws_sns_subscriptions as subscriptions, aws_sqs as sqs

from stepward_infra import Stepward, ToolProps

app = App()
stack = Stack(app, "Support")
orders = dynamodb.Table(
    stack, "Orders", partition_key=dynamodb.Attribute(name="order_id", type=dynamodb.AttributeType.STRING)
)
topic, inbox = sns.Topic(stack, "Approvals"), sqs.Queue(stack, "Inbox")
topic.add_subscription(subscriptions.SqsSubscription(inbox, raw_message_delivery=True))

users = ["find_order", "issue_refund", *(["stamp"] if Path("functions/tools/stamps.py").exists() else [])]
kit = Stepward(
    stack,
    "Agents",
    tools=dict.fromkeys(users, ToolProps(environment={"ORDERS_TABLE": orders.table_name})),
    topic=topic,
    architecture=lambda_.Architecture.X86_64 if platform.machine() == "x86_64" else None,  # ministack runs it here
)
for name in users:
    orders.grant_read_write_data(kit.tool(name))
kit.grant(iam.User(stack, "Customer", user_name="customer"))
kit.grant(iam.User(stack, "Finance", user_name="finance"), "approver", "operator")
events.Rule(stack, "Complaints", event_pattern=events.EventPattern(source=["shop"]), targets=[kit.target("support")])
CfnOutput(stack, "OrdersTable", value=orders.table_name)
CfnOutput(stack, "InboxUrl", value=inbox.queue_url)
app.synth()
"""

STAMPS = '''
import os

import boto3

from stepward import tool

@tool(effect="once")
def stamp(label: str) -> str:
    """Write to the orders table, by a right that the app granted."""
    boto3.client("dynamodb").put_item(TableName=os.environ["ORDERS_TABLE"], Item={"order_id": {"S": label}})
    return "stamped"
'''

PROBES = '''
import os

import boto3
from botocore.exceptions import ClientError

from stepward import ToolContext, tool

@tool(effect="read")
def probe(journal: str, vault: str, ctx: ToolContext) -> dict[str, str]:
    """Report what this tool's role is allowed."""
    dynamodb, s3 = boto3.client("dynamodb"), boto3.client("s3")
    grants, bucket = os.environ["STEPWARD_GRANTS_TABLE"], os.environ["STEPWARD_BUCKET"]

    def grant(tool):
        return {"pk": {"S": f"{tool}#{ctx.run_id}"}, "call_id": {"S": ctx.call_id}}

    record = {"run_id": {"S": ctx.run_id}, "seq": {"N": "0"}}
    key = {"pk": {"S": f"key#{ctx.run_id}"}, "sk": {"S": "key"}}
    attempts = {
        "own grant": lambda: dynamodb.get_item(TableName=grants, Key=grant("probe"))["Item"],
        "own objects": lambda: s3.put_object(Bucket=bucket, Key="tools/probe/x", Body=b""),
        "journal": lambda: dynamodb.get_item(TableName=journal, Key=record),
        "vault": lambda: dynamodb.get_item(TableName=vault, Key=key),
        "other grant": lambda: dynamodb.get_item(TableName=grants, Key=grant("issue_refund")),
        "new grant": lambda: dynamodb.put_item(TableName=grants, Item=grant("probe") | {"call_id": {"S": "new"}}),
        "other objects": lambda: s3.put_object(Bucket=bucket, Key="tools/issue_refund/x", Body=b""),
    }
    outcomes = {}
    for name, attempt in attempts.items():
        try:
            attempt()
            outcomes[name] = "allowed"
        except ClientError as error:
            outcomes[name] = error.response["Error"]["Code"].removesuffix("Exception")
    return outcomes
'''

AUDIT = """
import json

from stepward import Transition, Workflow, stage

class Audit(Workflow):
    @stage(initial=True, tools=["probe"])
    async def look(self):
        return Transition.complete(await self.tools.probe(**json.loads(self.message)))
"""

REVIEW = """
from stepward import Transition, Workflow, stage

class Review(Workflow):
    @stage(initial=True)
    async def confirm(self):
        await self.ask("Go ahead?")
        return Transition.to("countersign")

    @stage(tools=["stamp"])
    async def countersign(self):
        return Transition.complete(await self.tools.stamp(label="countersigned"))
"""

SHORTER_REVIEW = """
from stepward import Transition, Workflow, stage

class Review(Workflow):
    @stage(initial=True)
    async def confirm(self):
        await self.ask("Go ahead?")
        return Transition.complete("no countersignature needed")
"""

RETIRED = """
from stepward import Transition, Workflow, stage

class Retired(Workflow):
    @stage(initial=True)
    async def greet(self):
        return Transition.complete("goodbye, " + await self.ask("Who is there?"))
"""


def support(root, source, model_url):
    """Copies the support example from a checkout. Returns the files that make an app of it."""
    for folder in ("functions", "state_machines"):
        shutil.copytree(source / folder, root / folder, ignore=shutil.ignore_patterns("__pycache__"))
    model = f'from stepward.models import BedrockModel\nmodel = BedrockModel("us.acme.one", endpoint_url="{model_url}")'
    return {"cdk.json": '{"app": "python infra/app.py"}', "infra/app.py": APP, "functions/model.py": model}


def first(root, model_url):
    files = support(root, REPO, model_url)
    files["cdk.json"] = (REPO / "infra/stepward_infra/templates/_shared/cdk.json").read_text()
    files |= {"functions/tools/stamps.py": STAMPS, "functions/tools/probes.py": PROBES}
    files |= {"state_machines/audit.py": AUDIT, "state_machines/review.py": REVIEW}
    write(root, files | {"state_machines/retired.py": RETIRED})
    compile_project(root).write()


def second(root):
    """Changes a tool, a graph and the model. Removes a stage, a tool and a workflow."""
    (root / "functions/tools/stamps.py").unlink()
    (root / "state_machines/retired.py").unlink()
    files = {"state_machines/review.py": SHORTER_REVIEW}
    for path, old, new in (
        ("functions/tools/orders.py", "reference=reference)", 'reference="second-" + reference)'),
        ("functions/model.py", "acme.one", "acme.two"),
        ("state_machines/support.py", "max_turns=8", "max_turns=9"),
    ):
        assert old in (root / path).read_text()
        files[path] = (root / path).read_text().replace(old, new)
    write(root, files)
    compile_project(root).write()


def write(root, files):
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(dedent(text))
