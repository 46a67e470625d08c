"""The restaurant's side of the conversation."""

from stepward import ToolContext, tool

ANSWERS = {"dog": "Dogs are welcome outside.", "park": "There is a car park behind the restaurant."}


@tool(effect="read", timeout=10)
def look_up(question: str) -> str:
    """Answer a question about the restaurant."""
    return next((answer for word, answer in ANSWERS.items() if word in question.lower()), "Please call us about that.")


@tool(effect="once")
def book_table(guests: int, sitting: str, outside: bool, ctx: ToolContext) -> dict[str, str]:
    """Book a table for today."""
    # Call your booking system here, and pass it ctx.idempotency_key.
    return {"table": f"{sitting} for {guests}, {'outside' if outside else 'inside'}", "reference": ctx.idempotency_key}
