"""One step-up gate before three payment rails. `stepward verify` proves that nothing gets round it."""

from decimal import Decimal
from typing import Literal

from pydantic import BaseModel, Field

from stepward import Transition, Workflow, stage


class Wire(Workflow):
    proofs = ["step_up:choose_rail -> [send_ach, send_sepa, send_swift]"]

    class State(BaseModel):
        payee: str
        amount: Decimal = Field(gt=0)
        currency: Literal["USD", "EUR", "JPY"]
        stepped_up: bool = False

    @stage(initial=True, tools=["screen_payee"])
    async def screen(self):
        if await self.tools.screen_payee(payee=self.state.payee):
            return Transition.to("step_up")
        return Transition.reject("the payee did not pass screening")

    @stage(tools=["check_code"], max_visits=3, on_max_turns="manual_review", timeout=600)
    async def step_up(self):
        code = await self.ask("What is the code that we sent to your phone?", sensitive=True)
        if await self.tools.check_code(code=code):
            return Transition.to("choose_rail", update={"stepped_up": True})
        self.say("That code is not right.")
        return Transition.to("step_up")

    @stage(requires=["stepped_up"])
    async def choose_rail(self):
        match self.state.currency:
            case "USD":
                return Transition.to("ach")
            case "EUR":
                return Transition.to("sepa")
            case _:
                return Transition.to("swift")

    @stage(tools=["send_ach"])
    async def ach(self):
        return Transition.complete(await self.tools.send_ach(payee=self.state.payee, amount=self.state.amount))

    @stage(tools=["send_sepa"])
    async def sepa(self):
        return Transition.complete(await self.tools.send_sepa(payee=self.state.payee, amount=self.state.amount))

    @stage(tools=["send_swift"])
    async def swift(self):
        return Transition.complete(await self.tools.send_swift(payee=self.state.payee, amount=self.state.amount))

    @stage()
    async def manual_review(self):
        return Transition.reject("passed to the fraud team")
