from stepward import Agent

looping = Agent(instructions="Help.", tools=["fetch"], max_turns=300, max_history=20)
batching = Agent(instructions="Help.", tools=["slow"])
paying = Agent(instructions="Pay.", tools=["pay", "refund"])
shopping = Agent(instructions="Help.", tools=["fetch", "refund"], max_history=20)
chatting = Agent(instructions="Help.", chat=True, max_turns=2000, max_history=20)
