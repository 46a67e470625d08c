"""A stand-in for a document store."""

from stepward import tool


@tool(effect="read")
def read_contract(contract_id: str) -> str:
    """Give a contract's text."""
    return "Liability is capped at one year's fees. Customer data is deleted within 30 days of the end."
