"""Local runs of every kind, and the AWS requests and metrics that the real handlers made in them."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from unittest.mock import patch
from urllib.parse import parse_qs, unquote, urlsplit

import boto3

from cdk.stacks import INBOX
from stepward import ApiError
from stepward.definition.graph import DAY
from stepward.handlers.sweeper import ROUND_SECONDS
from stepward.models import ModelError, ModelUnavailable, ScriptedModel
from stepward.storage.machine import execution_arn
from stepward_infra.local.boundary import Boundary
from stepward_infra.local.cloud import LocalCloud
from stepward_infra.local.faults import Point
from stepward_infra.local.lambdas import current
from stepward_infra.local.resources import PREFIX
from support.files import PDF
from support.projects import call, refused, script, turn

CARD = "4111 1111 1111 1111"
LONG = f"{CARD} {'word ' * 8000}"  # kept in S3, not in an item
TOPIC = "arn:aws:sns:us-east-1:123456789012:approvals"


@dataclass(frozen=True, order=True)
class Request:
    function: str
    action: str
    #: As `stacks.plainly` spells it, with "{kit}" for the construct's id.
    resource: str
    context: tuple[tuple[str, str], ...] = ()

    def under(self, kit, deployment):
        context = {key: value.replace("{deployment}", deployment) for key, value in self.context}
        return self.function, self.action, self.resource.replace("{kit}", kit), context


@dataclass(frozen=True)
class Traffic:
    requests: list[Request]
    #: (namespace, name, the names of the dimensions)
    metrics: set

    @property
    def writes(self):
        return [each for each in self.requests if re.match("(dynamodb|s3):(Put|Update|Delete)", each.action)]


def every_kind_of_run(root):
    requests, deliver = set(), Boundary.__call__

    def noted(boundary, service, operation, request, send):
        if invocation := current.get():
            requests.update(_parts(invocation.function, service, operation, request))
        return deliver(boundary, service, operation, request, send)

    settings = {"retention_days": 30, "topic_arn": TOPIC, "file_sources": [f"{INBOX}/invoices/"]}
    with patch.object(Boundary, "__call__", noted), LocalCloud(root, **settings) as cloud:
        boto3.Session().client("sns").create_topic(Name="approvals")
        _play(cloud)
        blocks = [block for line in cloud.logs for block in line.get("_aws", {}).get("CloudWatchMetrics", ())]
    metrics = {
        (block["Namespace"], metric["Name"], frozenset(dimensions))
        for block in blocks
        for metric in block["Metrics"]
        for dimensions in block["Dimensions"]
    }
    return Traffic(sorted(requests), metrics)


def _play(cloud):
    operator = cloud.client("operator")
    batch = turn(call("look", key=LONG), call("pay", amount=1), call("pay", amount="many"))
    run = cloud.run(script(batch, call("refund", amount=5), LONG, message=LONG))
    cloud.sweep()
    owner = cloud.client("user", rights=[])
    assert [len(list(rows)) for rows in (operator.approvals(), operator.runs(), owner.runs())] == [1, 1, 1]
    cloud.client().request("POST", urlsplit(run.callback_urls[0]).path, {"decision": "approve"})
    assert run.wait().status == "completed"
    operator.reveal(run.run_id, [run.messages[0]["content"].split()[0]])
    run.fork(run.seq - 1).wait()
    operator.erase(run.run_id)

    form = cloud.run({"workflow": "form"})
    form.edit_state({"note": CARD})
    assert form.send(LONG).status == "completed"
    assert cloud.run(script("Hello", workflow="remembering")).status == "completed"
    assert cloud.run(script(call("pay", amount=100))).status == "rejected"
    assert (
        cloud.run(script(call("pay", amount=1, to="doubt"), tools={"pay": {"crash": "after"}})).cancel().status
        == "cancelled"
    )
    _reserve(cloud, operator)
    _read_files(cloud, operator)
    _delete(cloud, operator)
    cloud.run(script("break the hook"))
    with patch.object(ScriptedModel, "complete", side_effect=ModelUnavailable("busy")):
        failed = cloud.run(script("Never said"))
    assert failed.resume().status == "completed"
    with patch.object(ScriptedModel, "complete", side_effect=ModelError("refused")):
        assert cloud.run(script("Never said")).status == "failed"

    lost = cloud.run(script(call("refund", amount=5)))
    cloud.aws.client("stepfunctions").stop_execution(executionArn=execution_arn(cloud.time.load(lost.run_id)))
    cloud.faults.reset()
    cloud.advance(ROUND_SECONDS)
    cloud.faults.inject("throttle", Point("api", "StartExecution"), times=4)
    with refused(503):
        cloud.start(script("Started by the sweeper"))
    cloud.faults.inject("throttle", Point("sweeper", "StartExecution"))
    cloud.sweep()
    cloud.sweep()
    for row in operator.runs():
        cloud.attach(row["run_id"])
    cloud.sweep()
    cloud.advance(31 * DAY)
    cloud.sweep()
    assert list(operator.runs()) == []


def _read_files(cloud, operator):
    """The API erases one run's, and the sweeper the other's."""
    s3 = cloud.aws.client("s3")
    s3.create_bucket(Bucket=INBOX)
    s3.put_object(Bucket=INBOX, Key="invoices/7.pdf", Body=PDF)
    (cloud.root / "7.pdf").write_bytes(PDF)
    runs = [cloud.run(script("Read.", files=["7.pdf", {"bucket": INBOX, "key": "invoices/7.pdf"}])) for _ in range(2)]
    assert [run.status for run in runs] == ["completed"] * 2
    operator.erase(runs[0].run_id)


def _delete(cloud, operator):
    """The API deletes one that has left something in every place."""
    turns = call("look", key=LONG), call("pay", amount=1, to="deleted"), call("refund", amount=5), LONG
    for run in (
        cloud.run(script(*turns, message=LONG, tenant="acme", key="theirs")).approve(),
        cloud.run(script("Hello", workflow="remembering", principal="deleted", key="ours")),
    ):
        assert operator.delete(run.run_id, "asked")["status"] == "deleted"


def _reserve(cloud, operator):
    """Policy, the API and the sweeper each give a reservation back."""
    cloud.run(script(call("pay", amount=1, to="refusing"), "Done.", tools={"pay": {"error": "no"}}))
    cloud.run(script(call("pay", amount=1, to="freed"), "Done."))
    operator.free(
        "once", next(key["key_id"] for key in operator.keys("once") if "freed" in key["per"].get("to", "")), "again"
    )
    for times in (0, 1):
        unknown = cloud.run(script(call("pay", amount=1, to="lost"), tools={"pay": {"crash": "after"}})).cancel()
        cloud.faults.reset()
        cloud.faults.inject("before", Point("api", "TransactWriteItems grants"), times)
        with suppress(ApiError):
            unknown.resolve(False)
    cloud.sweep()


def _parts(function, service, operation, request):
    """IAM judges each write of a transaction as the action that it would be alone."""
    if operation != "TransactWriteItems":
        return [_describe(function, service, operation, request)]
    writes = (write for each in json.loads(request.body)["TransactItems"] for write in each.items())
    return [_describe_item(function, f"{kind}Item", body) for kind, body in writes]


def _describe(function, service, operation, request):
    if service == "s3":
        url = urlsplit(request.url)
        name, query = url.hostname.partition(".")[0], parse_qs(url.query)
        bucket = f"arn:aws:s3:::{name}" if name == INBOX else f"<{{kit}}Storage{name.removeprefix(PREFIX).title()}>"
        if listing := {"ListObjectsV2": "s3:ListBucket", "ListObjectVersions": "s3:ListBucketVersions"}.get(operation):
            return Request(function, listing, bucket, (("s3:prefix", query["prefix"][0]),))
        return Request(function, f"s3:{operation}{'Version' * ('versionId' in query)}", bucket + unquote(url.path))
    if service == "sns":
        return Request(function, f"sns:{operation}", "<Topic>")
    if service == "lambda":
        name, version = unquote(request.url).split("/")[-2].split(":")[-2:]
        return Request(function, "lambda:InvokeFunction", f"<{{kit}}{name.title()}Function>:{version}")
    body = json.loads(request.body)
    if service == "kms":
        context = tuple((f"kms:EncryptionContext:{key}", "id") for key in body["EncryptionContext"])
        return Request(function, f"kms:{operation}", "<{kit}StorageKey>", context)
    if service == "sfn":
        return _describe_states(function, operation, body)
    return _describe_item(function, operation, body)


def _describe_item(function, operation, body):
    table = (body.get("TableName") or next(iter(body["RequestItems"]))).removeprefix(PREFIX)
    resource = f"<{{kit}}Storage{table.title()}>" + (f"/index/{body['IndexName']}" if "IndexName" in body else "")
    if "RequestItems" in body:
        body |= {"Key": body["RequestItems"][PREFIX + table]["Keys"][0]}
    key = (body.get("Key") or body.get("Item") or {}).get("pk") or body.get("ExpressionAttributeValues", {}).get(":pk")
    leading = key["S"].partition("#")[0] + "#id" if key else "id"
    return Request(function, f"dynamodb:{operation}", resource, (("dynamodb:LeadingKeys", leading),))


def _describe_states(function, operation, body):
    if function == "sweeper" and operation == "StartExecution":  # as if a deploy had removed the workflow
        tag = ("aws:ResourceTag/stepward:deployment", "{deployment}")
        return Request(function, "states:StartExecution", body["stateMachineArn"], (tag,))
    if operation == "StartExecution":
        machine = body["stateMachineArn"].rpartition(":")[2]
        return Request(function, "states:StartExecution", f"<{{kit}}MachinesWorkflow{machine}>")
    return Request(function, f"states:{operation}", body.get("executionArn", "*"))
