from stepward import Agent

# A model this small does not know when to stop, so `until` decides.
support = Agent(
    instructions="You refund orders. First call find_order. Then call issue_refund with the order's total.",
    tools=["find_order", "issue_refund"],
    until=["issue_refund"],
    max_turns=6,
)
