"""The harmless run of `stepward doctor`. It uses no model, and its one tool changes nothing."""

from stepward import Transition, Workflow, stage


class StepwardDoctor(Workflow):
    @stage(initial=True, tools=["stepward_doctor_count"])
    async def count(self):
        return Transition.complete(await self.tools.stepward_doctor_count(text=self.message))
