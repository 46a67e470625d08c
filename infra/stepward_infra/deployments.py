"""A deployment in an AWS account: how to find it, and what earlier deploys have left of it for their open runs."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, get_args

import boto3
from botocore.exceptions import BotoCoreError, ClientError

from stepward.errors import StepwardError
from stepward.settings import Settings
from stepward.storage.aws import Aws
from stepward.storage.journal import Journal
from stepward.storage.lists import Attention, Lists

#: Parts of the keys of the stack's outputs.
URL_OUTPUT = "StepwardApiUrl"
DEPLOYMENT_OUTPUT = "StepwardDeployment"
#: Tags whose value is the deployment's name: on all of its resources, and on its tools.
DEPLOYMENT_TAG = "stepward:deployment"
TOOL_TAG = "stepward:tool-of"

#: An execution that starts just after a deploy may get the old definition, and the list of runs lags a little.
SETTLE_SECONDS = 120
#: Lambda deletes a function's network interfaces up to 20 minutes after the function, and does so with its role.
INTERFACE_SECONDS = 1800
#: On such a role: when a prune first found that no function had it, in seconds since 1970.
_UNUSED_TAG = "stepward:unused-since"
#: Deleting a stack fails while a retained tool is in its VPC, so pruning must work then too.
_DESTROYED = ("DELETE_COMPLETE", "DELETE_FAILED")


class DeploymentError(StepwardError):
    """The deployment cannot be found, or cannot safely be pruned now."""


def role_path(region: str, deployment: str) -> str:
    """IAM is global, so the path says which Region a role serves."""
    return f"/stepward/{region}/{deployment}/"


@dataclass(frozen=True)
class Deployment:
    name: str
    #: None once the stack has been destroyed, or the construct taken out of it.
    stack: str | None = None
    settings: Settings = field(default_factory=Settings)


@dataclass(frozen=True)
class Leftover:
    """Something that this deploy does not use: a "version", "function", "state machine", "role" or "role policy".

    A "role policy" is the right to append, on a role that the stack must go on holding. Its ARN is the role's.
    """

    kind: str
    arn: str
    #: The open runs that need it.
    runs: tuple[str, ...]
    #: The inline policies by which its role may append to any journal.
    appends: tuple[str, ...] = ()
    #: Lambda may still need this role, to delete network interfaces.
    held: bool = False


@dataclass(frozen=True)
class Survey:
    #: In the order in which they can be deleted.
    leftovers: list[Leftover]
    #: Why nothing may be deleted just now.
    unsettled: str | None


def aws_session() -> Any:
    """In the Region that the CDK CLI deploys to: it reads AWS_REGION, and boto3 does not."""
    return boto3.Session(region_name=os.environ.get("AWS_REGION"))


def api_url(stack: str) -> str:
    try:
        described = aws_session().client("cloudformation").describe_stacks(StackName=stack)["Stacks"][0]
    except (BotoCoreError, ClientError) as error:
        raise DeploymentError(f"cannot read the stack {stack!r}: {error}") from None
    urls = [output["OutputValue"] for output in described.get("Outputs", ()) if URL_OUTPUT in output["OutputKey"]]
    if not urls:
        raise DeploymentError(f"the stack {stack!r} has no Stepward API among its outputs")
    if len(urls) > 1:
        raise DeploymentError(f"the stack {stack!r} has {len(urls)} Stepward APIs: pass --url {' or '.join(urls)}")
    return str(urls[0])


def find_deployments(session: Any) -> list[Deployment]:
    found = []
    for stack in pages(session.client("cloudformation"), "describe_stacks", "Stacks"):
        for output in stack.get("Outputs", ()) if stack["StackStatus"] not in _DESTROYED else ():
            if DEPLOYMENT_OUTPUT in output["OutputKey"]:
                settings = Settings(**json.loads(output["OutputValue"]))
                found.append(Deployment(settings.service, stack["StackName"], settings))
    return sorted(found, key=lambda each: each.name)


def choose(live: list[Deployment], stack: str | None, destroyed: str | None) -> Deployment:
    """The one that the options `--stack` and `--destroyed` name, or else the only one."""
    if destroyed is not None:
        if stack is not None:
            raise DeploymentError("give --stack or --destroyed, not both")
        if any(destroyed in (each.name, each.stack) for each in live):
            raise DeploymentError(f"{destroyed} has not been destroyed; use --stack")
        return Deployment(destroyed)
    chosen = [each for each in live if stack in (None, each.name, each.stack)]
    if len(chosen) == 1:
        return chosen[0]
    if not live:
        raise DeploymentError("no stack in this account and Region holds Stepward; check AWS_PROFILE and AWS_REGION")
    raise DeploymentError(f"choose a deployment with --stack: {', '.join(each.name for each in chosen or live)}")


def survey(session: Any, deployment: Deployment) -> Survey:
    """Candidates are listed first, then the stack, then the runs: what a deploy adds meanwhile is no candidate."""
    path = role_path(session.region_name, deployment.name)
    machines, functions = _machines(session, path), _functions(session, path)
    roles = list(pages(session.client("iam"), "list_roles", "Roles", PathPrefix=path))
    current, unsettled = _stack_resources(session, deployment)
    needs, starting = _needs(session, deployment)
    if starting and not unsettled:
        unsettled = f"run {starting[0]} is starting, and has not yet recorded its versions"

    def leftover(kind: str, arn: str, *needed: str, **more: Any) -> Leftover:
        return Leftover(kind, arn, tuple(sorted({run for each in needed for run in needs.get(each, ())})), **more)

    leftovers = [leftover("state machine", arn, arn) for arn in machines if arn not in current]
    users: dict[str, list[str]] = {}
    for function, versions in functions.items():
        if function.rpartition(":")[2] in current:
            old = [arn for arn in versions if arn.rpartition(":")[2].isdigit() and arn not in current]
            leftovers += [leftover("version", arn, arn) for arn in old]
        else:
            leftovers.append(leftover("function", function, *versions))
        for arn, role in versions.items():
            users.setdefault(role, []).append(arn)
    for role in (role for role in roles if role["Path"] == path):
        name, its_users = role["RoleName"], users.get(role["Arn"], [])
        if name in current and any(arn in current or arn.endswith(":$LATEST") for arn in its_users):
            continue
        policies = inline_policies(session.client("iam"), name)
        appends = _allowing(policies, "dynamodb:PutItem", f":table/{deployment.settings.journal_table}")
        if name not in current:
            networked = bool(_allowing(policies, "ec2:DeleteNetworkInterface", "*"))
            held = networked and time.time() - (_unused_since(session, name) or time.time()) < INTERFACE_SECONDS
            leftovers.append(leftover("role", role["Arn"], *its_users, appends=appends, held=held))
        elif appends:
            leftovers.append(leftover("role policy", role["Arn"], *its_users, appends=appends))
    return Survey(leftovers, unsettled)


def delete(session: Any, leftover: Leftover) -> None:
    """One that has gone already is no error, so an interrupted prune can be run again. A held role is only marked."""
    if leftover.held:
        client, name = session.client("iam"), leftover.arn.rpartition("/")[2]
        with suppress(client.exceptions.NoSuchEntityException):
            if not _unused_since(session, name):
                client.tag_role(RoleName=name, Tags=[{"Key": _UNUSED_TAG, "Value": str(int(time.time()))}])
    elif leftover.kind == "state machine":
        client = session.client("stepfunctions")
        with suppress(client.exceptions.StateMachineDoesNotExist):
            client.delete_state_machine(stateMachineArn=leftover.arn)
    elif leftover.kind == "role policy":
        client, name = session.client("iam"), leftover.arn.rpartition("/")[2]
        for policy in leftover.appends:
            with suppress(client.exceptions.NoSuchEntityException):
                client.delete_role_policy(RoleName=name, PolicyName=policy)
    elif leftover.kind == "role":
        client, name = session.client("iam"), leftover.arn.rpartition("/")[2]
        with suppress(client.exceptions.NoSuchEntityException):
            for policy in list(pages(client, "list_role_policies", "PolicyNames", RoleName=name)):
                client.delete_role_policy(RoleName=name, PolicyName=policy)
            for policy in list(pages(client, "list_attached_role_policies", "AttachedPolicies", RoleName=name)):
                client.detach_role_policy(RoleName=name, PolicyArn=policy["PolicyArn"])
            client.delete_role(RoleName=name)
    else:
        client, (name, *version) = session.client("lambda"), leftover.arn.split(":")[6:]
        with suppress(client.exceptions.ResourceNotFoundException):
            client.delete_function(FunctionName=name, **({"Qualifier": version[0]} if version else {}))


def _machines(session: Any, path: str) -> list[str]:
    """A machine or a function is the deployment's if its role is."""
    client, found = session.client("stepfunctions"), []
    for arn in sorted(each["stateMachineArn"] for each in pages(client, "list_state_machines", "stateMachines")):
        with suppress(client.exceptions.StateMachineDoesNotExist):
            found += [arn] if path in client.describe_state_machine(stateMachineArn=arn)["roleArn"] else []
    return found


def _functions(session: Any, path: str) -> dict[str, dict[str, str]]:
    """For each function, the ARN and the role of each of its versions."""
    client, found = session.client("lambda"), {}
    for function in pages(client, "list_functions", "Functions"):
        if path not in function["Role"] or not function.get("Handler", "").startswith("stepward.handlers."):
            continue
        arn = function["FunctionArn"]
        versions = pages(client, "list_versions_by_function", "Versions", FunctionName=function["FunctionName"])
        found[arn] = {f"{arn}:{each['Version']}": each["Role"] for each in versions}
    return found


def inline_policies(client: Any, role: str) -> dict[str, list[dict[str, Any]]]:
    """The statements of each, with `Action` and `Resource` as lists."""

    def statements(policy: str) -> list[dict[str, Any]]:
        found = client.get_role_policy(RoleName=role, PolicyName=policy)["PolicyDocument"]["Statement"]
        return [each | {key: listed(each.get(key, [])) for key in ("Action", "Resource")} for each in listed(found)]

    return {name: statements(name) for name in pages(client, "list_role_policies", "PolicyNames", RoleName=role)}


def _allowing(policies: dict[str, list[dict[str, Any]]], action: str, ending: str) -> tuple[str, ...]:
    """The policies that name this action, on a resource with this ending."""

    def names(statement: dict[str, Any]) -> bool:
        return action in statement["Action"] and any(arn.endswith(ending) for arn in statement["Resource"])

    return tuple(name for name, statements in policies.items() if any(map(names, statements)))


def _unused_since(session: Any, role: str) -> int | None:
    tags = session.client("iam").list_role_tags(RoleName=role)["Tags"]
    return next((int(tag["Value"]) for tag in tags if tag["Key"] == _UNUSED_TAG and tag["Value"].isdecimal()), None)


def listed(value: Any) -> list[Any]:
    """IAM takes one value in place of a list."""
    return value if isinstance(value, list) else [value]


def _stack_resources(session: Any, deployment: Deployment) -> tuple[set[str], str | None]:
    """Their physical ids, and why they cannot be relied on."""
    if deployment.stack is None:
        return set(), None
    client = session.client("cloudformation")
    resources = list(pages(client, "list_stack_resources", "StackResourceSummaries", StackName=deployment.stack))
    status = client.describe_stacks(StackName=deployment.stack)["Stacks"][0]["StackStatus"]
    age = (datetime.now(UTC) - max(each["LastUpdatedTimestamp"] for each in resources)).total_seconds()
    unsettled = None
    if not status.endswith("_COMPLETE"):
        unsettled = f"the stack {deployment.stack} is in the state {status}"
    elif age < SETTLE_SECONDS:
        unsettled = (
            f"the last deploy was under {SETTLE_SECONDS} seconds ago, so a run may be starting on the one before"
        )
    return {each.get("PhysicalResourceId", "") for each in resources}, unsettled


def _needs(session: Any, deployment: Deployment) -> tuple[dict[str, list[str]], list[str]]:
    """ARN -> the runs that need it; and the runs that cannot say yet. A run is listed until it has been archived."""
    needs: dict[str, list[str]] = {}
    starting = []
    if deployment.stack is not None:
        aws = Aws(deployment.settings, session=session)
        lists, journal = Lists(aws), Journal(aws)
        # Twice over, because a run may move from one list to another while they are read.
        found = {row["run_id"] for name in get_args(Attention) * 2 for row in lists.whole(name)}
        for run in map(journal.load, sorted(found)):
            for arn in (run.machine, *run.versions.values()):
                needs.setdefault(arn, []).append(run.run_id)
            if not run.versions and not run.ending:
                starting.append(run.run_id)
    return needs, starting


def pages(client: Any, operation: str, key: str, **request: Any) -> Iterator[Any]:
    for page in client.get_paginator(operation).paginate(**request):
        yield from page.get(key, ())
