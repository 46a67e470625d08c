"""Types that the tools share."""

from decimal import Decimal

from pydantic import BaseModel


class Order(BaseModel):
    order_id: str
    item: str
    total: Decimal
    refunded: Decimal


class Receipt(BaseModel):
    order_id: str
    amount: Decimal
    reference: str
