"""The models, the quotas and the sweeper."""

from collections.abc import Iterator
from datetime import timedelta

from stepward.trace import NAMESPACE
from stepward_infra.doctor.stack import Deployed, Finding, FunctionFailed

#: A new account may have ten. Each running step takes one, and so does each long poll.
LEAST_CONCURRENCY = 100
_NEARLY_FULL = 0.8
_DAY, _THREE_SWEEPS = timedelta(days=1), timedelta(minutes=15)
_ASK = "ask for more in the Service Quotas console"


def models(deployed: Deployed) -> Iterator[Finding]:
    """The model Lambda asks them itself, so this tries its role, its secrets and its network."""
    try:
        probed = deployed.invoke("model", {"probe": True})
    except FunctionFailed as error:
        yield Finding(
            "failed", str(error), f"deploy with this release of Stepward, or {deployed.where_logged('model')}"
        )
        return
    for each in probed:
        if each["problem"]:
            yield Finding("failed", f"`{each['model']}` in functions/model.py gave no answer", each["problem"])
        else:
            yield Finding("ok", f"`{each['model']}` in functions/model.py answered")
    if not probed:
        yield Finding("ok", "the project has no model")


def quotas(deployed: Deployed) -> Iterator[Finding]:
    client = deployed.client("lambda")
    account = client.get_account_settings()
    limits = account["AccountLimit"]
    free = limits.get("UnreservedConcurrentExecutions", limits["ConcurrentExecutions"])
    text = f"Lambda has {free:,} concurrent executions that no function has reserved"
    yield Finding("ok", text) if free >= LEAST_CONCURRENCY else Finding("warning", text, _ASK)
    for name, function in deployed.functions.items():
        if client.get_function_concurrency(FunctionName=function.arn).get("ReservedConcurrentExecutions") == 0:
            fix = f"aws lambda delete-function-concurrency --function-name {function.arn}"
            yield Finding("failed", f"the {name} Lambda cannot run: its reserved concurrency is 0", fix)

    prune = f"run `stepward versions --prune`, or {_ASK}"
    stored = account["AccountUsage"]["TotalCodeSize"]
    yield _share(stored >> 20, limits["TotalCodeSize"] >> 20, "MB of Lambda's code storage", prune)
    summary = deployed.client("iam").get_account_summary()["SummaryMap"]
    yield _share(summary["Roles"], summary["RolesQuota"], "IAM roles", prune)
    yield from _throttles(deployed)


def _share(used: int, quota: int, what: str, fix: str) -> Finding:
    text = f"{used:,} of {quota:,} {what} are used"
    if used < quota * _NEARLY_FULL:
        return Finding("ok", text)
    return Finding("failed" if used >= quota else "warning", text, fix)


def _throttles(deployed: Deployed) -> Iterator[Finding]:
    """These quotas are rates, so only their use shows whether they are enough."""
    service, machines = deployed.deployment.name, deployed.machines
    states = (
        deployed.total("AWS/States", "ExecutionThrottled", _DAY, StateMachineArn=arn) for arn in machines.values()
    )
    calls = (deployed.total(NAMESPACE, "ModelThrottles", _DAY, service=service, workflow=name) for name in machines)
    for count, what in ((sum(states), "state transitions"), (sum(calls), "model calls")):
        text = f"{count:,} {what} were throttled in the last day"
        yield Finding("warning", text, _ASK) if count else Finding("ok", text)


def sweeper(deployed: Deployed) -> Iterator[Finding]:
    events, function = deployed.client("events"), deployed.functions["sweeper"]
    rules = [
        events.describe_rule(Name=name)
        for name in events.list_rule_names_by_target(TargetArn=function.arn)["RuleNames"]
    ]
    rule = next((each["Name"] for each in rules if each["State"] == "ENABLED"), None)
    if rule is None:  # whoever stopped it may have had a reason, so no sweep is made
        fix = f"aws events enable-rule --name {rules[0]['Name']}" if rules else "restore the stack's rule Sweep"
        yield Finding("failed", "no schedule starts the sweeper", fix)
        return
    if missed := deployed.total("AWS/Events", "FailedInvocations", _THREE_SWEEPS, RuleName=rule):
        fix = f"let events.amazonaws.com invoke {function.arn}, as the stack does"
        yield Finding("failed", f"the schedule could not start {missed} sweeps in the last 15 minutes", fix)
    if failures := deployed.total(NAMESPACE, "SweepFailures", _THREE_SWEEPS, service=deployed.deployment.name):
        text = f"the sweeper failed on a run {failures} times in the last 15 minutes"
        yield Finding("failed", text, deployed.where_logged("sweeper", "sweep_failed"))
    try:
        deployed.invoke("sweeper", {})
    except FunctionFailed as error:
        yield Finding("failed", str(error), deployed.where_logged("sweeper"))
    else:
        yield Finding("ok", "its schedule is on, and a sweep ran to its end")
