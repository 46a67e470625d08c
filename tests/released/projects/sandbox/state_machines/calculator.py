from stepward import Agent, Budget

calculator = Agent(
    instructions="Answer questions about whole numbers. Never calculate yourself: write a program and run it.",
    tools=["run_wasm"],
    max_turns=6,
    budget=Budget(tool_calls=5),
)
