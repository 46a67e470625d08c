"""Each role's rights, by IAM's simulator, which also weighs permissions boundaries and service control policies.

A role must be allowed what this release needs and what its own policies grant. It must be refused what the kit's
guarantees rest on.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

from stepward.formats import Json
from stepward_infra.cdk.rights import Place, Rights, Statement
from stepward_infra.deployments import inline_policies, listed
from stepward_infra.doctor.stack import Deployed, Finding

_MATCHING = ("StringEquals", "StringLike", "ArnEquals", "ArnLike")
_SHOWN = 3
_TOO_MUCH = "take away the grant or the policy that allows it: with it, this code can get round policy or the vault"


@dataclass(frozen=True, order=True)
class Request:
    action: str
    resource: str
    #: Each key with its type and its values.
    context: tuple[tuple[str, str, tuple[str, ...]], ...] = ()

    def __str__(self) -> str:
        return f"{self.action} on {self.resource.split(':', 5)[-1]}"


def check(deployed: Deployed) -> Iterator[Finding]:
    rights, iam = _rights(deployed), deployed.client("iam")
    roles = {name: (each.role, rights.of(name)) for name, each in deployed.functions.items()}
    for arn in list(deployed.machines.values())[:1]:  # they share one role
        role = deployed.client("stepfunctions").describe_state_machine(stateMachineArn=arn)["roleArn"]
        roles["state machines"] = role, [rights.invoking_tools(), *rights.nesting()]
    count, sound = 0, True
    for name, (role, needs) in roles.items():
        own = [each for policy in inline_policies(iam, role.rpartition("/")[2]).values() for each in policy]
        needed, barred = sorted(set(_samples([*needs, *own], rights.place))), _barred(name, rights)
        with ThreadPoolExecutor(4) as pool:
            simulate = partial(_simulate, iam, role, rights.place)
            results = dict(zip([*needed, *barred], pool.map(simulate, [*needed, *barred]), strict=True))
        count += len(results)
        wrong: dict[tuple[str, str], list[Request]] = defaultdict(list)
        for request, result in results.items():
            if (result["EvalDecision"] == "allowed") == (request in barred):
                wrong[("may do", _TOO_MUCH) if request in barred else ("is refused", _fix(result))].append(request)
        for (verb, fix), requests in wrong.items():
            more = f", and {len(requests) - _SHOWN} more" if len(requests) > _SHOWN else ""
            shown = ", ".join(map(str, requests[:_SHOWN]))
            yield Finding("failed", f"the role of {name}, {role.rpartition('/')[2]}, {verb} {shown}{more}", fix)
        sound &= not wrong
    if sound:
        yield Finding("ok", f"{len(roles)} roles are allowed and refused what they should be, in {count} simulations")


def _fix(result: Json) -> str:
    if result.get("OrganizationsDecisionDetail", {}).get("AllowedByOrganizations") is False:
        return "ask your organisation to allow it in its service control policies"
    if result.get("PermissionsBoundaryDecisionDetail", {}).get("AllowedByPermissionsBoundary") is False:
        return "allow it in the role's permissions boundary"
    if result["EvalDecision"] == "explicitDeny":
        policies = sorted({each["SourcePolicyId"] for each in result.get("MatchedStatements", ())})
        return f"remove the Deny from {' and '.join(policies) or 'the policies of that role'}"
    return "deploy with this release of Stepward, and undo any change that was made to the role by hand"


def _rights(deployed: Deployed) -> Rights:
    api, hooks, sweeper = (deployed.functions[name] for name in ("api", "hooks", "sweeper"))
    _, partition, _, region, account, *_ = api.arn.split(":")
    place = Place(partition, region, account)
    journal, grants, index, vault = (
        place.arn("dynamodb", f"table/{getattr(api.settings, f'{name}_table')}")
        for name in ("journal", "grants", "index", "vault")
    )
    bucket, archive = (f"arn:{partition}:s3:::{name}" for name in (api.settings.bucket, hooks.settings.archive_bucket))
    key = place.arn("kms", f"key/{api.settings.key_id}")
    options = {"retention": bool(sweeper.settings.retention_days), "deletion": api.settings.deletion}
    return Rights(deployed.deployment.name, place, journal, grants, index, vault, bucket, archive, key, **options)


def _barred(name: str, rights: Rights) -> list[Request]:
    def item(action: str, table: str, key: str = "x") -> Request:
        return Request(f"dynamodb:{action}", table, (("dynamodb:LeadingKeys", "stringList", (key,)),))

    barred = [item("UpdateItem", rights.journal), item("BatchWriteItem", rights.journal)]
    if name not in ("api", "policy", "sweeper"):
        barred += [item(action, rights.journal) for action in ("PutItem", "DeleteItem")]
        barred += [item(action, rights.grants, "another-tool#x") for action in ("PutItem", "UpdateItem", "DeleteItem")]
    if name == "model" or name.startswith("tool:"):
        barred.append(item("GetItem", rights.vault, "key#x"))
    return barred


def _samples(statements: Iterable[Statement], place: Place) -> Iterator[Request]:
    """A request for each action and resource that they allow. One that an app has worded otherwise is left out."""

    def sample(pattern: str) -> str:
        return re.sub(r"[*?]", "x", re.sub(r"^(arn:[^:]+:[^:]+):\*:", rf"\1:{place.region}:", pattern))

    for statement in statements:
        conditions = statement.get("Condition", {})
        if statement["Effect"] != "Allow" or "${" in str(statement) or not all(map(_is_matching, conditions)):
            continue
        context = []
        for operator, tests in conditions.items():
            for key, patterns in tests.items():
                values = tuple(sorted(map(sample, listed(patterns))))
                context.append((key, "stringList", values) if ":" in operator else (key, "string", values[:1]))
        for action in (each for each in statement["Action"] if "*" not in each):
            for resource in statement["Resource"]:
                yield Request(action, "*" if resource == "*" else sample(resource), tuple(sorted(context)))


def _is_matching(operator: str) -> bool:
    return operator.rpartition(":")[2] in _MATCHING


def _simulate(iam: Any, role: str, place: Place, request: Request) -> Json:
    """One at a time, since the simulator refuses some actions together."""
    context = {"aws:RequestedRegion": ("string", (place.region,))} | {key: rest for key, *rest in request.context}
    results = iam.simulate_principal_policy(
        PolicySourceArn=role,
        ActionNames=[request.action],
        ResourceArns=[request.resource],
        ContextEntries=[
            {"ContextKeyName": key, "ContextKeyType": kind, "ContextKeyValues": list(values)}
            for key, (kind, values) in context.items()
        ],
    )
    return dict(results["EvaluationResults"][0])
