from datetime import timedelta

from stepward import After, Decision, Limit, OncePer, rule

# The money goes to the vendor of the order, and is no more than the order had left.
as_ordered = After(
    "find_order", tools=["pay_invoice"], same=["order"], equal={"vendor": "vendor"}, at_most={"amount": "budget"}
)
# What is paid is what was reserved, for that invoice.
as_reserved = After("reserve_budget", tools=["pay_invoice"], same=["order", "invoice", "amount"], uses=1)
# A business key makes one run of an invoice. This holds for its forks too, and for runs with other keys.
one_payment = OncePer(["vendor", "invoice"], tools=["pay_invoice"])
daily = Limit(100_000, of={"pay_invoice": "amount"}, per="deployment", within=timedelta(days=1))


@rule(tools=["pay_invoice"])
def a_buyer_approves(call, run) -> Decision:
    return Decision.interrupt(
        "the goods have arrived, and the invoice matches its order",
        group="buyers",
        remind_after=timedelta(days=2),
        escalate_after=timedelta(days=5),
        escalate_to="controllers",
        timeout=timedelta(days=14),
    )
