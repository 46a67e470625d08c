"""The agent's tools. The model sees each one's signature and docstring."""

from decimal import Decimal
from typing import Annotated

from pydantic import BaseModel, Field

from stepward import ToolContext, ToolError, tool


class Order(BaseModel):
    item: str
    total: Decimal


ORDERS = {"A-1001": Order(item="kettle", total=Decimal("49.99"))}


@tool(effect="read", timeout=10)
def find_order(order_id: str) -> Order:
    """Look up an order."""
    if order_id not in ORDERS:
        raise ToolError(f"there is no order {order_id}")
    return ORDERS[order_id]


@tool(effect="once", requires_approval=True)
def issue_refund(order_id: str, amount: Annotated[Decimal, Field(gt=0)], ctx: ToolContext) -> dict[str, str]:
    """Pay back some or all of an order."""
    # Call your payment provider here, and pass it ctx.idempotency_key.
    return {"refunded": str(amount), "reference": ctx.idempotency_key}
