"""All that the shop's agent may not do, whatever its model asks for. No tool checks any of this.

The rules follow the retail policy of tau-bench, by Sierra: github.com/sierra-research/tau-bench.
"""

from datetime import timedelta

from stepward import After, Decision, Limit, OncePer, rule
from stepward.rules import Call, RunInfo

BEFORE_SHIPPING = ["cancel_order", "change_address", "change_payment", "change_items"]
AFTER_DELIVERY = ["return_items", "exchange_items"]
WITH_A_METHOD = ["change_payment", "change_items", *AFTER_DELIVERY]
FRESH = timedelta(minutes=10)

# Identity comes first, and opens only what belongs to that customer.
few_guesses = Limit(5, of=["identify"], per="run")
identified = After("identify", tools=["list_products", "get_product"])
own_profile = After("identify", tools=["get_customer", "change_default_address"], equal={"customer_id": "customer_id"})
own_order = After("identify", tools=["get_order", *BEFORE_SHIPPING, *AFTER_DELIVERY], equal={"order_id": "orders"})
own_method = After("identify", tools=WITH_A_METHOD, equal={"method_id": "payment_methods.id"})

# A write may change the status, so each needs a look of its own.
pending = After(
    "get_order", tools=BEFORE_SHIPPING, same=["order_id"], returned={"status": "pending"}, uses=1, within=FRESH
)
delivered = After(
    "get_order", tools=AFTER_DELIVERY, same=["order_id"], returned={"status": "delivered"}, uses=1, within=FRESH
)

# Two conversations can both have seen an order pending. Only one of them gets its money back.
settled_once = OncePer(["order_id"], tools=["cancel_order", "change_items"])
sent_back_once = OncePer(["order_id"], tools=AFTER_DELIVERY)


@rule(tools=["identify"], reads=["identify"])
def one_customer(call: Call, run: RunInfo) -> Decision | None:
    """`run.calls` holds ten calls, and `few_guesses` allows five, so none can be pushed out of sight."""
    found = [each.args for each in run.calls("identify") if each.status != "error"]
    if len(call.batch) > 1 or any(args != call.args for args in found):
        return Decision.reject("a conversation is with one customer")
    return None


@rule(tools=["return_items"], reads=["identify", "get_order"])
def refund_destination(call: Call, run: RunInfo) -> Decision | None:
    customers, orders = (
        [each.result for each in run.calls(tool) if each.result and each.status == "ok"]
        for tool in ("identify", "get_order")
    )
    original = [order["paid_with"] for order in orders if order["order_id"] == call.args["order_id"]]
    gift_cards = [each["id"] for one in customers for each in one["payment_methods"] if each["source"] == "gift_card"]
    if call.args["method_id"] not in original + gift_cards:
        return Decision.reject("a refund goes to the customer's gift card, or to the method that get_order says paid")
    return None


QUESTIONS = {
    "cancel_order": "Cancel order {order_id} ({reason}), and refund it the way it was paid?",
    "change_address": "Send order {order_id} to {address}?",
    "change_payment": "Pay for order {order_id} with {method_id} instead?",
    "change_items": "In order {order_id}, swap {item_ids} for {new_item_ids}, and settle any difference with "
    "{method_id}? After that, the order cannot be changed or cancelled.",
    "return_items": "Return {item_ids} from order {order_id}, for a refund to {method_id}?",
    "exchange_items": "Exchange {item_ids} from order {order_id} for {new_item_ids}, and settle any difference with "
    "{method_id}? An order can have only one exchange.",
    "change_default_address": "Make {address} your default address?",
}


@rule(tools=[*BEFORE_SHIPPING, *AFTER_DELIVERY, "change_default_address"])
def customer_agrees(call: Call, run: RunInfo) -> Decision:
    words = {name: ", ".join(value) if isinstance(value, list) else value for name, value in call.args.items()}
    return Decision.confirm(QUESTIONS[call.name].format(**words))
