"""Stand-ins for a shop's own systems. The card numbers are the networks' test numbers."""

import hmac
from decimal import Decimal
from typing import Annotated

from pydantic import Field

from functions.shared.orders import Order, Receipt
from stepward import Detokenise, ToolContext, ToolError, tool

ORDERS = {
    "A-1001": Order(order_id="A-1001", item="kettle", total=Decimal("49.99"), card="4111111111111111"),
    "A-1002": Order(order_id="A-1002", item="sofa", total=Decimal(1200), card="5555555555554444"),
}
TEXTED_CODES = {"A-1001": "482913", "A-1002": "775104"}


@tool(effect="read", timeout=10)
def find_order(order_id: str) -> Order:
    """Look up an order."""
    if order_id not in ORDERS:
        raise ToolError(f"there is no order {order_id}")
    return ORDERS[order_id]


@tool(effect="read")
def check_code(order_id: str, code: Detokenise[str]) -> bool:
    """Check the code that was texted to the order's owner."""
    return order_id in TEXTED_CODES and hmac.compare_digest(code.encode(), TEXTED_CODES[order_id].encode())


@tool(effect="once", risk="high", requires_approval=True)
def issue_refund(
    order_id: str, amount: Annotated[Decimal, Field(gt=0)], card: Detokenise[str], ctx: ToolContext
) -> Receipt:
    """Pay money back to a card."""
    return Receipt(reference=ctx.idempotency_key, amount=amount, card_ends=card[-4:])
