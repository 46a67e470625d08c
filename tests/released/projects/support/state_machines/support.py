from stepward import Agent, Budget

support = Agent(
    instructions="You help customers with their orders. Look an order up before you refund it.",
    tools=["find_order", "issue_refund"],
    max_turns=8,
    budget=Budget(tokens=50_000, tool_calls=10),
)
