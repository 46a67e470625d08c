"""Invariants and rules judge each call after its arguments have been validated, and before it can run."""

from datetime import timedelta

from stepward import After, Call, Decision, Limit, OncePer, RunInfo, rule

# A refund is for an order that this run has looked up, and for no more than it cost.
as_ordered = After("find_order", tools=["issue_refund"], same=["order_id"], at_most={"amount": "total"})
# Once for each order, across all runs. For partial refunds, have `find_order` say what is left instead.
one_refund = OncePer(["order_id"], tools=["issue_refund"])
# Across all of one caller's runs.
daily = Limit(1000, of={"issue_refund": "amount"}, per="principal", within=timedelta(days=1))


@rule(tools=["issue_refund"])
def large_refunds(call: Call, run: RunInfo) -> Decision | None:
    return Decision.interrupt("large refund", approvers=2) if call.args["amount"] > 500 else None
