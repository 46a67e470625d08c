from datetime import timedelta
from decimal import Decimal

from stepward import After, Decision, Limit, OncePer, rule

# The order that is refunded is the one whose code was checked, once for each code.
verified = After(
    "check_code", tools=["issue_refund"], same=["order_id"], returned=True, within=timedelta(minutes=10), uses=1
)
# The money goes back to the card that paid, and is no more than the order cost.
as_ordered = After(
    "find_order", tools=["issue_refund"], same=["order_id"], equal={"card": "card"}, at_most={"amount": "total"}
)
one_refund = OncePer(["order_id"], tools=["issue_refund"])
daily = Limit(2_000, of={"issue_refund": "amount"}, per="principal", within=timedelta(days=1))


@rule(tools=["issue_refund"])
def amounts(call, run) -> Decision | None:
    if call.args["amount"] > Decimal(run.state["asked"]):
        return Decision.reject("that is more than the customer asked for")
    if call.args["amount"] > 500:
        return Decision.interrupt("large refund", approvers=2, editable=["amount"])
    return None
