"""Stand-ins for an insurer's own systems."""

import re
from datetime import date
from decimal import Decimal

from stepward import Detokenise, ToolContext, tool

HANDBOOK = {
    "excess": "Your excess is £250, which we take off the payment.",
    "courtesy": "You get a courtesy car for up to 14 days while yours is being repaired.",
    "windscreen": "Windscreen repairs do not affect your no-claims discount.",
}


@tool(effect="read")
def search_handbook(question: str) -> str:
    """Find what the policy handbook says."""
    found = [HANDBOOK[word] for word in dict.fromkeys(re.findall(r"\w+", question.lower())) if word in HANDBOOK]
    return " ".join(found) or "The handbook does not say. A claims handler can tell you."


@tool(effect="idempotent")
def open_claim(
    policy_number: str,
    day: date,
    place: str,
    injuries: bool,
    estimate: Decimal,
    iban: Detokenise[str],
    ctx: ToolContext,
) -> dict:
    """Open a claim, to be paid to an account."""
    return {"reference": f"CLM-{ctx.idempotency_key[:8].upper()}", "account_ends": iban[-4:]}
