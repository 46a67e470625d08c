"""The first notice of a car accident: collect the details, answer questions on the way, and open a claim."""

from functions.shared.claims import Claim

from stepward import Transition, Workflow, stage
from stepward.slots import OnnxExtractor


class MotorClaim(Workflow):
    locale = "en-GB"
    proofs = ["intake:register -> [open_claim]"]

    @stage(initial=True, collect=Claim, digressions=["handbook"], on_breach="referral", extractor=OnnxExtractor())
    async def intake(self):
        return Transition.to("register")

    @stage(tools=["search_handbook"])
    async def handbook(self):
        """Answer a question about the policy, such as the excess or a courtesy car."""
        return Transition.pop(await self.tools.search_handbook(question=self.message))

    @stage(tools=["open_claim"])
    async def register(self):
        slots = self.slots
        claim = await self.tools.open_claim(
            policy_number=slots.policy_number,
            day=slots.incident_date,
            place=f"{slots.location.street}, {slots.location.town}",
            injuries=slots.injuries,
            estimate=slots.estimate,
            iban=slots.iban,  # a token here, and the real IBAN inside the tool
        )
        self.say(f"Your claim is {claim.reference}. We will pay the account that ends in {claim.account_ends}.")
        return Transition.complete(claim)

    @stage()
    async def referral(self):
        self.say("Your policy may not cover this journey. An underwriter will call you.")
        return Transition.reject("referred to an underwriter")
