"""Purchase orders, and the budget that each has left."""

from contextlib import suppress
from typing import Any

from functions.shared.books import table
from functions.shared.invoices import Line, Money, Number, Order, Reservation

from stepward import ToolContext, ToolError, tool


def _order(order: str) -> Any:
    found = table("orders").get_item(Key={"id": order}, ConsistentRead=True).get("Item")
    if found is None:
        raise ToolError(f"there is no order {order}")
    return found


def _unless_refused() -> Any:
    return suppress(table("orders").meta.client.exceptions.ConditionalCheckFailedException)


@tool(effect="read", timeout=10)
def find_order(order: str) -> Order:
    """Look up a purchase order."""
    return Order.model_validate(_order(order))


@tool(effect="read", timeout=10)
def find_order_line(order: str, item: str) -> Line:
    """Look up what was ordered of one item."""
    line = _order(order)["lines"].get(item)
    if line is None:
        raise ToolError(f"{order} has no item {item}")
    return Line(item=item, **line)


@tool(effect="idempotent", undo="release_budget")
def reserve_budget(order: str, invoice: Number, amount: Money, ctx: ToolContext) -> Reservation:
    """Set some of an order's budget aside for an invoice."""
    with _unless_refused():
        table("orders").update_item(
            Key={"id": order},
            UpdateExpression="SET budget = budget - :amount, holds.#id = :hold",
            # There is enough, and this is not a repeat, even a late one of a hold that has since been released.
            ConditionExpression="budget >= :amount AND attribute_not_exists(holds.#id)",
            ExpressionAttributeNames={"#id": ctx.idempotency_key},
            ExpressionAttributeValues={":amount": amount, ":hold": {"invoice": invoice, "amount": amount}},
        )
    if ctx.idempotency_key not in _order(order)["holds"]:
        raise ToolError(f"{order} has less than {amount} left")
    return Reservation(reservation=ctx.idempotency_key)


@tool(effect="once")
def release_budget(order: str, amount: Money, reservation: str) -> None:
    """Give a reservation back. `order` and `amount` come from its arguments, and `reservation` from its result."""
    with _unless_refused():
        table("orders").update_item(
            Key={"id": order},
            UpdateExpression="SET budget = budget + :amount, holds.#id.amount = :nothing",
            # It is still held: boto3 may be repeating this very write.
            ConditionExpression="holds.#id.amount = :amount",
            ExpressionAttributeNames={"#id": reservation},
            ExpressionAttributeValues={":amount": amount, ":nothing": 0},
        )
