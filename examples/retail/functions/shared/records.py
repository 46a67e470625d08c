"""What the tools take and return. The compiler checks the invariants' paths against these types."""

from decimal import Decimal
from typing import Annotated, Literal

from pydantic import BaseModel, Field

Line = Annotated[str, Field(max_length=80, pattern=r"^[^\n\r]*$")]


class Address(BaseModel):
    address1: Line
    address2: Line = ""
    city: Line
    state: Line
    zip: Line
    country: Line

    def __str__(self) -> str:
        return ", ".join(line for _, line in self if line)


class PaymentMethod(BaseModel):
    id: str
    source: Literal["credit_card", "gift_card", "paypal"]
    last_four: str | None = None
    balance: Decimal | None = None


class Customer(BaseModel):
    customer_id: str
    email: str
    address: Address
    payment_methods: list[PaymentMethod]
    orders: list[str]


class Item(BaseModel):
    item_id: str
    product_id: str
    name: str
    options: dict[str, str]
    price: Decimal


class Payment(BaseModel):
    transaction_type: Literal["payment", "refund"]
    amount: Decimal
    payment_method_id: str


class Order(BaseModel):
    order_id: str
    status: str
    address: Address
    items: list[Item]
    paid_with: str
    payment_history: list[Payment]
