"""Stand-ins for a bank's services."""

import hmac
from decimal import Decimal

from stepward import Detokenise, ToolContext, tool


@tool(effect="read")
def screen_payee(payee: str) -> bool:
    """Whether a payee is clear of the sanctions list."""
    return "sanctioned" not in payee.lower()


@tool(effect="read")
def check_code(code: Detokenise[str]) -> bool:
    """Whether this is the one-time code that was sent."""
    return hmac.compare_digest(code.encode(), b"482913")


@tool(risk="high")
def send_ach(payee: str, amount: Decimal, ctx: ToolContext) -> dict:
    """Pay in dollars."""
    return {"rail": "ach", "reference": ctx.idempotency_key}


@tool(risk="high")
def send_sepa(payee: str, amount: Decimal, ctx: ToolContext) -> dict:
    """Pay in euros."""
    return {"rail": "sepa", "reference": ctx.idempotency_key}


@tool(risk="high")
def send_swift(payee: str, amount: Decimal, ctx: ToolContext) -> dict:
    """Pay in any other currency."""
    return {"rail": "swift", "reference": ctx.idempotency_key}
