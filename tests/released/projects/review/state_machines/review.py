"""Two reviewers read a contract side by side. Code, not a model, decides what their findings mean."""

from pydantic import BaseModel

from stepward import Agent, Parallel, Transition, Workflow, stage


class Finding(BaseModel):
    acceptable: bool
    note: str


def objections(findings):
    return [finding["note"] for finding in findings if not finding["acceptable"]]


legal = Agent(instructions="Review the contract's liability terms.", tools=["read_contract"], output=Finding)
security = Agent(instructions="Review how the contract treats our data.", tools=["read_contract"], output=Finding)


class Review(Workflow):
    read = Parallel(initial=True, branches=[legal, security], reduce=objections, save_as="objections", then="decide")

    @stage()
    async def decide(self):
        if self.state.objections:
            return Transition.reject("; ".join(self.state.objections))
        return Transition.complete("no objections")
