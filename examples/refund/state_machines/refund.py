from functions.shared.orders import RefundRequest
from stepward import Agent, Transition, Workflow, stage


class Refund(Workflow):
    proofs = ["verify_identity:resolve -> [issue_refund]"]

    @stage(initial=True, collect=RefundRequest, digressions=["faq"], max_turns=6, on_max_turns="handoff")
    async def intake(self):
        return Transition.to("verify_identity")  # runs once self.slots is complete

    @stage(tools=["check_code"])
    async def verify_identity(self):
        code = await self.ask("What is the code we texted you?", sensitive=True)
        if await self.tools.check_code(order_id=self.slots.order_id, code=code):
            return Transition.to("resolve", update={"verified": True, "asked": self.slots.amount})
        return Transition.to("handoff")

    resolve = Agent(
        instructions="Settle the refund.",
        tools=["find_order", "issue_refund"],
        requires=["verified"],
        max_turns=8,
        handoffs=["handoff"],
    )

    @stage(tools=["search_handbook"])
    async def faq(self):
        return Transition.pop(await self.tools.search_handbook(question=self.message))

    @stage()
    async def handoff(self):
        return Transition.reject("passed to a person")
