"""Rules judge each call after its arguments have been validated, and before it can run."""

from stepward import Call, Decision, RunInfo, rule


@rule(tools=["issue_refund"])
def large_refunds(call: Call, run: RunInfo) -> Decision | None:
    total = run.total("issue_refund", "amount") + sum(each.args["amount"] for each in call.batch)
    if total > 10_000:
        return Decision.reject("over the limit")
    if total > 500:
        return Decision.interrupt("large refund", approvers=2, editable=["amount"])
    return None
