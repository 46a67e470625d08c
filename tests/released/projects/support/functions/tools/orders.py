"""The support agent's tools. Each runs in its own Lambda, under its own role."""

import os
from decimal import Decimal
from functools import cache
from typing import Annotated, Any

import boto3
from botocore.exceptions import ClientError
from pydantic import Field

from functions.shared.orders import Order, Receipt
from stepward import ToolContext, ToolError, tool


@cache
def orders() -> Any:
    return boto3.Session().resource("dynamodb").Table(os.environ["ORDERS_TABLE"])


@tool(effect="read", timeout=10)
def find_order(order_id: str) -> Order:
    """Look up an order.

    Args:
        order_id: Its number, such as A-1001.
    """
    item = orders().get_item(Key={"order_id": order_id}, ConsistentRead=True).get("Item")
    if item is None:
        raise ToolError(f"there is no order {order_id}")
    return Order.model_validate(item)


@tool(effect="once", risk="high", requires_approval=True)
def issue_refund(order_id: str, amount: Annotated[Decimal, Field(gt=0, decimal_places=2)], ctx: ToolContext) -> Receipt:
    """Pay back some or all of an order.

    Args:
        order_id: The order to refund.
        amount: How much to pay back.
    """
    order, reference = find_order(order_id), ctx.idempotency_key
    if order.refunded + amount > order.total:
        raise ToolError(f"only {order.total - order.refunded} of this order can still be refunded")
    try:
        orders().update_item(
            Key={"order_id": order_id},
            UpdateExpression="SET refunded = :after, last_refund = :reference",
            # Nobody has refunded it since we looked, or boto3 is repeating this very write.
            ConditionExpression="refunded = :before OR last_refund = :reference",
            ExpressionAttributeValues={
                ":before": order.refunded,
                ":after": order.refunded + amount,
                ":reference": reference,
            },
        )
    except ClientError as error:
        if error.response["Error"]["Code"] == "ConditionalCheckFailedException":
            raise ToolError("the order has just changed: look it up again") from None
        raise
    return Receipt(order_id=order_id, amount=amount, reference=reference)
