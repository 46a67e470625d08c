"""Types that the workflow and the tools share."""

from decimal import Decimal
from typing import Annotated, Self

from pydantic import BaseModel, Field, model_validator

Money = Annotated[Decimal, Field(gt=0, decimal_places=2)]
# One spelling each, because `OncePer` compares its keys exactly.
Vendor = Annotated[str, Field(pattern=r"^V-[0-9]{3}$")]
Number = Annotated[str, Field(pattern=r"^INV-[1-9][0-9]{0,11}$")]


class Line(BaseModel):
    item: str
    quantity: int = Field(gt=0)
    price: Money


class Invoice(BaseModel):
    vendor: Vendor
    number: Number
    order: str
    lines: list[Line]
    total: Money

    @model_validator(mode="after")
    def adds_up(self) -> Self:
        if sum(line.quantity * line.price for line in self.lines) != self.total:
            raise ValueError("the lines do not add up to the total")
        return self


class Match(BaseModel):
    ok: bool
    problem: str = ""


class Receipt(BaseModel):
    """What the warehouse sends when goods arrive."""

    note: str
    order: str
    value: Decimal


class Order(BaseModel):
    vendor: Vendor
    #: What is neither paid nor reserved.
    budget: Decimal


class Reservation(BaseModel):
    reservation: str
