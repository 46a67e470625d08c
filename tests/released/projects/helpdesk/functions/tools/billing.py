"""Stand-ins for a billing system."""

from decimal import Decimal

from stepward import ToolContext, tool


@tool(effect="read")
def find_invoice(invoice_id: str) -> dict:
    """Look up an invoice."""
    return {"invoice_id": invoice_id, "agreed": Decimal(30), "charged": Decimal(45)}


@tool(effect="idempotent", requires_approval=True)
def credit_account(invoice_id: str, amount: Decimal, ctx: ToolContext) -> dict:
    """Credit an overcharge. The billing system ignores a key that it has seen."""
    return {"credit_note": ctx.idempotency_key, "amount": amount}
