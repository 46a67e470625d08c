"""What a booking needs. Each description is the question that asks for it, and each answer is checked as it comes."""

from typing import Literal

from pydantic import BaseModel, Field


class Booking(BaseModel):
    guests: int = Field(ge=1, le=8, description="For how many people?")
    sitting: Literal["lunch", "dinner"] = Field(description="For lunch or for dinner?")
    outside: bool = Field(description="Would you like to sit outside?")
