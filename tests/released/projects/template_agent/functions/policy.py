"""Rules judge each call after its arguments have been validated, and before it can run."""

from stepward import Call, Decision, RunInfo, rule


@rule(tools=["issue_refund"])
def refund_limit(call: Call, run: RunInfo) -> Decision | None:
    total = run.total("issue_refund", "amount") + sum(each.args["amount"] for each in call.batch)
    return Decision.reject("over the limit") if total > 1000 else None
