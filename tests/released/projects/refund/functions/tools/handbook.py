from stepward import tool

HANDBOOK = {
    "how long": "A refund reaches your card within five working days.",
    "postage": "We refund the postage too, if the item was faulty.",
}


@tool(effect="read")
def search_handbook(question: str) -> str:
    """Find what the returns handbook says."""
    found = [answer for words, answer in HANDBOOK.items() if words in question.lower()]
    return " ".join(found) or "The handbook does not say."
