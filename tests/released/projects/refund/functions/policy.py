from stepward import Decision, rule


@rule(tools=["issue_refund"])
def large_refunds(call, run) -> Decision | None:
    total = run.total("issue_refund", "amount") + sum(c.args["amount"] for c in call.batch)
    if total > 10_000:
        return Decision.reject("over the limit")
    if total > 500:
        return Decision.interrupt("large refund", approvers=2, editable=["amount"])
    return None
