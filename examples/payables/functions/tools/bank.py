from functions.shared.books import table
from functions.shared.invoices import Money, Number, Vendor

from stepward import ToolContext, tool


@tool(effect="once", risk="high", requires_approval=True)
def pay_invoice(vendor: Vendor, invoice: Number, order: str, amount: Money, ctx: ToolContext) -> dict:
    """Pay a vendor, at the account that the company has on file. A payment has no undo."""
    payment = {"id": ctx.idempotency_key, "vendor": vendor, "invoice": invoice, "order": order, "amount": amount}
    table("payments").put_item(Item=payment)
    return {"payment": ctx.idempotency_key, "amount": amount}
