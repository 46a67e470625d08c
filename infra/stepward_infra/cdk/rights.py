"""What each role may do, as IAM statements. Each follows from the calls that its handler makes, in `stepward.storage`.

IAM can test only an item's partition key, so every key starts with a prefix that says what the item is.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self, get_args

from stepward.engine.kind import Worker
from stepward.storage import hashing, reservations
from stepward.storage.files import FILES, UPLOADS
from stepward.storage.proposals import owner
from stepward_infra.deployments import DEPLOYMENT_TAG, TOOL_TAG

Statement = dict[str, Any]


@dataclass(frozen=True)
class Place:
    partition: str
    region: str
    account: str

    def arn(self, service: str, resource: str) -> str:
        return f"arn:{self.partition}:{service}:{self.region}:{self.account}:{resource}"


@dataclass(frozen=True)
class Rights:
    """Statements over one deployment's resources, each given by its ARN."""

    deployment: str
    place: Place
    journal: str
    grants: str
    index: str
    vault: str
    bucket: str
    archive: str
    key: str
    retention: bool
    deletion: bool = False

    @classmethod
    def anywhere(cls) -> Self:
        """With no deployment's names in them, for comparing one release's statements with another's."""
        return cls("", Place("", "", ""), "journal", "grants", "index", "vault", "bucket", "archive", "key", False)

    def of(self, function: str) -> list[Statement]:
        """For one of the kit's functions or "tool:<name>". Rights to invoke and to start are given apart."""
        if function.startswith("tool:"):
            return self._tool(function.removeprefix("tool:"))
        statements: list[Statement] = getattr(self, f"_{function}")()
        return statements

    def _tool(self, name: str) -> list[Statement]:
        return [
            _items(self.grants, "GetItem UpdateItem", name),
            self._objects("GetObject PutObject", f"tools/{name}"),
            self._kms("Decrypt"),
        ]

    def _model(self) -> list[Statement]:
        cache = _items(self.grants, "GetItem", owner("model"))
        return [*self._proposing("model"), cache, self._objects("GetObject", FILES)]

    def _stage(self) -> list[Statement]:
        return [*self._proposing("stage"), *self._reading_vault(), self._kms("Decrypt")]

    def of_appending_stage(self) -> list[Statement]:
        """What the stage Lambda of the first release needs. A change here puts it back on a role that was pruned."""
        return [*self._appending(), *self._reading_vault(), self._kms("Decrypt")]

    def _policy(self) -> list[Statement]:
        return [
            *self._stepping(),
            _items(self.vault, "GetItem", "key"),
            _items(self.grants, "PutItem UpdateItem"),
            self._objects("PutObject", "tools", "manifests"),
            allow("states:GetExecutionHistory", self.place.arn("states", f"execution:*:r{'?' * 26}-*")),
        ]

    def _wait(self) -> list[Statement]:
        return [*self._reading_journal(), _items(self.index, "PutItem", "wait"), _WAKING]

    def _hooks(self) -> list[Statement]:
        return [
            *self._reading_journal(),
            _items(self.index, "PutItem", "run", "callback", "heard"),
            _items(self.index, "GetItem", "heard"),
            allow("s3:PutObject", f"{self.archive}/ledgers/*"),
        ]

    def _api(self) -> list[Statement]:
        return [
            *self._stepping(),
            _items(self.vault, "GetItem", "key"),
            *self._erasing(),
            _items(self.vault, "PutItem", "key"),
            self._kms("Decrypt GenerateDataKey"),
            _items(self.grants, "UpdateItem"),
            _items(self.grants, "PutItem Query DeleteItem", reservations.OWNER),
            _items(self.index, "GetItem", "wait", "callback"),
            _items(self.index, "PutItem", "business"),
            self._lists("listed", "principal", "attention"),
            self._objects("PutObject", "manifests", UPLOADS, FILES),  # a presigned URL has its signer's rights
            self._objects("GetObject", UPLOADS),
            _WAKING,
            *(self._deleting() if self.deletion else ()),
        ]

    def _sweeper(self) -> list[Statement]:
        # A workflow that a deploy removed is no longer in the template, so these cannot name its state machine.
        executions = allow("states:DescribeExecution", self.place.arn("states", f"execution:*:r{'?' * 26}-*"))
        tagged = {"StringEquals": {f"aws:ResourceTag/{DEPLOYMENT_TAG}": self.deployment}}
        return [
            *self._stepping(),
            _items(self.grants, "UpdateItem"),
            _items(self.grants, "PutItem", reservations.OWNER),
            _items(self.index, "GetItem", "run", "wait", "sweep"),
            _items(self.index, "PutItem", "sweep"),
            _items(self.index, "DeleteItem", "run"),
            self._lists("attention"),
            executions,
            allow("states:StartExecution", self.place.arn("states", "stateMachine:*"), condition=tagged),
            _WAKING,
            *(self._purging() if self.retention else ()),
        ]

    def invoking_tools(self) -> Statement:
        """By tag, so that it covers a tool that a deploy has removed."""
        tagged = {"StringEquals": {f"aws:ResourceTag/{TOOL_TAG}": self.deployment}}
        return allow("lambda:InvokeFunction", self.place.arn("lambda", "function:*"), condition=tagged)

    def nesting(self) -> list[Statement]:
        """For `startExecution.sync:2`. By tag, so that it covers a child that a deploy has replaced."""
        tagged = {"StringEquals": {f"aws:ResourceTag/{DEPLOYMENT_TAG}": self.deployment}}
        children = (self.place.arn("states", f"{kind}:*:r{'?' * 26}-*") for kind in ("execution", "express"))
        rule = self.place.arn("events", "rule/StepFunctionsGetEventsForStepFunctionsExecutionRule")
        return [
            allow("states:StartExecution", self.place.arn("states", "stateMachine:*"), condition=tagged),
            allow("states:DescribeExecution states:StopExecution", *children),
            allow("events:PutTargets events:PutRule events:DescribeRule", rule),
        ]

    def _reading_journal(self) -> list[Statement]:
        return [_items(self.journal, "Query GetItem BatchGetItem"), self._objects("GetObject", "runs")]

    def _proposing(self, worker: Worker) -> list[Statement]:
        """To read a run with its tools' results, and leave a proposal. These are a worker's only writes."""
        return [
            *self._reading_journal(),
            _items(self.grants, "BatchGetItem"),
            self._objects("GetObject", "tools", "manifests"),
            _items(self.grants, "PutItem", owner(worker)),
            self._objects("PutObject", f"proposals/{worker}"),
        ]

    def _stepping(self) -> list[Statement]:
        """To append records, among them those of the workers' proposals."""
        return [
            *self._appending(),
            _items(self.grants, "BatchGetItem"),
            _items(self.vault, "Query", "values"),
            _items(self.vault, "GetItem PutItem", hashing.OWNER),
            self._objects("GetObject", "proposals"),
        ]

    def _appending(self) -> list[Statement]:
        """To append a record that takes in the tools' results."""
        return [
            *self._reading_journal(),
            _items(self.journal, "PutItem"),
            _items(self.index, "PutItem", "run"),
            _items(self.grants, "GetItem"),
            _items(self.vault, "PutItem", "values"),
            self._objects("PutObject", "runs"),
            self._objects("GetObject", "tools", "manifests"),
        ]

    def _reading_vault(self) -> list[Statement]:
        return [_items(self.vault, "GetItem", "key"), _items(self.vault, "Query", "values")]

    def _erasing(self) -> list[Statement]:
        listed = {"StringLike": {"s3:prefix": [f"{FILES}/*", f"{UPLOADS}/*"]}}
        return [
            _items(self.vault, "DeleteItem", "key", "values"),
            _items(self.index, "GetItem PutItem", "family"),
            self._objects("DeleteObject DeleteObjectVersion", FILES, UPLOADS),
            allow("s3:ListBucketVersions", self.bucket, condition=listed),
        ]

    def _purging(self) -> list[Statement]:
        listed = {"StringLike": {"s3:prefix": ["runs/*", "tools/*", "proposals/*"]}}
        return [
            *self._erasing(),
            _items(self.journal, "DeleteItem"),
            _items(self.grants, "DeleteItem"),
            _items(self.grants, "Query", *map(owner, get_args(Worker))),
            _items(self.index, "DeleteItem", "family", "wait", "callback", "heard"),
            self._lists("listed"),
            self._objects("DeleteObject", "runs", "tools", "proposals"),
            allow("s3:ListBucket", self.bucket, condition=listed),
        ]

    def _deleting(self) -> list[Statement]:
        """With no right to bypass a lock."""
        listed = {"StringLike": {"s3:prefix": "ledgers/*"}}
        return [
            *self._purging(),
            _items(self.index, "GetItem DeleteItem", "run"),
            allow("s3:DeleteObjectVersion s3:GetObjectRetention", f"{self.archive}/ledgers/*"),
            allow("s3:ListBucketVersions", self.archive, condition=listed),
        ]

    def _lists(self, *indexes: str) -> Statement:
        return allow("dynamodb:Query", *(f"{self.index}/index/{name}" for name in indexes))

    def _objects(self, actions: str, *prefixes: str) -> Statement:
        return allow(_prefixed("s3", actions), *(f"{self.bucket}/{prefix}/*" for prefix in prefixes))

    def _kms(self, actions: str) -> Statement:
        bound = {"StringLike": {"kms:EncryptionContext:stepward": "*"}}
        return allow(_prefixed("kms", actions), self.key, condition=bound)


def allow(actions: str | Sequence[str], *resources: str, condition: Statement | None = None) -> Statement:
    listed = actions.split() if isinstance(actions, str) else list(actions)
    return {"Effect": "Allow", "Action": listed, "Resource": list(resources)} | (
        {"Condition": condition} if condition else {}
    )


def _prefixed(service: str, actions: str) -> list[str]:
    return [f"{service}:{action}" for action in actions.split()]


def _items(table: str, actions: str, *prefixes: str) -> Statement:
    keys = {"ForAllValues:StringLike": {"dynamodb:LeadingKeys": [f"{prefix}#*" for prefix in prefixes]}}
    return allow(_prefixed("dynamodb", actions), table, condition=keys if prefixes else None)


#: IAM has no resource type for this action. The task token is the permission.
_WAKING = allow("states:SendTaskSuccess", "*")

_INTERFACES = (
    "ec2:CreateNetworkInterface ec2:DeleteNetworkInterface ec2:DescribeNetworkInterfaces ec2:DescribeSubnets "
    "ec2:AssignPrivateIpAddresses ec2:UnassignPrivateIpAddresses"
)
#: Lambda attaches a function to a VPC with the function's own role. The denial keeps that from the function's code.
NETWORKING = [
    allow(_INTERFACES, "*"),
    {**allow(_INTERFACES, "*", condition={"Null": {"lambda:SourceFunctionArn": "false"}}), "Effect": "Deny"},
]
