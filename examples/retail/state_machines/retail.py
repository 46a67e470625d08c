"""A shop's agent. Its instructions only advise: `functions/policy.py` decides."""

from datetime import timedelta

from stepward import Agent, Transition, Workflow, stage


class Retail(Workflow):
    serve = Agent(
        initial=True,
        instructions="Identify the customer, then help with their orders and profile. Say only what the tools tell "
        "you. Look an order up before each change to it, and gather all its items into one call. The customer is "
        "asked to confirm each change for you. Hand over to a person what no tool can do.",
        tools=[
            "identify",
            "get_customer",
            "get_order",
            "list_products",
            "get_product",
            "cancel_order",
            "change_address",
            "change_payment",
            "change_items",
            "return_items",
            "exchange_items",
            "change_default_address",
        ],
        handoffs=["person"],
        chat=True,
        timeout=timedelta(minutes=15),
        max_turns=100,
        max_history=40,
        on_policy_rejected="continue",
    )

    @stage(description="A member of staff.")
    async def person(self) -> Transition:
        return Transition.reject("passed to a person")
