"""Triage answers what it can, and hands billing questions to the only agent that can credit an account."""

from stepward import Agent, Workflow


class Helpdesk(Workflow):
    triage = Agent(
        initial=True,
        instructions="Answer simple questions yourself. Hand anything about invoices to billing.",
        handoffs=["billing"],
    )
    billing = Agent(
        description="Invoices and credits.",
        instructions="Check the invoice, and credit any overcharge.",
        tools=["find_invoice", "credit_account"],
        on_approval_denied="continue",
    )
