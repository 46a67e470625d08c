"""What a claim needs. Each validator judges one answer, as soon as it is given."""

from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Annotated, Literal

from pydantic import BaseModel, Field, field_validator

from stepward import Breach, Vaulted
from stepward.slots import Meanings

USES = Meanings({"private": "shopping, visiting family, a holiday", "commercial": "deliveries, carrying customers"})


class Location(BaseModel):
    street: str = Field(title="street", description="Which street were you on?")
    town: str = Field(title="town", description="In which town?")


class Claim(BaseModel):
    policy_number: str = Field(pattern=r"^POL-\d{6}$", description="What is your policy number, such as POL-123456?")
    incident_date: date = Field(description="When did it happen?")
    location: Location
    use: Annotated[Literal["private", "commercial"], USES] = Field(description="Was the journey private or commercial?")
    injuries: bool = Field(description="Was anyone hurt?")
    estimate: Decimal = Field(gt=0, le=50_000, decimal_places=2, description="What will the repair cost?")
    iban: Vaulted[str] = Field(title="IBAN", description="Which IBAN should we pay?")

    @field_validator("incident_date")
    @classmethod
    def has_happened(cls, day: date) -> date:
        if day > datetime.now(UTC).date():
            raise ValueError("it is in the future")
        return day

    @field_validator("use")
    @classmethod
    def is_covered(cls, use: str) -> str:
        if use == "commercial":
            raise Breach("the policy does not cover commercial use")
        return use

    @field_validator("iban")
    @classmethod
    def is_british(cls, iban: str) -> str:
        if not (iban.startswith("GB") and len(iban) == 22):
            raise ValueError("we pay only to accounts in the United Kingdom")
        return iban
