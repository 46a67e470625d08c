"""Types that the workflow and the tools share."""

from decimal import Decimal

from pydantic import BaseModel, Field


class RefundRequest(BaseModel):
    order_id: str = Field(title="order number", pattern=r"^A-\d{4}$")
    amount: Decimal = Field(gt=0, decimal_places=2, description="How much should we refund?")


class Order(BaseModel):
    order_id: str
    item: str
    total: Decimal
    card: str


class Receipt(BaseModel):
    reference: str
    amount: Decimal
    card_ends: str
